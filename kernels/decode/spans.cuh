// Spans of any length, as the contents of strings and lists.
// Threads divide the output, not the rows, so that stores coalesce whatever the lengths are.
#pragma once
#include "decode/tiles.cuh"

// A tile's rows in shared memory: output position p, in row r, comes from sources[r] + p.
struct StagedSpans {
  u64 sources[TILE], ends[TILE];

  __device__ u32 slot_of(u64 position, Tile tile) const {
    u32 slot = tile.begin;
    for (u32 last = tile.end - 1; slot < last;) {
      const u32 middle = (slot + last) / 2;
      if (ends[middle] <= position) slot = middle + 1;
      else last = middle;
    }
    return slot;
  }

  // Copies the tile's bytes, of which the first goes to `out[begin]`.
  __device__ void copy_bytes(u8* out, u64 begin, Tile tile) const {
    const u64 end = ends[tile.end - 1];
    for (u64 at = begin / 8 * 8 + 8 * threadIdx.x; at < end; at += 8 * BLOCK) {
      const u64 first = at < begin ? begin : at, stop = least(at + 8, end);
      const bool whole = stop - first == 8;
      u64 word = 0;
      u32 slot = slot_of(first, tile);
      for (u64 position = first; position < stop; ++position) {
        while (ends[slot] <= position) ++slot;
        const u8 byte = load(reinterpret_cast<const u8*>(sources[slot] + position));
        if (whole) word |= u64(byte) << 8 * u32(position - at);
        else out[position] = byte;
      }
      if (whole) *reinterpret_cast<u64*>(out + at) = word;
    }
  }
};

// Writes a tile's offsets and bytes, from `position` on, and advances it.
template <typename Tree>
__device__ inline void copy_tile(const Tree& tree, const Destination& to, Tile tile, StagedSpans& spans,
                                 u64& position, Faults& faults) {
  const u64 begin = position;
#pragma unroll 1
  for (u32 round = tile.begin / BLOCK; round * BLOCK < tile.end; ++round) {
    const u32 slot = round * BLOCK + threadIdx.x;
    const bool is_inside = tile.begin <= slot && slot < tile.end;
    const Item<Span> item = is_inside ? tree.get(tile.chunk_row(slot), faults) : Item<Span>{};
    const u64 length = item.valid ? u32(item.value.length) : 0;
    u64 total;
    // The sum's barriers also end the last tile's reads of `spans`.
    const u64 start = position + block_exclusive_sum<BLOCK>(length, total);
    position += total;
    spans.sources[slot] = item.value.address - start;
    spans.ends[slot] = start + length;
    if (is_inside) to.set_offset(tile.out_row + slot, start);
  }
  __syncthreads();
  spans.copy_bytes(to.text, begin, tile);
}

// The second pass over strings, which finds in `values` the bytes before each stretch.
template <typename Shape>
__device__ inline void write_strings(const Shape& shape, const Destination& to, Faults& faults) {
  __shared__ StagedSpans spans;
  u64 position = load(static_cast<const u64*>(to.values) + to.block());
  for_each_tile(shape, to, faults, [&](Tile tile) { copy_tile(shape.tree, to, tile, spans, position, faults); });
  // The chunk's last offset is also the next one's first, and both store it.
  if (threadIdx.x == 0 && to.block() + 1 == to.blocks) to.set_offset(to.row + to.take, position);
}

// For lists, once their offsets are known: the position of each element in the column of all elements.
template <typename Shape>
__device__ inline void write_positions(const Shape& shape, const Destination& to, Faults& faults) {
  for_each_tile(shape, to, faults, [&](Tile tile) {
    __shared__ StagedSpans spans;
    __syncthreads();
    for (u32 slot = tile.begin + threadIdx.x; slot < tile.end; slot += BLOCK) {
      const u64 first = shape.tree.get(tile.chunk_row(slot), faults).value.address;
      spans.sources[slot] = first - to.offset(tile.out_row + slot);
      spans.ends[slot] = to.offset(tile.out_row + slot + 1);
    }
    __syncthreads();
    const u64 begin = to.offset(tile.out_row + tile.begin), end = spans.ends[tile.end - 1];
    for (u64 at = begin + threadIdx.x; at < end; at += BLOCK) {
      static_cast<u32*>(to.values)[at] = spans.sources[spans.slot_of(at, tile)] + at;
    }
  });
}
