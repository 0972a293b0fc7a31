// A Pco chunk's metadata, which says how to read each of its pages.
#pragma once
#include "runtime/types.cuh"

namespace pco {

constexpr u32 MAX_TABLE_LOG = 14, MAX_WINDOW_LOG = 24, MAX_WEIGHTS = 32;

// `count` is from 0 to 64.
__device__ inline u64 low_bits(u64 value, u32 count) {
  return count < 64 ? value & ((1ull << count) - 1) : value;
}

// Bytes of any alignment as a row of bits. A position counts from the aligned word before them.
struct BitSpan {
  const u32* words;
  u32 begin, end;

  __device__ static BitSpan of(u64 address, u64 size) {
    const u32 begin = address % 4 * 8;
    return {reinterpret_cast<const u32*>(address - address % 4), begin, begin + u32(size) * 8};
  }

  // Past the end these give arbitrary bits, from the span's slack.
  __device__ u32 word_at(u32 position) const {
    const u32* at = words + least(position, end) / 32;
    return __funnelshift_r(__ldg(at), __ldg(at + 1), position);
  }

  __device__ u64 at(u32 position, u32 count) const {
    const u64 high = count > 32 ? word_at(position + 32) : 0;
    return low_bits(high << 32 | word_at(position), count);
  }

  // A position that has passed the end stays just past it, and so never wraps around.
  __device__ u32 after(u32 position, u64 count) const { return least(position + count, u64(end) + 1); }

  __device__ u64 take(u32& position, u32 count) const {
    const u64 value = at(position, count);
    position = after(position, count);
    return value;
  }

  // Moves on to a whole byte. Returns whether the bits that it skipped are all zero, as they must be.
  __device__ bool align(u32& position) const { return !take(position, -position % 8) && position <= end; }
};

enum Mode : u32 { CLASSIC, INT_MULT, FLOAT_MULT, FLOAT_QUANT, DICT };
enum Delta : u32 { NO_DELTA, CONSECUTIVE, LOOKBACK, CONVOLUTION };
enum NumberKind : u32 { UNSIGNED, SIGNED, FLOAT };
// A number is made of up to three variables, which the format stores in this order.
enum Role : u32 { DISTANCES, PRIMARY, SECONDARY, ROLES };

// A sequence of unsigned integers, called latents. Each is a bin's lower bound plus an offset.
struct Variable {
  u32 bits;  // of a latent, or 0 if the chunk has no such variable
  Delta delta;
  u32 seeds;      // the latents in a page's header, from which the deltas start
  u32 shortfall;  // how many fewer latents than numbers a page's body has
  u32 table_log, bin_count, bins_at;

  __device__ u32 width_bits() const { return __ffs(bits); }
  __device__ u32 bits_per_bin() const { return table_log + bits + width_bits(); }
};

struct Chunk {
  BitSpan metadata;
  u32 bits;  // of a number
  NumberKind kind;
  Mode mode;
  u64 parameter;  // a mode's multiplier, its count of low bits, or the size of its dictionary
  u32 dictionary_at;
  u32 window;  // the longest distance of a lookback
  u64 bias;    // of a convolution, as are the next two
  u32 shift, weights_at;
  Variable variables[ROLES];

  __device__ u32 fraction_bits() const { return bits == 64 ? 52 : bits == 32 ? 23 : 10; }
  __device__ u64 sign() const { return 1ull << (bits - 1); }
  __device__ u64 infinity() const { return sign() - (1ull << fraction_bits()); }

  // Latents sort as their numbers do. These two go between a number's bits and its latent.
  __device__ u64 number_of(u64 latent) const {
    if (kind == UNSIGNED) return latent;
    return kind == SIGNED || latent & sign() ? latent ^ sign() : low_bits(~latent, bits);
  }
  __device__ u64 latent_of_float(u64 number) const {
    return number & sign() ? low_bits(~number, bits) : number ^ sign();
  }

  // Fills in what follows `kind`, and returns whether it is sound. Bins are checked later.
  __device__ bool parse() {
    u32 position = metadata.begin;
    for (Variable& variable : variables) variable = Variable{};
    if (!parse_mode(position) || !parse_delta(position)) return false;
#pragma unroll 1
    for (Variable& variable : variables) {
      if (!variable.bits) continue;
      variable.table_log = metadata.take(position, 4);
      variable.bin_count = metadata.take(position, 15);
      variable.bins_at = position;
      position = metadata.after(position, variable.bin_count * variable.bits_per_bin());
      if (variable.table_log > (variable.bin_count > 1 ? MAX_TABLE_LOG : 0)) return false;
      if (variable.bin_count > 1u << variable.table_log) return false;
    }
    return metadata.align(position);
  }

  __device__ bool parse_mode(u32& position) {
    mode = Mode(metadata.take(position, 4));
    variables[PRIMARY].bits = mode == DICT ? 32 : bits;
    variables[SECONDARY].bits = mode == CLASSIC || mode == DICT ? 0 : bits;
    parameter = metadata.take(position, mode == CLASSIC ? 0 : mode == FLOAT_QUANT ? 8 : mode == DICT ? 25 : bits);
    if (mode == INT_MULT) return kind != FLOAT && parameter;
    if (mode == FLOAT_QUANT) return kind == FLOAT && parameter && parameter <= fraction_bits();
    if (mode == FLOAT_MULT) {
      parameter = number_of(parameter);
      const u64 size = parameter & ~sign();
      return kind == FLOAT && size && size < infinity();
    }
    if (mode != DICT) return mode == CLASSIC;
    if (!metadata.align(position)) return false;
    dictionary_at = position;
    position = metadata.after(position, parameter * bits);
    return bits >= 32 || parameter <= 1u << bits;  // so an index fits where its number will be
  }

  __device__ bool parse_delta(u32& position) {
    Variable &primary = variables[PRIMARY], &secondary = variables[SECONDARY];
    primary.delta = Delta(metadata.take(position, 4));
    if (primary.delta == CONSECUTIVE) {
      primary.seeds = primary.shortfall = metadata.take(position, 3);
      if (metadata.take(position, 1) && secondary.bits) secondary = primary;
      return primary.seeds;
    }
    if (primary.delta == LOOKBACK) {
      const u32 window_log = metadata.take(position, 5) + 1, seeds_log = metadata.take(position, 4);
      window = 1ull << window_log;
      primary.seeds = primary.shortfall = variables[DISTANCES].shortfall = 1u << seeds_log;
      variables[DISTANCES].bits = 32;
      // No release of Pco looks back in the secondary variable, and we have no room for its history.
      if (metadata.take(position, 1) && secondary.bits) return false;
      return seeds_log <= window_log && window_log <= MAX_WINDOW_LOG;
    }
    if (primary.delta != CONVOLUTION) return primary.delta == NO_DELTA;
    shift = metadata.take(position, 5);
    bias = metadata.take(position, 64) ^ 1ull << 63;
    primary.seeds = primary.shortfall = metadata.take(position, 5) + 1;
    weights_at = position;
    position = metadata.after(position, 32 * primary.seeds);
    return primary.bits <= 32 && shift < 2 * primary.bits;
  }
};

}  // namespace pco
