// A tile's slots in its leaf, and the stored value that each one takes.
#pragma once
#include "parquet/read/page.cuh"

struct Span {
  const u8* data;
  u32 size;
};

// One lane's slot. The lanes of a warp have neighbouring ones.
struct Slot {
  u64 place;
  bool exists, has_value;
  u32 value;  // its number in the page or in the dictionary; for bools in runs, the bool
};

struct Slots {
  Tile& tile;
  const Page& page;
  const Leaf& leaf;
  const Layer& layer;
  const Values own, source;  // the source is the page itself, or its dictionary
  u32* keys = nullptr;

  __device__ Slots(const Wave& wave, u32 number)
      : tile(wave.tiles[number]), page(wave.pages[tile.page]), leaf(wave.leaves[page.leaf]),
        layer(wave.layers[leaf.first_layer + leaf.layers - 1]), own(wave.values[tile.page]),
        source(wave.values[page.content == INDICES ? page.dictionary : tile.page]) {}

  __device__ bool is_sound() const { return own.is_sound && source.is_sound; }

  // If the page has runs, expands those of this tile into `shared`, which has room for TILE values.
  __device__ void expand(const Wave& wave, u32* shared) {
    if ((page.content != INDICES && page.content != BOOL_RUNS) || !tile.values) return;
    const Mark mark = wave.tiles[page.first_tile + tile.first_value / TILE].marks[INDEX];
    expand_runs({own.data, own.size, u16(own.gap), false}, mark, tile.first_value, tile.values, keys = shared);
  }

  // Visits the tile's slots. Every lane calls `visit(slot)` equally often, so it may use warp
  // operations.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    const u32 slots = tile.slots, first_value = tile.first_value;
    const u32 key_limit = page.content == INDICES ? source.count : 2;
    const u64 first_slot = tile.first_slot;
    const u8* validity = tile.values < slots ? reinterpret_cast<const u8*>(layer.validity) : nullptr;
    bool is_outside = false;
    for (u32 start = 0, seen = 0; start < slots; start += WARP) {
      const u32 valid = validity ? packed_value(validity, first_slot + start, WARP) : WHOLE_WARP;
      const u32 i = start + this_lane(), rank = seen + lanes_below(valid);
      Slot slot{first_slot + i, i < slots, i < slots && (valid >> this_lane() & 1), first_value + rank};
      if (keys && slot.has_value) {
        slot.value = keys[rank];
        if (slot.value >= key_limit) slot.has_value = false, is_outside = true;
      }
      visit(slot);
      seen += __popc(valid);
    }
    if (is_outside) atomicOr(leaf.faults, page.content == INDICES ? BAD_INDEX : BAD_RUNS);
  }

  __device__ Span span(u32 value, u32 stored_width) const {
    if (stored_width) return {source.data + u64(value) * stored_width, stored_width};
    const u32 start = source.starts[value];
    return {source.data + start, source.starts[value + 1] - start - source.gap};
  }
};

__device__ inline const u8* shuffle_address(const u8* address, u32 from_lane) {
  return reinterpret_cast<const u8*>(__shfl_sync(WHOLE_WARP, reinterpret_cast<u64>(address), from_lane));
}
