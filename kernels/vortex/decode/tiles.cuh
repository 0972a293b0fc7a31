// The loop that every generated kernel shares, and the one that writes fixed-width values.
//
// A launch covers all chunks of one shape, through a table with an entry per chunk. A block takes
// TILES_PER_BLOCK tiles of one entry. Tiles start on a multiple of 32 output rows, so that a warp's
// ballot is one word of a bitmap. A thread's rows are BLOCK apart: bit-packed values 128 apart lie in
// the same lane, so most of the index arithmetic is shared between them.
#pragma once
#include "vortex/encodings/item.cuh"

struct Destination {
  void* values;
  u32* validity;        // null if the column has none
  const void* offsets;  // finished offsets, when `values` are strings' bytes or lists' elements
  i64 offset_width;
  Faults* faults;
  i64 skip, take, row;
  i64 first_block;

  __device__ u64 offset(u64 at) const {
    return offset_width == 4 ? static_cast<const u32*>(offsets)[at] : static_cast<const u64*>(offsets)[at];
  }
};

template <typename Shape>
struct Entry {
  Destination to;
  Shape shape;
};

// Slot s, from `begin` to `end`, is row `out_row + s` of the column and `chunk_row + s` of the chunk.
struct Tile {
  u64 out_row;
  u32 chunk_row, begin, end;
};

template <typename Shape, typename Body>
__device__ inline void for_each_tile(const Entry<Shape>* entries, u32 count, Body body) {
  u32 index = 0;
  for (u32 end = count; end - index > 1;) {
    const u32 middle = (index + end) / 2;
    if (load(&entries[middle].to.first_block) <= blockIdx.x) index = middle;
    else end = middle;
  }
  const Entry<Shape> entry = entries[index];
  const Destination& to = entry.to;
  const u32 lead = to.row % WARP, slots = lead + to.take, block = blockIdx.x - to.first_block;
  constexpr u32 STRETCH = TILE * TILES_PER_BLOCK;

  Faults faults = 0;
  entry.shape.check(block * BLOCK + threadIdx.x, (slots + STRETCH - 1) / STRETCH * BLOCK, faults);
#pragma unroll 1
  for (u32 at = block * STRETCH; at < least(slots, (block + 1) * STRETCH); at += TILE) {
    const Tile tile{u64(to.row - lead + at), u32(to.skip) - lead + at, at ? 0 : lead, least(slots - at, TILE)};
    entry.shape.enter_tile(tile.chunk_row + tile.begin, tile.end - tile.begin, faults);
    body(entry.shape.tree, to, tile, faults);
  }
  if (faults) atomicOr(to.faults, faults);
}

template <typename T>
__device__ inline void store(T* at, T value) {
  if constexpr (sizeof(T) <= 8) {
    *at = value;
  } else {
    struct alignas(16) Pair { u64 low, high; };
    for (u32 k = 0; k < sizeof(T) / 16; ++k) {
      reinterpret_cast<Pair*>(at)[k] = {value.words[2 * k], value.words[2 * k + 1]};
    }
  }
}

// Bitmaps start cleared, because two chunks can share the word at a tile's edge.
template <bool WHOLE>
__device__ inline void store_bit(u32* bitmap, u64 row, bool bit) {
  const u32 word = __ballot_sync(WHOLE_WARP, bit);
  if (threadIdx.x % WARP) return;
  if (WHOLE) bitmap[row / WARP] = word;
  else if (word) atomicOr(bitmap + row / WARP, word);
}

// A null is stored as zero, so that the bytes do not depend on how the tree was split into kernels.
template <bool WHOLE, typename T>
__device__ inline void store_item(const Destination& to, u64 row, Item<T> item, bool inside) {
  if constexpr (SAME<T, bool>) store_bit<WHOLE>(static_cast<u32*>(to.values), row, item.valid && item.value);
  else if (inside) store(static_cast<T*>(to.values) + row, item.valid ? item.value : T{});
  if (to.validity) store_bit<WHOLE>(to.validity, row, item.valid);
}

template <typename Shape>
__device__ inline void write_values(const Entry<Shape>* entries, u32 count) {
  for_each_tile(entries, count, [](const auto& tree, const Destination& to, Tile tile, Faults& faults) {
    using Value = decltype(tree.get(0, faults));
    if (tile.end - tile.begin == TILE) {
      Value items[TILE / BLOCK];
#pragma unroll
      for (u32 k = 0; k < TILE / BLOCK; ++k) {
        items[k] = tree.get(tile.chunk_row + threadIdx.x + k * BLOCK, faults);
      }
#pragma unroll
      for (u32 k = 0; k < TILE / BLOCK; ++k) {
        store_item<true>(to, tile.out_row + threadIdx.x + k * BLOCK, items[k], true);
      }
      return;
    }
#pragma unroll 1
    for (u32 slot = threadIdx.x; slot - threadIdx.x % WARP < tile.end; slot += BLOCK) {
      const bool inside = tile.begin <= slot && slot < tile.end;
      const Value item = inside ? tree.get(tile.chunk_row + slot, faults) : Value{};
      store_item<false>(to, tile.out_row + slot, item, inside);
    }
  });
}
