// The first pass over strings with records, which finds their size and their validity.
//
// Looking up a large dictionary through the cache takes a turn for each line that a warp touches.
// So a block first copies the records' tags to shared memory, and takes several stretches to repay
// that. A thread's rows of a tile are one run.
#pragma once
#include "decode/record_rows.cuh"

static_assert(THREAD_ROWS == 8, "a thread has a byte of validity, and two words of tags");

// Stores a tile's validity. Bit k of `valid` is for the thread's row k. The whole warp must call
// it.
__device__ inline void store_validity(u32* bitmap, Tile tile, u32 valid) {
  const u64 row = tile.out_row + slot_of_row<THREAD_ROWS>(0);
  if (tile.is_whole() && tile.out_row % WARP == 0) return store(reinterpret_cast<u8*>(bitmap) + row / 8, u8(valid));
  valid |= __shfl_down_sync(WHOLE_WARP, valid, 1) << 8;
  valid |= __shfl_down_sync(WHOLE_WARP, valid, 2) << 16;
  if (threadIdx.x % 4 == 0) store_bits(bitmap, row, valid, tile);
}

// Copies the records' tags to shared memory. A thread's loads have no branch between them, so that
// they overlap. The whole block must call it.
template <typename Tree>
__device__ inline void stage_tags(const Tree& tree, u8* tags) {
  constexpr u32 AT_ONCE = 8;
  static_assert(MOST_STAGED_TAGS % (AT_ONCE * BLOCK) == 0);
#pragma unroll 1
  for (u32 first = threadIdx.x; first < tree.record_count(); first += AT_ONCE * BLOCK) {
    u32 found[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) found[k] = tree.record(least(first + k * BLOCK, tree.record_count() - 1)).tag();
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) tags[first + k * BLOCK] = found[k];
  }
  __syncthreads();
}

// The tags of a thread's rows of a whole tile, in a byte each.
struct ThreadTags {
  static constexpr u32 EACH_BYTE = 0x01010101;
  u32 words[2] = {};

  template <typename Tree>
  __device__ ThreadTags(const Tree& tree, Tile tile, const u8* staged, Faults& faults) {
    u32 found[THREAD_ROWS];
    find_records<THREAD_ROWS>(tree, tile, found, faults);
    if (tree.record_count() <= MOST_STAGED_TAGS) {
#pragma unroll
      for (u32& one : found) one = staged[one];
    } else {
#pragma unroll
      for (u32& one : found) one = tree.record(one).tag();
    }
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) words[k / 4] += found[k] << k % 4 * 8;
  }

  __device__ bool are_all_present() const { return !((words[0] | words[1]) & Record::ABSENT * EACH_BYTE); }

  __device__ u32 size() const {
    static_assert(4 * Record::MAX_BYTES < 256, "the product sums the lengths in its top byte");
    const auto sum = [](u32 word) { return (word >> Record::LENGTH_SHIFT & Record::MAX_BYTES * EACH_BYTE) * EACH_BYTE >> 24; };
    return sum(words[0]) + sum(words[1]);
  }

  // A bit for each row. The product moves the bytes' flags side by side into its top byte.
  __device__ u32 validity() const {
    static_assert(Record::IS_NULL == 1);
    return ((~words[0] & EACH_BYTE) | (~words[1] & EACH_BYTE) << 4) * 0x01020408 >> 24;
  }
};

// Sums the lengths of a stretch's rows. Its last barrier lets the nodes prepare shared memory anew.
template <typename Shape>
__device__ inline u64 sum_stretch(const Shape& shape, const Destination& to, const u8* tags, Faults& faults) {
  u64 size = 0, total;
  for_each_tile(shape, to, faults, [&](Tile tile) {
    u32 valid = 0;
    bool is_done = false;
    if (tile.is_whole()) {
      const ThreadTags rows(shape.tree, tile, tags, faults);
      is_done = rows.are_all_present();
      if (is_done) size += rows.size(), valid = rows.validity();
    }
#pragma unroll 1
    for (u32 k = 0; !is_done && k < THREAD_ROWS; ++k) {
      const u32 slot = slot_of_row<THREAD_ROWS>(k);
      if (slot < tile.begin || tile.end <= slot) continue;
      const Item<Span> item = shape.tree.get(tile.chunk_row(slot), faults);
      if (item.valid) size += u32(item.value.length), valid |= 1 << k;
    }
    if (to.validity) store_validity(to.validity, tile, valid);
  });
  block_exclusive_sum<BLOCK>(size, total);
  return total;
}

// The first pass, as in `write_offsets`: the size of a block's rows goes to `values`.
template <typename Shape>
__device__ inline void sum_records(const Shape& shape, const Destination& to, Faults& faults) {
  const auto& tree = shape.tree;
  // If all strings have one length, no code needs reading. The second pass reports any bad code,
  // and writes no more bytes than are counted here.
  const u32 length_of_all = to.validity ? 0 : common_length(tree);
  __shared__ u8 tags[MOST_STAGED_TAGS];
  if (!length_of_all && tree.record_count() <= MOST_STAGED_TAGS) stage_tags(tree, tags);
  const u32 count = (u32(to.skip) % STRETCH + u32(to.take) + STRETCH - 1) / STRETCH;
  const u32 first = to.block() * u32(tree.stretches_per_sum), end = least(first + u32(tree.stretches_per_sum), count);
  u64 size = 0;
#pragma unroll 1
  for (u32 stretch = first; stretch < end; ++stretch) {
    if (threadIdx.x == 0) tree.bytes_before[stretch] = size;
    Destination part = to;
    part.first_block = blockIdx.x - stretch;
    size += length_of_all ? length_of_all * (part.stretch().end - part.stretch().begin) : sum_stretch(shape, part, tags, faults);
  }
  if (threadIdx.x == 0) static_cast<u64*>(to.values)[to.block()] = size;
}
