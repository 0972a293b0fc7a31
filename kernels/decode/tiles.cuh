// The loops that generated kernels share, and the writer of fixed-width values.
//
// A launch covers all chunks of one shape, through a table with an entry per chunk. A block takes one
// stretch of a chunk, a tile at a time. Both are aligned within the chunk, and a thread's rows are
// BLOCK apart, so the compiler can see that they lie in one lane of one bit-packed block.
#pragma once
#include "decode/item.cuh"

// A range of a chunk's rows.
struct Stretch {
  u32 begin, end;
};

// Where one chunk's rows go. Of the chunk, `take` rows after the first `skip` go to `row` of the
// column. The chunk gets `blocks` blocks of the grid, from `first_block` on. entries.py fills it
// in.
struct Destination {
  void* values;
  union {
    u32* validity;  // null if the column has none
    u8* text;       // in the second pass over strings; the first has written the validity
  };
  void* offsets;  // of strings or lists
  i64 offset_width;
  Faults* faults;
  i64 skip, take, row;
  i64 blocks, first_block;

  __device__ u32 block() const { return blockIdx.x - first_block; }

  // The wanted rows that this block decodes.
  __device__ Stretch stretch() const {
    const u32 first = skip, origin = (first / STRETCH + block()) * STRETCH;
    return {greatest(origin, first), least(origin + STRETCH, first + u32(take))};
  }

  __device__ u64 offset(u64 at) const {
    return offset_width == 4 ? load(static_cast<u32*>(offsets) + at) : load(static_cast<u64*>(offsets) + at);
  }

  __device__ void set_offset(u64 at, u64 value) const {
    if (offset_width == 4) static_cast<u32*>(offsets)[at] = value;
    else static_cast<u64*>(offsets)[at] = value;
  }
};

// One chunk's row of a launch's table: its destination, and the fields of its tree of nodes.
template <typename Shape>
struct Entry {
  Destination to;
  Shape shape;
};

// Calls `body(shape, destination, faults)` for this block's entry.
template <typename Shape, typename Body>
__device__ inline void with_entry(const Entry<Shape>* entries, u32 count, Body body) {
  const auto has_begun = [&](u32 index) { return u32(load(&entries[index].to.first_block)) <= blockIdx.x; };
  u32 index = 0, end = count;
  // Chunks are mostly of one size, so the entry is near its place in proportion.
  const u32 guess = least(u32(__fdividef(blockIdx.x + 0.5f, gridDim.x) * count), count - 1);
  const u32 low = guess - least(guess, 1u), high = least(guess + 2, count - 1);
  const bool is_above_low = has_begun(low), is_above_high = has_begun(high);
  if (is_above_low) index = is_above_high ? high : low;
  if (!is_above_high) end = is_above_low ? high : low;
  while (end - index > 1) {
    const u32 middle = (index + end) / 2;
    if (has_begun(middle)) index = middle;
    else end = middle;
  }
  const Entry<Shape> entry = entries[index];
  Faults faults = 0;
  if (threadIdx.x / WARP == 1) entry.shape.prefetch(entry.to.block(), entry.to.blocks, faults);
  entry.shape.check(entry.to.block() * blockDim.x + threadIdx.x, entry.to.blocks * blockDim.x, faults);
  body(entry.shape, entry.to, faults);
  if (faults) atomicOr(entry.to.faults, faults);
}

// The TILE rows that a block decodes at a time. Only the slots from `begin` to `end` are wanted.
// Slot s is row `out_row + s` of the column, and row `chunk_row(s)` of the chunk.
struct Tile {
  u64 out_row;
  u32 number, begin, end;

  __device__ u32 chunk_row(u32 slot) const { return number * TILE | slot % TILE; }
  __device__ bool is_whole() const { return end - begin == TILE; }
};

