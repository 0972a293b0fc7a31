// Strings of any length whose bytes are likely to be in the cache, as a dictionary's are.
//
// In a round each thread copies one row, a word at a time, to shared memory, which the block then
// stores 16 bytes at a time. A long row gets a whole warp, and a round that does not fit is not staged.
#pragma once
#include "decode/joiner.cuh"

constexpr u32 MOST_THREAD_BYTES = 256;

// One thread copies a string. It loads no byte beyond the source's end, nor before the aligned word
// in which the source starts.
__device__ inline void copy_by_thread(u8* target, const u8* source, u32 length) {
  const u32 lead = least(-u32(u64(target)) % 4, length), skew = u64(source + lead) % 4;
#pragma unroll
  for (u32 k = 0; k < 3; ++k) {
    if (k < lead) target[k] = load(source + k);
  }
  // Each word of the target takes two of the source.
  const u32 loadable = (skew + length - lead) / 4, words = loadable - (loadable > 0);
  const u32* const in = reinterpret_cast<const u32*>(source + lead - skew);
  u32* const out = reinterpret_cast<u32*>(target + lead);
  u32 word = words ? load(in) : 0;
#pragma unroll 4
  for (u32 k = 0; k < words; ++k) {
    const u32 next = load(in + k + 1);
    out[k] = __funnelshift_r(word, next, 8 * skew);
    word = next;
  }
  const u32 done = lead + 4 * words;
#pragma unroll
  for (u32 k = 0; k < 7; ++k) {
    if (done + k < length) (target + done)[k] = load(source + done + k);
  }
}

// The warp copies the row of each lane that has a long one. The whole warp must call it.
__device__ inline void copy_by_warp(u8* target, u64 source, u32 length) {
#pragma unroll 1
  for (u32 lanes = __ballot_sync(WHOLE_WARP, length > MOST_THREAD_BYTES); lanes; lanes &= lanes - 1) {
    const u32 lane = __ffs(lanes) - 1;
    u8* const out = reinterpret_cast<u8*>(__shfl_sync(WHOLE_WARP, u64(target), lane));
    const u8* const in = reinterpret_cast<const u8*>(__shfl_sync(WHOLE_WARP, source, lane));
    const u64 size = __shfl_sync(WHOLE_WARP, length, lane);
#pragma unroll 4
    for (u64 k = threadIdx.x % WARP; k < size; k += WARP) out[k] = load(in + k);
  }
}

// Writes a tile's offsets and bytes, from `position` on, and advances it. `staged` has 15 bytes more than `room`.
template <typename Tree>
__device__ inline void copy_rows(const Tree& tree, const Destination& to, Tile tile, u32* staged, u32 room,
                                 u64& position, Faults& faults) {
#pragma unroll 1
  for (u32 round = tile.begin / BLOCK; round * BLOCK < tile.end; ++round) {
    const u32 slot = round * BLOCK + threadIdx.x, lead = position % 16;
    const bool is_inside = tile.begin <= slot && slot < tile.end;
    const Item<Span> item = is_inside ? tree.get(tile.chunk_row(slot), faults) : Item<Span>{};
    const u32 length = item.valid ? item.value.length : 0;
    u64 size;
    // The sum's barriers also end the last round's reads of `staged`.
    const u64 start = block_exclusive_sum<BLOCK>(u64(length), size);
    if (is_inside) to.set_offset(tile.out_row + slot, position + start);
    const bool fits = size <= room;
    u8* const target = (fits ? reinterpret_cast<u8*>(staged) + lead : to.text + position) + start;
    if (length <= MOST_THREAD_BYTES) copy_by_thread(target, reinterpret_cast<const u8*>(item.value.address), length);
    copy_by_warp(target, item.value.address, length);
    __syncthreads();
    if (fits) copy_out<BLOCK>(to.text + (position - lead), staged, lead, lead + size);
    position += size;
  }
}
