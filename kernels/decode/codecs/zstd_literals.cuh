// A block's Huffman-coded literals, decoded by four warps: one for each of its streams.
//
// 1. One thread reads the symbols' weights, and all fill the table.
// 2. Each lane takes a part of the stream's bits. It guesses where its first code starts by decoding
//    from a little earlier, since a Huffman decoder that starts wrongly soon falls into step.
// 3. Each lane counts its codes. One that did not start where its neighbour ended counts again.
// 4. The counts give each lane's place in the output, and it decodes its part there.
#pragma once
#include "decode/codecs/zstd_blocks.cuh"
#include "runtime/scan.cuh"

namespace zstd {

constexpr u32 MAX_CODE_BITS = 12;
constexpr i32 RUN_UP_CODES = 32;

struct Huffman {
  u16 table[1 << MAX_CODE_BITS];  // by the next `log` bits: a symbol, over the length of its code
  u16 starts[256];
  u8 weights[256];
  State states[64];
  u32 symbols, log, description_size;

  __device__ bool read_weights(Bytes& input) {
    const u32 header = input.integer(1);
    if (header >= 128) {
      const Bytes nibbles = input.take((header - 126) / 2);
      symbols = header - 127;
      for (u32 k = 0; k < symbols; ++k) weights[k] = nibbles.peek(k / 2, 1) >> (k % 2 ? 0 : 4) & 15;
      return !input.overrun();
    }
    Bytes coded = input.take(header);
    Distribution distribution;
    Bits bits;
    if (!distribution.read(coded, MAX_CODE_BITS + 1, 6) || !bits.open(coded)) return false;
    distribution.build(states, [](u32) { return 0u; });
    // Two states take turns until the bits run out.
    i32 position = bits.top;
    State state = states[bits.read(position, distribution.log)];
    State other = states[bits.read(position, distribution.log)];
    for (u32 k = 0; k < 254 && position >= bits.bottom; ++k) {
      weights[k] = symbol_of(state);
      const State next = states[next_base(state) + bits.read(position, u8(state))];
      state = other;
      other = next;
      if (position < bits.bottom) {
        weights[k + 1] = symbol_of(state);
        symbols = k + 2;
        return true;
      }
    }
    return false;
  }

  // One thread calls this to read the weights. A symbol of weight w takes 2^(w-1) entries, and the
  // lightest come first.
  __device__ bool read(Bytes input) {
    const i64 size = input.size;
    if (!read_weights(input)) return false;
    description_size = size - input.size;
    u32 entries[16] = {}, total = 0;
    for (u32 k = 0; k < symbols; ++k) {
      entries[weights[k]] += (1 << weights[k]) / 2;
      total += (1 << weights[k]) / 2;
    }
    if (!total || total >= 1 << MAX_CODE_BITS) return false;
    log = highest_bit(total) + 1;
    const u32 rest = (1 << log) - total;  // the last symbol's share is implied
    entries[weights[symbols++] = highest_bit(rest) + 1] += rest;
    if (rest & (rest - 1) || entries[1] < 2) return false;
    for (u32 weight = 1; weight <= log; ++weight) entries[weight] += entries[weight - 1];
    for (u32 k = symbols; k--;) starts[k] = entries[weights[k]] -= (1 << weights[k]) / 2;
    return true;
  }

  __device__ void fill() {
    for (u32 symbol = threadIdx.x / WARP; symbol < symbols; symbol += blockDim.x / WARP) {
      const u32 weight = weights[symbol];
      for (u32 k = threadIdx.x % WARP; k < (1 << weight) / 2; k += WARP) {
        table[starts[symbol] + k] = symbol << 8 | (log + 1 - weight);
      }
    }
  }
};

// One lane's way down a stream, with the words around its position in registers.
struct Codes {
  const Bits& bits;
  const u16* table;
  u32 shift;
  i32 position;
  u32 high, low, ahead;

