// The tables that the host makes for a wave, and those that kernels pass on to each other.
//
// A page has entries: a value, or a null or an empty list at some depth above it. A warp takes a
// tile, which is TILE entries of one page. A layer is one Arrow array on the way from a column down
// to its leaf, and an entry either starts a slot of that array or does not.
#pragma once
#include "parquet/read/runs.cuh"
#include "parquet/read/values.cuh"

using Faults = u32;

struct Page {
  const u8* data;    // decompressed
  const u8* levels;  // set if the levels lie apart from the data, as in version 2
  u64 first_entry;   // counted among the entries of its leaf
  u32 size, entries, leaf, first_tile, tiles, dictionary;
  i32 level_bytes[2];  // of repetitions and of definitions; or else PREFIXED or OLD_PACKED
  u32 content, opening;
};

struct Layer {
  u64 depth;          // an entry with a higher repetition level continues the last slot
  u64 exists, valid;  // the least definition levels for a slot, and for one that is not null
  u64* first_slots;   // for each tile of the leaf; null if every entry has a slot
  u32* has_nulls;
  u32* validity;  // all set at first
  void* offsets;
  u64 offset_width;

  __device__ bool has_slot(u32 repetition, u32 definition) const {
    return repetition <= depth && definition >= exists;
  }

  __device__ u64 offset(u64 slot) const {
    return offset_width == 4 ? static_cast<const u32*>(offsets)[slot] : static_cast<const u64*>(offsets)[slot];
  }

  __device__ void set_offset(u64 slot, u64 offset) const {
    if (offset_width == 4) {
      static_cast<u32*>(offsets)[slot] = offset;
    } else {
      static_cast<u64*>(offsets)[slot] = offset;
    }
  }
};

struct Leaf {
  u64 highest[2];  // repetition and definition level
  u64 first_layer, layers, first_tile, tiles;
  u64 conversion, stored_width, width, scale;
  Faults* faults;
  u32* longest_tile;  // its text, in units of SHARE bytes
  u8* out;
  // This is for text of which not all is wanted. It has where each wanted range starts and ends,
  // first as rows and later as slots.
  u64* edges;
  u64 edge_count;

  __device__ bool wants(u64 slot) const {
    u32 low = 0, high = edge_count;
    while (low < high) {
      const u32 middle = (low + high) / 2;
      edges[middle] <= slot ? low = middle + 1 : high = middle;
    }
    return low % 2;
  }
};

struct Tile {
  u64 first_slot;  // of the leaf's own layer
  u64 text_bytes;
  u32 page, slots, first_value, values;
  Mark marks[3];  // in the page's repetitions, definitions and indices, for value TILE * its number
};

struct Levels {
  Runs runs[2];
};

constexpr u32 REPETITION = 0, DEFINITION = 1, INDEX = 2;

struct Wave {
  const Page* pages;
  const Leaf* leaves;
  const Layer* layers;
  Values* values;  // for each page
  Levels* levels;  // for each page
  Tile* tiles;
};

constexpr u32 WARPS = BLOCK / WARP;

__device__ inline u32 warp_in_block() { return threadIdx.x / WARP; }

// Returns the page or tile of this warp, in a launch that has one for each.
__device__ inline u32 warp_in_grid() { return blockIdx.x * WARPS + warp_in_block(); }

__device__ inline u32 lanes_below(u32 mask) { return __popc(mask & ((1u << this_lane()) - 1)); }

// Calls `update(word, bits)` for the one or two words that hold 32 bits from bit `at` on.
template <typename Update>
__device__ inline void for_words(u32* bitmap, u64 at, u32 bits, Update update) {
  const u64 shifted = u64(bits) << at % WARP;
  if (u32(shifted)) update(bitmap + at / WARP, u32(shifted));
  if (shifted >> WARP) update(bitmap + at / WARP + 1, u32(shifted >> WARP));
}
