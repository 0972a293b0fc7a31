// Turning a page's levels into validity and list offsets, and finding each tile's values.
//
// 1. `open_pages` finds the levels and the values, and checks and marks the levels' runs.
// 2. `count_slots`, for leaves within lists. The host scans the counts and allocates the layers.
// 3. `write_layers` fills those, and counts each tile's values.
// 4. `open_values` scans these counts, and checks and marks the runs of indices.
#include "parquet/read/page.cuh"
#include "runtime/scan.cuh"

__device__ inline u32 bits_for(u32 highest) { return highest ? 32 - __clz(highest) : 0; }

// Splits `bytes` off the front of the values, which stop being sound if they have fewer.
__device__ inline const u8* split_off(Values& values, u64 bytes) {
  const u8* front = values.data;
  if (bytes > values.size) {
    values.is_sound = false;
  } else {
    values.data += bytes, values.size -= bytes;
  }
  return front;
}

extern "C" __global__ void open_pages(Wave wave, u32 count) {
  __shared__ uint4 windows[WARPS][WARP];
  const u32 number = warp_in_grid();
  if (number >= count) return;
  const Page page = wave.pages[number];
  const Leaf& leaf = wave.leaves[page.leaf];
  Tile* tiles = wave.tiles + page.first_tile;
  for (u32 t = this_lane(); t < page.tiles; t += WARP) tiles[t].page = number;
  Values values{page.data, nullptr, page.size, page.entries, 0, true};
#pragma unroll
  for (u32 kind = REPETITION; kind <= DEFINITION; ++kind) {
    if (!page.tiles || !leaf.highest[kind] || !values.is_sound) continue;
    const i32 stated = page.level_bytes[kind];
    Runs runs{nullptr, u32(stated), u16(bits_for(leaf.highest[kind])), stated == OLD_PACKED};
    if (page.levels) {
      runs.data = page.levels + (kind == DEFINITION ? page.level_bytes[REPETITION] : 0);
    } else {
      runs.size = runs.is_old ? (u64(page.entries) * runs.width + 7) / 8 : four_bytes(split_off(values, 4));
      runs.data = split_off(values, runs.size);
    }
    const auto mark_of = [&](u32 t) -> Mark& { return tiles[t].marks[kind]; };
    values.is_sound = values.is_sound && mark_runs(runs, page.entries, windows[warp_in_block()], mark_of);
    if (this_lane() == 0) wave.levels[number].runs[kind] = runs;
  }
  if (this_lane() != 0) return;
  wave.values[number] = values;
  if (!values.is_sound) atomicOr(leaf.faults, BAD_LEVELS);
}

// A tile, as the warp that takes it sees it.
struct Entries {
  const Wave& wave;
  Tile& tile;
  const Page& page;
  const Leaf& leaf;
  const u32 in_leaf, first, count;
  u8 *repetitions, *definitions;

  __device__ Entries(const Wave& wave, u32 number, u8* shared)
      : wave(wave), tile(wave.tiles[number]), page(wave.pages[tile.page]), leaf(wave.leaves[page.leaf]),
        in_leaf(number - leaf.first_tile), first((number - page.first_tile) * TILE),
        count(least(page.entries - first, TILE)), repetitions(shared), definitions(shared + TILE) {}

  __device__ bool is_sound() const { return wave.values[tile.page].is_sound; }

  __device__ Runs runs(u32 kind) const { return wave.levels[tile.page].runs[kind]; }

  __device__ const Layer& layer(u32 k) const { return wave.layers[leaf.first_layer + k]; }

  __device__ void expand() {
    expand_runs(runs(DEFINITION), tile.marks[DEFINITION], first, count, definitions);
    if (!leaf.highest[REPETITION]) {
      repetitions = nullptr;
      return;
    }
    expand_runs(runs(REPETITION), tile.marks[REPETITION], first, count, repetitions);
    if (first || page.opening != MID_ROW) return;
    if (this_lane() == 0) repetitions[0] = 0;  // the rest of that row becomes a row, which is dropped later
    __syncwarp();
  }

  __device__ u32 repetition(u32 i) const { return repetitions ? repetitions[i] : 0; }

  __device__ bool has_slot(const Layer& in, u32 i) const {
    return i < count && in.has_slot(repetition(i), definitions[i]);
  }

  __device__ u64 first_slot(const Layer& in) const {
    return in.first_slots ? in.first_slots[in_leaf] : page.first_entry + first;
  }
};

// Counts each tile's slots in each layer. Unless `begins_row` is null, it gets whether each page
// begins a row.
extern "C" __global__ void count_slots(Wave wave, u32 count, bool* begins_row) {
  __shared__ u8 levels[WARPS][2 * TILE];
  if (warp_in_grid() >= count) return;
  Entries entries(wave, warp_in_grid(), levels[warp_in_block()]);
  if (!entries.leaf.highest[REPETITION] || !entries.is_sound()) return;
  entries.expand();
  const u32 highest = entries.leaf.highest[REPETITION];
  bool is_wrong = !entries.first && entries.page.opening == NEW_ROW && entries.repetitions[0];
  if (begins_row && !entries.first && this_lane() == 0) begins_row[entries.tile.page] = !entries.repetitions[0];
  for (u32 k = 0; k < entries.leaf.layers; ++k) {
    const Layer layer = entries.layer(k);
    u32 mine = 0;
    for (u32 i = this_lane(); i < entries.count; i += WARP) {
      const u32 repetition = entries.repetitions[i];
      const bool has_slot = entries.has_slot(layer, i);
      is_wrong |= repetition > highest || (repetition == layer.depth && !has_slot);
      mine += has_slot;
    }
    const u32 slots = warp_inclusive_sum(mine);
    if (this_lane() == WARP - 1) layer.first_slots[entries.in_leaf] = slots;
  }
  if (is_wrong) atomicOr(entries.leaf.faults, BAD_LEVELS);
}

