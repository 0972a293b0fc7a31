// What both passes share for many rows of strings from a dictionary with records (see nodes/records.cuh).
//
// At a few bytes a row, instructions limit the speed. So a thread takes runs of consecutive rows,
// which share the work of loading codes, of a prefix sum and of storing offsets or validity.
#pragma once
#include "decode/nodes/records.cuh"
#include "decode/tiles.cuh"

constexpr u32 THREAD_ROWS = TILE / BLOCK;

// Where the thread's row k lies in a tile, if it takes runs of RUN rows.
template <u32 RUN>
__device__ inline u32 slot_of_row(u32 k) {
  return (k / RUN * BLOCK | threadIdx.x % BLOCK) * RUN | k % RUN;
}

// Whether a node offers `has_runs` and `get_run`, as bit-packed integers do.
template <typename Node, typename = void> constexpr bool OFFERS_RUNS = false;
template <typename Node> constexpr bool OFFERS_RUNS<Node, decltype(void(&Node::has_runs))> = true;

// Finds the record number of each of this thread's rows. The tile must be whole.
template <u32 RUN, typename Tree>
__device__ inline void find_records(const Tree& tree, Tile tile, u32 (&numbers)[THREAD_ROWS], Faults& faults) {
  const auto& codes = tree.strings.codes;
  if constexpr (OFFERS_RUNS<decltype(tree.strings.codes)>) {
    if (codes.has_runs()) {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; k += RUN) codes.template get_run<RUN>(tile.chunk_row(slot_of_row<RUN>(k)), numbers + k);
#pragma unroll
      for (u32& one : numbers) one = tree.number(Item<u32>{one, true});
      return;
    }
  }
#pragma unroll
  for (u32 k = 0; k < THREAD_ROWS; ++k) {
    numbers[k] = tree.number(codes.get(tile.chunk_row(slot_of_row<RUN>(k)), faults));
  }
}

// The length that all the dictionary's strings have, as with flags or country codes; or 0 if they
// differ. The whole block must call it.
template <typename Tree>
__device__ inline u32 common_length(const Tree& tree) {
  constexpr u32 ROUNDS = 4;
  if (Tree::HAS_NULLS || tree.value_count() > ROUNDS * BLOCK) return 0;
  const Record first = tree.record(0);
  bool differs = false;
#pragma unroll
  for (u32 k = 0; k < ROUNDS; ++k) {
    const u32 number = k * BLOCK + threadIdx.x;
    differs |= tree.record(number < tree.value_count() ? number : 0).tag() != first.tag();
  }
  return __syncthreads_or(differs) ? 0 : first.length();
}
