// For each word of a chunk's bitmap, how many bits are set in the words before it.
#pragma once
#include "decode/tiles.cuh"

// One block takes the whole chunk, since a tile of words stands for 32 tiles of rows.
template <typename Shape>
__device__ inline void write_ranks(const Shape& shape, const Destination& to, Faults& faults) {
  constexpr u32 PER_THREAD = TILE / BLOCK;
  u32* const out = static_cast<u32*>(to.values) + to.row;
  const u32 end = to.take;
  u32 running = 0, total;
  for (u32 tile = 0; tile < end; tile += TILE) {
    const u32 first = tile + threadIdx.x * PER_THREAD;
    u32 counts[PER_THREAD], sum = 0;
#pragma unroll
    for (u32 k = 0; k < PER_THREAD; ++k) {
      sum += counts[k] = first + k < end ? __popc(shape.tree.get(first + k, faults).value) : 0;
    }
    u32 before = running + block_exclusive_sum<BLOCK>(sum, total);
    running += total;
#pragma unroll
    for (u32 k = 0; k < PER_THREAD; before += counts[k++]) {
      if (first + k < end) out[first + k] = before;
    }
  }
}