  __device__ Codes(const Bits& bits, const Huffman& huffman, i32 start)
      : bits(bits), table(huffman.table), shift(32 - huffman.log), position(start),
        high(bits.word(start >> 5)), low(bits.word((start >> 5) - 1)), ahead(bits.word((start >> 5) - 2)) {}

  // One or two symbols, the first in the lowest byte.
  template <u32 COUNT>
  __device__ u32 next() {
    const u32 window = __funnelshift_r(low, high, position);
    const u32 first = table[window >> shift], second = COUNT == 2 ? table[window << first % 32 >> shift] : 0;
    const i32 before = position;
    position -= u8(first + second);
    if ((position ^ before) & 32) {
      high = low;
      low = ahead;
      ahead = bits.word((position >> 5) - 2);
    }
    return first >> 8 | (second & 0xFF00);
  }

  // Passes the codes that start above `limit`, and counts them.
  __device__ u32 skip_to(i32 limit) {
    u32 count = 0;
    for (; position > limit + i32(MAX_CODE_BITS); count += 2) next<2>();
    for (; position > limit; ++count) next<1>();
    return count;
  }

  __device__ void write(u8* output, u32 count) {
    for (; count && u64(output) % 8; --count) *output++ = next<1>();
    for (; count >= 8; count -= 8, output += 8) {
      u64 eight = 0;
#pragma unroll
      for (u32 k = 0; k < 4; ++k) eight |= u64(next<2>()) << 16 * k;
      *reinterpret_cast<u64*>(output) = eight;
    }
    for (; count; --count) *output++ = next<1>();
  }
};

// Decodes one stream of literals. A whole warp must call it.
__device__ inline bool decode_stream(const Huffman& huffman, Bytes input, u8* output, u32 expected) {
  Bits bits;
  if (!bits.open(input)) return false;
  // Codes that all have one length never fall into step, so distances are multiples of the longest.
  const i32 lane = threadIdx.x % WARP, log = huffman.log;
  const i32 part = ((bits.top - bits.bottom) / (WARP * log) + 1) * log;
  const i32 upper = greatest(bits.top - lane * part, bits.bottom), lower = greatest(upper - part, bits.bottom);
  Codes guess(bits, huffman, least(upper + RUN_UP_CODES * log, bits.top));
  guess.skip_to(upper);
  i32 start = guess.position, end;
  u32 count;
  for (bool is_stale = true;;) {
    if (is_stale) {
      Codes codes(bits, huffman, start);
      count = codes.skip_to(lower);
      end = codes.position;
    }
    const i32 neighbours_end = __shfl_up_sync(WHOLE_WARP, end, 1);
    is_stale = lane && neighbours_end != start;
    if (is_stale) start = neighbours_end;
    if (!__any_sync(WHOLE_WARP, is_stale)) break;
  }
  const u32 through = warp_inclusive_sum(count);
  if (__any_sync(WHOLE_WARP, lane == WARP - 1 && (through != expected || end != bits.bottom))) return false;
  Codes(bits, huffman, start).write(output + through - count, count);
  return true;
}

// Decodes a block's literals. A whole thread block must call it.
__device__ inline bool decode_literals(const Block& block) {
  __shared__ Huffman huffman;
  Bytes input = block.coded_literals;
  const Bytes tree{block.tree, input.data + input.size - block.tree};
  if (__syncthreads_or(threadIdx.x == 0 && !huffman.read(tree))) return false;
  huffman.fill();
  __syncthreads();
  if (block.tree == input.data) input.take(huffman.description_size);
  const u32 warp = threadIdx.x / WARP, count = block.literal_count;
  u32 share = count;
  if (block.literal_form == FOUR_STREAMS) {
    if (count < 6) return false;
    share = (count + 3) / 4;
    const u64 sizes = input.integer(6);
    for (u32 k = 0; k < warp; ++k) input.take(u16(sizes >> 16 * k));
    if (warp < 3) input = input.take(u16(sizes >> 16 * warp));
  } else if (warp) {
    return true;
  }
  return decode_stream(huffman, input, block.literals + warp * share, least(share, count - warp * share));
}

}  // namespace zstd