template <typename Shape, typename Body>
__device__ inline void for_each_tile(const Shape& shape, const Destination& to, Faults& faults, Body body) {
  const u32 skip = to.skip;
  const auto [begin, end] = to.stretch();
  shape.enter_stretch(begin, end - begin, faults);
#pragma unroll 1
  for (u32 number = begin / TILE; number * TILE < end; ++number) {
    const u32 at = number * TILE;
    const Tile tile{u64(to.row - skip + at), number, greatest(at, begin) - at, least(end - at, TILE)};
    shape.enter_tile(at + tile.begin, tile.end - tile.begin, faults);
    body(tile);
  }
}

// Every thread calls `visit(slot, item, is_inside)` for each of its slots. Those outside are null.
template <typename Tree, typename Visit>
__device__ inline void for_each_slot(const Tree& tree, Tile tile, Faults& faults, Visit visit) {
  using Value = decltype(tree.get(0, faults));
  const u32 thread = threadIdx.x % BLOCK;
  if (tile.is_whole()) {
    Value items[TILE / BLOCK];
#pragma unroll
    for (u32 k = 0; k < TILE / BLOCK; ++k) items[k] = tree.get(tile.chunk_row(k * BLOCK | thread), faults);
#pragma unroll
    for (u32 k = 0; k < TILE / BLOCK; ++k) visit(k * BLOCK + thread, items[k], true);
    return;
  }
#pragma unroll 1
  for (u32 slot = thread; slot < TILE; slot += BLOCK) {
    const bool is_inside = tile.begin <= slot && slot < tile.end;
    visit(slot, is_inside ? tree.get(tile.chunk_row(slot), faults) : Value{}, is_inside);
  }
}

// Stores with the streaming hint, so that the cache keeps what is still to be read.
template <typename T>
__device__ inline void store(T* at, T value) {
  if constexpr (sizeof(T) <= 8) {
    __stcs(at, value);
  } else {
    const u64* words = value.words;
    for (u32 k = 0; k < sizeof(T) / 16; ++k, words += 2) {
      __stcs(reinterpret_cast<uint4*>(at) + k, make_uint4(words[0], words[0] >> 32, words[1], words[1] >> 32));
    }
  }
}

// Stores the bits of 32 rows, from any `row` on. Bitmaps start cleared, because two tiles can share
// a word.
__device__ inline void store_bits(u32* bitmap, u64 row, u32 word, Tile tile) {
  if (!word) return;
  const u32 shift = row % WARP;
  if (!shift && tile.is_whole()) {
    bitmap[row / WARP] = word;
    return;
  }
  const u64 spread = u64(word) << shift;
  if (u32(spread)) atomicOr(bitmap + row / WARP, u32(spread));
  if (spread >> WARP) atomicOr(bitmap + (row + WARP) / WARP, u32(spread >> WARP));
}

// Collects a thread's bits of one tile, so that each of a warp's words is stored by one lane.
struct TileBits {
  u32 word = 0;

  __device__ void add(u32 slot, bool bit) {
    const u32 ballot = __ballot_sync(WHOLE_WARP, bit);
    if (slot / BLOCK == threadIdx.x % WARP) word = ballot;
  }

  __device__ void store(u32* bitmap, Tile tile) const {
    store_bits(bitmap, tile.out_row + threadIdx.x % WARP * BLOCK + threadIdx.x / WARP * WARP, word, tile);
  }
};

// A null is stored as zero, so that the bytes do not depend on how the tree was split into kernels.
template <typename Shape>
__device__ inline void write_values(const Shape& shape, const Destination& to, Faults& faults) {
  for_each_tile(shape, to, faults, [&](Tile tile) {
    using T = decltype(shape.tree.get(0, faults).value);
    T* const out = static_cast<T*>(to.values) + tile.out_row;
    TileBits valid, values;
    for_each_slot(shape.tree, tile, faults, [&](u32 slot, Item<T> item, bool is_inside) {
      if constexpr (SAME<T, bool>) values.add(slot, item.valid && item.value);
      else if (is_inside) store(out + slot, item.valid ? item.value : T{});
      if (to.validity) valid.add(slot, item.valid);
    });
    values.store(static_cast<u32*>(to.values), tile);
    valid.store(to.validity, tile);
  });
}
