// The contents of strings and lists, once their offsets are known.
// Threads divide the output, not the rows, so that stores coalesce whatever the lengths are.
#pragma once
#include "decode/tiles.cuh"

// A tile's rows in shared memory: output position p, in row r, comes from sources[r] + p.
struct StagedSpans {
  u64 sources[TILE], ends[TILE];

  template <typename Tree>
  __device__ void fill(const Tree& tree, const Destination& to, Tile tile, Faults& faults) {
    __syncthreads();
    for (u32 slot = tile.begin + threadIdx.x; slot < tile.end; slot += BLOCK) {
      const u64 address = tree.get(tile.chunk_row(slot), faults).value.address;
      sources[slot] = address - to.offset(tile.out_row + slot);
      ends[slot] = to.offset(tile.out_row + slot + 1);
    }
    __syncthreads();
  }

  __device__ u32 slot_of(u64 position, Tile tile) const {
    u32 slot = tile.begin;
    for (u32 last = tile.end - 1; slot < last;) {
      const u32 middle = (slot + last) / 2;
      if (ends[middle] <= position) slot = middle + 1;
      else last = middle;
    }
    return slot;
  }
};

template <typename Shape>
__device__ inline void write_bytes(const Shape& shape, const Destination& to, Faults& faults) {
  for_each_tile(shape, to, faults, [&](Tile tile) {
    __shared__ StagedSpans spans;
    spans.fill(shape.tree, to, tile, faults);
    u8* out = static_cast<u8*>(to.values);
    const u64 begin = to.offset(tile.out_row + tile.begin), end = spans.ends[tile.end - 1];
    for (u64 at = begin / 8 * 8 + 8 * threadIdx.x; at < end; at += 8 * BLOCK) {
      const u64 first = at < begin ? begin : at, stop = least(at + 8, end);
      const bool whole = stop - first == 8;
      u64 word = 0;
      u32 slot = spans.slot_of(first, tile);
      for (u64 position = first; position < stop; ++position) {
        while (spans.ends[slot] <= position) ++slot;
        const u8 byte = load(reinterpret_cast<const u8*>(spans.sources[slot] + position));
        if (whole) word |= u64(byte) << 8 * u32(position - at);
        else out[position] = byte;
      }
      if (whole) *reinterpret_cast<u64*>(out + at) = word;
    }
  });
}

// For lists: the position of each element in the column of all elements.
template <typename Shape>
__device__ inline void write_positions(const Shape& shape, const Destination& to, Faults& faults) {
  for_each_tile(shape, to, faults, [&](Tile tile) {
    __shared__ StagedSpans spans;
    spans.fill(shape.tree, to, tile, faults);
    const u64 begin = to.offset(tile.out_row + tile.begin), end = spans.ends[tile.end - 1];
    for (u64 at = begin + threadIdx.x; at < end; at += BLOCK) {
      static_cast<u32*>(to.values)[at] = spans.sources[spans.slot_of(at, tile)] + at;
    }
  });
}
