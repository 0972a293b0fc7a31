// Turning byte arrays into Arrow's offsets and contents. Between the two main kernels, the host
// scans the tiles' sizes and allocates the contents.
#include "parquet/read/slots.cuh"
#include "runtime/scan.cuh"

// A warp joins 32 values in shared memory if they come to no more than this.
constexpr u32 STAGED_BYTES = 2040;

// Unwanted rows get no text, since a dictionary can make a whole page's text far larger than that
// of a few rows. Each block takes a leaf, and turns its edges from rows into slots.
extern "C" __global__ void find_wanted_slots(Wave wave, u32 first_leaf) {
  const Leaf& leaf = wave.leaves[first_leaf + blockIdx.x];
  for (u32 k = 0; k + 1 < leaf.layers; ++k) {
    const Layer& layer = wave.layers[leaf.first_layer + k];
    for (u32 i = threadIdx.x; layer.offsets && i < leaf.edge_count; i += BLOCK) leaf.edges[i] = layer.offset(leaf.edges[i]);
  }
}

__device__ inline Span wanted_text(const Slots& slots, Slot slot, bool is_all_wanted) {
  return slot.has_value && (is_all_wanted || slots.leaf.wants(slot.place)) ? slots.span(slot.value, 0) : Span{};
}

extern "C" __global__ void __launch_bounds__(BLOCK) measure_text(Wave wave, u32 first, u32 count, u64* sizes) {
  __shared__ u32 keys[WARPS][TILE];
  if (warp_in_grid() >= count) return;
  Slots slots(wave, first + warp_in_grid());
  u64 bytes = 0;
  const bool is_all_wanted = !slots.leaf.edge_count;
  if (slots.is_sound() && (slots.page.content == INDICES || !is_all_wanted)) {
    slots.expand(wave, keys[warp_in_block()]);
    slots.for_each([&](Slot slot) { bytes += wanted_text(slots, slot, is_all_wanted).size; });
    bytes = warp_inclusive_sum(bytes);
  } else if (slots.is_sound() && slots.tile.values) {
    const u32* starts = slots.own.starts + slots.tile.first_value;
    bytes = starts[slots.tile.values] - starts[0] - slots.tile.values * slots.own.gap;
  }
  if (this_lane() != WARP - 1) return;
  slots.tile.text_bytes = sizes[warp_in_grid()] = bytes;
  if (bytes > SHARE) atomicMax(slots.leaf.longest_tile, u32((bytes + SHARE - 1) / SHARE));
}

// Each lane puts its own value into shared memory, and then the warp stores whole words.
__device__ inline void copy_short(u8* target, Span mine, u32 before, u32 total, u8* staged) {
  u8* to = staged + before;
  for (u32 k = 0; k < mine.size; k += 4) {
    const u32 word = four_bytes(mine.data + k);
#pragma unroll
    for (u32 b = 0; b < 4; ++b) {
      if (k + b < mine.size) to[k + b] = word >> 8 * b;
    }
  }
  __syncwarp();
  copy_together(target, staged, total, this_lane(), WARP);
  __syncwarp();
}

// The warp copies one value after another, as far as they lie from `low` up to `high`.
__device__ inline void copy_long(u8* out, Span mine, u64 at, u64 low, u64 high) {
  const u64 from = greatest(at, low), to = least(at + mine.size, high);
  for (u32 lanes = __ballot_sync(WHOLE_WARP, from < to); lanes; lanes &= lanes - 1) {
    const u32 lane = __ffs(lanes) - 1;
    const u8* source = shuffle_address(mine.data + (from - at), lane);
    u8* target = out + __shfl_sync(WHOLE_WARP, from, lane);
    copy_together(target, source, __shfl_sync(WHOLE_WARP, u32(to - from), lane), this_lane(), WARP);
  }
}

// Up to gridDim.y warps share a tile with much text, and each takes a part of its bytes.
extern "C" __global__ void __launch_bounds__(BLOCK) write_text(Wave wave, u32 first, u32 count, const u64* starts) {
  __shared__ u32 keys[WARPS][TILE];
  __shared__ u32 staged[WARPS][STAGED_BYTES / 4 + 2];
  if (warp_in_grid() >= count) return;
  const u64 bytes = wave.tiles[first + warp_in_grid()].text_bytes;
  const u64 share = greatest<u64>(SHARE, bytes / gridDim.y + 1);
  if (blockIdx.y && blockIdx.y * share >= bytes) return;
  Slots slots(wave, first + warp_in_grid());
  slots.expand(wave, keys[warp_in_block()]);
  const Layer layer = slots.layer;
  u8* const out = slots.leaf.out;
  u64 at = starts[warp_in_grid()];
  const bool is_all_wanted = !slots.leaf.edge_count;
  const u64 low = at + blockIdx.y * share, high = low + share;
  slots.for_each([&](Slot slot) {
    const Span mine = wanted_text(slots, slot, is_all_wanted);
    const u64 through_mine = bytes >> 32 ? warp_inclusive_sum<u64>(mine.size) : warp_inclusive_sum(mine.size);
    const u64 total = __shfl_sync(WHOLE_WARP, through_mine, WARP - 1), before = through_mine - mine.size;
    if (!blockIdx.y && slot.exists) layer.set_offset(slot.place + 1, at + through_mine);
    if (!blockIdx.y && !slot.place) layer.set_offset(0, 0);
    if (total > STAGED_BYTES) {
      copy_long(out, mine, at + before, low, high);
    } else if (total && low <= at && at < high) {
      copy_short(out + at, mine, before, total, reinterpret_cast<u8*>(staged[warp_in_block()]));
    }
    at += total;
  });
}
