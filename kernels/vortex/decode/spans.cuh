// The second pass over strings and lists, once their lengths have become offsets.
// Threads divide the output, not the rows, so that stores coalesce whatever the lengths are.
#pragma once
#include "vortex/decode/tiles.cuh"

// A tile's rows in shared memory: output position p, in row r, comes from sources[r] + p.
struct StagedSpans {
  u64 sources[TILE], ends[TILE];

  template <typename Tree>
  __device__ void fill(const Tree& tree, const Destination& to, Tile tile, Faults& faults) {
    __syncthreads();
    for (u32 slot = tile.begin + threadIdx.x; slot < tile.end; slot += BLOCK) {
      const u64 address = tree.get(tile.chunk_row + slot, faults).value.address;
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
__device__ inline void write_bytes(const Entry<Shape>* entries, u32 count) {
  for_each_tile(entries, count, [](const auto& tree, const Destination& to, Tile tile, Faults& faults) {
    __shared__ StagedSpans spans;
    spans.fill(tree, to, tile, faults);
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
__device__ inline void write_positions(const Entry<Shape>* entries, u32 count) {
  for_each_tile(entries, count, [](const auto& tree, const Destination& to, Tile tile, Faults& faults) {
    __shared__ StagedSpans spans;
    spans.fill(tree, to, tile, faults);
    const u64 begin = to.offset(tile.out_row + tile.begin), end = spans.ends[tile.end - 1];
    for (u64 at = begin + threadIdx.x; at < end; at += BLOCK) {
      static_cast<u32*>(to.values)[at] = spans.sources[spans.slot_of(at, tile)] + at;
    }
  });
}

// A tile's codes are one stream, whatever rows they belong to. In each round a thread looks up
// PER_THREAD tokens, a prefix sum places them in shared memory, and the block copies that out.
template <typename Shape>
__device__ inline void write_tokens(const Entry<Shape>* entries, u32 count) {
  for_each_tile(entries, count, [](const auto& tree, const Destination& to, Tile tile, Faults& faults) {
    constexpr u32 PER_THREAD = 4, ROUND = PER_THREAD * BLOCK;
    __shared__ u8 staged[ROUND * MAX_TOKEN_BYTES];
    const u64 first = index_at(tree.offsets, tile.chunk_row + tile.begin, faults);
    const u64 stop = index_at(tree.offsets, tile.chunk_row + tile.end, faults);
    if (first > stop || stop > u64(tree.length)) {
      faults |= BAD_OFFSET;
      return;
    }
    u64 position = to.offset(tile.out_row + tile.begin);
    const u64 end = to.offset(tile.out_row + tile.end);
    for (u32 round = first, floor = first; round < stop; round += ROUND) {
      floor = tree.token_start(round, floor);
      Span tokens[PER_THREAD];
      u32 size = 0, total;
#pragma unroll
      for (u32 k = 0; k < PER_THREAD; ++k) {
        const u32 code = round + threadIdx.x * PER_THREAD + k;
        tokens[k] = code < stop ? tree.token(code, floor, faults) : Span{};
        size += tokens[k].length;
      }
      u32 at = block_exclusive_sum<BLOCK>(size, total);
      if (position + total > end) {
        faults |= BAD_LENGTH;
        return;
      }
#pragma unroll
      for (u32 k = 0; k < PER_THREAD; ++k) {
        const u8* bytes = reinterpret_cast<const u8*>(tokens[k].address);
        for (u32 i = 0; i < u32(tokens[k].length); ++i) staged[at++] = load(bytes + i);
      }
      __syncthreads();
      for (u32 i = threadIdx.x; i < total; i += BLOCK) static_cast<u8*>(to.values)[position + i] = staged[i];
      position += total;
    }
    if (position != end) faults |= BAD_LENGTH;
  });
}
