// What both passes share for many rows of strings from a dictionary with records (see nodes/records.cuh).
//
// At a few bytes a row, instructions limit the speed. So a thread takes consecutive rows, which
// share the work of a prefix sum and of storing offsets. Looking up a large dictionary through the
// cache takes a turn for each line that a warp touches, so a block first copies what it needs of the
// records to shared memory, and takes several stretches to repay that.
#pragma once
#include "decode/nodes/records.cuh"
#include "decode/tiles.cuh"

// A thread's rows of a tile are RUNS runs of NEIGHBOURS each, whose offsets fill a 16-byte store.
constexpr u32 THREAD_ROWS = TILE / BLOCK, NEIGHBOURS = 4, RUNS = THREAD_ROWS / NEIGHBOURS;
static_assert(RUNS == 2 && TILE * Record::MAX_BYTES < 1 << 16, "the runs' sizes are summed in the halves of a word");

__device__ inline u32 slot_of_row(u32 k) {
  return (k / NEIGHBOURS * BLOCK | threadIdx.x % BLOCK) * NEIGHBOURS | k % NEIGHBOURS;
}

// Calls `body` with a destination for each of the block's stretches.
template <typename Tree, typename Body>
__device__ inline void for_each_stretch(const Tree& tree, const Destination& to, Body body) {
  const u32 count = (u32(to.skip) % STRETCH + u32(to.take) + STRETCH - 1) / STRETCH;
  const u32 first = to.block() * u32(tree.stretches_per_block);
  const u32 end = least(first + u32(tree.stretches_per_block), count);
#pragma unroll 1
  for (u32 stretch = first; stretch < end; ++stretch) {
    Destination part = to;
    part.first_block = blockIdx.x - stretch;
    __syncthreads();  // nodes are about to prepare shared memory anew
    body(part);
  }
}

// The length that all rows have, as flags and codes from a small dictionary do; or else 0.
// The whole block must call.
template <typename Tree>
__device__ inline u32 common_length(const Tree& tree) {
  constexpr u32 ROUNDS = 4;
  if (Tree::HAS_NULLS || tree.value_count() > ROUNDS * BLOCK) return 0;
  const Record first = Record::at(tree.records, 0);
  bool differs = false;
#pragma unroll
  for (u32 k = 0; k < ROUNDS; ++k) {
    const u32 number = k * BLOCK + threadIdx.x;
    differs |= Record::at(tree.records, number < tree.value_count() ? number : 0).tag() != first.tag();
  }
  return __syncthreads_or(differs) ? 0 : first.length();
}
