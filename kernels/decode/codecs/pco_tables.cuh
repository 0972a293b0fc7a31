// The tANS table of a variable, which turns a page's codes into bins.
#pragma once
#include "decode/codecs/pco_chunk.cuh"
#include "runtime/scan.cuh"

namespace pco {

constexpr u32 THREADS = PAGES * WARP;

struct Bin {
  u32 lower[2];
  u16 width;  // the bits of an offset
  u16 count;  // while the table is built: the bin's weight, plus its states so far
};

// A state of the table. The next is `base` plus the stream's next `bits` bits.
struct State {
  u32 word;

  __device__ static State of(u32 bin, u32 bits, u32 base) { return {base << 18 | bin << 4 | bits}; }
  __device__ u32 bits() const { return word & 15; }
  __device__ u32 bin() const { return word >> 4 & 0x3FFF; }
  __device__ u32 base() const { return word >> 18; }
};

struct Table {
  State* states;
  Bin* bins;

  __device__ static u32 words(const Variable& variable) {
    return (1u << variable.table_log) + variable.bin_count * u32(sizeof(Bin) / 4);
  }

  __device__ static Table in(u32* room, const Variable& variable) {
    return {reinterpret_cast<State*>(room), reinterpret_cast<Bin*>(room + (1u << variable.table_log))};
  }
};

// Reads the bins, and deals each as many states as its weight, a fixed stride apart.
// The whole block calls, and learns whether the bins are sound.
__device__ inline bool deal_states(const BitSpan metadata, const Variable variable, const Table table) {
  const u32 size = 1u << variable.table_log, stride = 3 * size / 5 | 1;
  u32 dealt = 0;
  bool is_sound = true;
  for (u32 first = 0; first < variable.bin_count; first += THREADS) {
    const u32 bin = first + threadIdx.x;
    u32 weight = 0, total;
    if (bin < variable.bin_count) {
      u32 position = variable.bins_at + bin * variable.bits_per_bin();
      weight = metadata.take(position, variable.table_log) + 1;
      const u64 lower = metadata.take(position, variable.bits);
      const u32 width = metadata.take(position, variable.width_bits());
      table.bins[bin] = {{u32(lower), u32(lower >> 32)}, u16(width), u16(weight)};
      is_sound &= width <= variable.bits;
    }
    const u32 begin = dealt + block_exclusive_sum<THREADS>(weight, total), end = least(begin + weight, size);
    for (u32 turn = begin; turn < end; ++turn) table.states[turn * stride & (size - 1)].word = bin;
    dealt += total;
  }
  return __syncthreads_and(is_sound && dealt == size);
}

// Sets where each state leads, which depends on how many earlier states have its bin. One warp must
// call it.
__device__ inline void link_states(u32 table_log, const Table table) {
  const u32 size = 1u << table_log, lane = threadIdx.x % WARP;
  for (u32 first = 0; first < size; first += WARP) {
    const bool is_inside = first + lane < size;
    const u32 bin = is_inside ? table.states[first + lane].word : ~0u;
    const u32 count = is_inside ? table.bins[bin].count : 1;
    const u32 alike = __match_any_sync(WHOLE_WARP, bin), rank = count + __popc(alike & ((1u << lane) - 1));
    __syncwarp();
    if (is_inside) {
      const u32 bits = __clz(rank) - __clz(size);
      table.states[first + lane] = State::of(bin, bits, (rank << bits) - size);
      if (alike >> lane == 1) table.bins[bin].count = rank + 1;
    }
    __syncwarp();
  }
}

}  // namespace pco