// Writes a tile's part of layer k. Returns its number of slots, and sets `nulls` to the null ones.
__device__ inline u32 write_layer(const Entries& entries, u32 k, u32& nulls) {
  const Layer layer = entries.layer(k);
  const bool is_list = layer.offsets && k + 1 < entries.leaf.layers;
  const Layer child = entries.layer(k + is_list);
  const u64 first_slot = entries.first_slot(layer);
  u64 item = entries.first_slot(child);
  u32 slots = 0;
  nulls = 0;
  for (u32 start = 0; start < entries.count; start += WARP) {
    const u32 i = start + this_lane();
    const bool has_slot = entries.has_slot(layer, i);
    const bool is_null = has_slot && entries.definitions[i] < layer.valid;
    const u32 all = u32((1ull << least(entries.count - start, WARP)) - 1);
    const u32 with_slot = layer.first_slots ? __ballot_sync(WHOLE_WARP, has_slot) : all;
    const u32 with_null = __ballot_sync(WHOLE_WARP, is_null);
    const u64 slot = first_slot + slots + lanes_below(with_slot);
    if (layer.validity && (with_slot == all ? this_lane() == 0 : is_null)) {
      for_words(layer.validity, slot, with_slot == all ? with_null : 1, [](u32* word, u32 bits) { atomicAnd(word, ~bits); });
    }
    if (is_list) {
      const u32 with_item = __ballot_sync(WHOLE_WARP, entries.has_slot(child, i));
      if (has_slot) layer.set_offset(slot, item + lanes_below(with_item));
      item += __popc(with_item);
    }
    slots += __popc(with_slot), nulls += __popc(with_null);
  }
  if (this_lane() == 0 && is_list && entries.in_leaf + 1 == entries.leaf.tiles) layer.set_offset(first_slot + slots, item);
  if (this_lane() == 0 && nulls) atomicOr(layer.has_nulls, 1u);
  return slots;
}

extern "C" __global__ void write_layers(Wave wave, u32 count) {
  __shared__ u8 levels[WARPS][2 * TILE];
  if (warp_in_grid() >= count) return;
  Entries entries(wave, warp_in_grid(), levels[warp_in_block()]);
  if (!entries.is_sound()) return;
  const u32 highest = entries.leaf.highest[DEFINITION], end = entries.first + entries.count;
  u32 slots = entries.count, nulls = 0, level;
  const bool is_all_valid =
      !highest || (!entries.leaf.highest[REPETITION] &&
                   is_one_value(entries.runs(DEFINITION), entries.tile.marks[DEFINITION], end, level) && level == highest);
  if (!is_all_valid) {
    entries.expand();
    for (u32 i = this_lane(); i < entries.count; i += WARP) {
      if (entries.definitions[i] > highest) atomicOr(entries.leaf.faults, BAD_LEVELS);
    }
    for (u32 k = 0; k < entries.leaf.layers; ++k) slots = write_layer(entries, k, nulls);
  }
  if (this_lane() != 0) return;
  entries.tile.first_slot = entries.first_slot(entries.layer(entries.leaf.layers - 1));
  entries.tile.slots = slots, entries.tile.values = slots - nulls;
}

// Returns the page's fault, or 0. If the values are runs, this strips what precedes them and puts
// their bit width in `gap`.
__device__ inline Faults check_values(const Page& page, const Leaf& leaf, Values& values, Tile* tiles, uint4* window) {
  if (!values.count) return 0;
  if (page.content == PLAIN_BITS) return values.count > 8ull * values.size ? TOO_FEW_VALUES : 0;
  if (page.content == PLAIN_VALUES) return values.count * leaf.stored_width > values.size ? TOO_FEW_VALUES : 0;
  if (page.content == INDICES) {
    values.gap = *split_off(values, 1);
  } else if (page.content == BOOL_RUNS) {
    const u32 size = four_bytes(split_off(values, 4));
    values.gap = 1, values.size = least(size, values.size);
  } else {
    return 0;
  }
  if (!values.is_sound || values.gap > 32) return BAD_RUNS;
  const auto mark_of = [&](u32 t) -> Mark& { return tiles[t].marks[INDEX]; };
  return mark_runs({values.data, values.size, u16(values.gap), false}, values.count, window, mark_of) ? 0 : BAD_RUNS;
}

extern "C" __global__ void open_values(Wave wave, u32 count) {
  __shared__ uint4 windows[WARPS][WARP];
  const u32 number = warp_in_grid();
  if (number >= count) return;
  const Page page = wave.pages[number];
  Values values = wave.values[number];
  if (!values.is_sound) return;
  Tile* tiles = wave.tiles + page.first_tile;
  if (page.tiles) values.count = 0;
  for (u32 start = 0; start < page.tiles; start += WARP) {
    const u32 t = start + this_lane(), mine = t < page.tiles ? tiles[t].values : 0;
    const u32 through_mine = warp_inclusive_sum(mine);
    if (t < page.tiles) tiles[t].first_value = values.count + through_mine - mine;
    values.count += __shfl_sync(WHOLE_WARP, through_mine, WARP - 1);
  }
  const Faults fault = check_values(page, wave.leaves[page.leaf], values, tiles, windows[warp_in_block()]);
  values.is_sound = !fault;
  __syncwarp();  // every lane has read the old values
  if (this_lane() != 0) return;
  wave.values[number] = values;
  if (fault) atomicOr(wave.leaves[page.leaf].faults, fault);
}
