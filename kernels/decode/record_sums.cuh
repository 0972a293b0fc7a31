// The first pass over strings with records, which finds their size and their validity.
#pragma once
#include "decode/record_rows.cuh"

// Bit k of `valid` is for the thread's row k. The whole warp must call.
__device__ inline void store_validity(u32* bitmap, Tile tile, u32 valid) {
  constexpr u32 LANES = WARP / NEIGHBOURS;  // that share a word
#pragma unroll
  for (u32 k = 0; k < THREAD_ROWS; k += NEIGHBOURS) {
    u32 word = (valid >> k) % (1 << NEIGHBOURS) << threadIdx.x % LANES * NEIGHBOURS;
#pragma unroll
    for (u32 distance = 1; distance < LANES; distance *= 2) word |= __shfl_xor_sync(WHOLE_WARP, word, distance);
    if (threadIdx.x % LANES == 0) store_bits(bitmap, tile.out_row + slot_of_row(k), word, tile);
  }
}

// The tags of a thread's rows of a whole tile. Each word has a run's.
struct ThreadTags {
  static constexpr u32 EACH_BYTE = 0x01010101;
  u32 runs[RUNS] = {};

  // `staged` is null unless it has all the records' tags.
  template <typename Tree>
  __device__ ThreadTags(const Tree& tree, Tile tile, const u8* staged, Faults& faults) {
    u32 found[THREAD_ROWS];
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) found[k] = tree.number(tile.chunk_row(slot_of_row(k)), faults);
    if (staged) {
#pragma unroll
      for (u32& one : found) one = staged[one];
    } else {
#pragma unroll
      for (u32& one : found) one = Record::at(tree.records, one).tag();
    }
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) runs[k / NEIGHBOURS] += found[k] << k % NEIGHBOURS * 8;
  }

  __device__ bool are_all_present() const { return !((runs[0] | runs[1]) & Record::ABSENT * EACH_BYTE); }

  __device__ u32 size() const {
    constexpr u32 LENGTHS = (0xFF >> Record::LENGTH_SHIFT) * EACH_BYTE;
    static_assert(THREAD_ROWS * Record::MAX_BYTES < 256, "the product sums the lengths in its top byte");
    return ((runs[0] >> Record::LENGTH_SHIFT & LENGTHS) + (runs[1] >> Record::LENGTH_SHIFT & LENGTHS)) * EACH_BYTE >> 24;
  }

  // A bit for each row. The product moves the bytes' flags side by side into its top byte.
  __device__ u32 validity() const {
    static_assert(Record::IS_NULL == 1);
    return ((~runs[0] & EACH_BYTE) | (~runs[1] & EACH_BYTE) << NEIGHBOURS) * 0x01020408 >> 24;
  }
};

// The first pass, as in `write_offsets`: the size of a block's rows goes to `values`.
template <typename Shape>
__device__ inline void sum_records(const Shape& shape, const Destination& to, Faults& faults) {
  const auto& tree = shape.tree;
  // Then no code needs reading. The second pass reports a bad one, and writes no more than this.
  const u32 length_of_all = to.validity ? 0 : common_length(tree);
  __shared__ u8 tags[MOST_STAGED_RECORDS];
  const bool stages_tags = !length_of_all && tree.record_count() <= MOST_STAGED_RECORDS;
#pragma unroll 8
  for (u32 k = threadIdx.x; k < (stages_tags ? tree.record_count() : 0); k += BLOCK) {
    tags[k] = Record::at(tree.records, k).tag();
  }
  u64 size = 0, total;
  for_each_stretch(tree, to, [&](const Destination& part) {
    if (length_of_all) {
      if (threadIdx.x == 0) size += length_of_all * (part.stretch().end - part.stretch().begin);
      return;
    }
    for_each_tile(shape, part, faults, [&](Tile tile) {
      u32 valid = 0;
      bool is_done = false;
      if (tile.is_whole()) {
        const ThreadTags rows(tree, tile, stages_tags ? tags : nullptr, faults);
        is_done = rows.are_all_present();
        if (is_done) size += rows.size(), valid = rows.validity();
      }
#pragma unroll 1
      for (u32 k = 0; !is_done && k < THREAD_ROWS; ++k) {
        const u32 slot = slot_of_row(k);
        if (slot < tile.begin || tile.end <= slot) continue;
        const Item<Span> item = tree.get(tile.chunk_row(slot), faults);
        if (item.valid) size += u32(item.value.length), valid |= 1 << k;
      }
      if (to.validity) store_validity(to.validity, tile, valid);
    });
  });
  block_exclusive_sum<BLOCK>(size, total);
  if (threadIdx.x == 0) static_cast<u64*>(to.values)[to.block()] = total;
}
