// The lengths of strings or lists as Arrow offsets, in two passes that store no lengths.
//
// `values` has a number for each stretch. The first pass has no `offsets`, and puts there the sum
// of the stretch's lengths. The second finds there the sum of all before the stretch.
// Strings that are spans have a second pass of their own, which also copies them: `write_strings`.
#pragma once
#include "decode/tiles.cuh"

template <typename Shape>
__device__ inline void write_offsets(const Shape& shape, const Destination& to, Faults& faults) {
  constexpr u32 PER_THREAD = TILE / BLOCK;
  __shared__ u32 staged[TILE + TILE / WARP];
  const auto place = [](u32 slot) { return slot + slot / WARP; };  // padded against bank conflicts
  u64* const sum = static_cast<u64*>(to.values) + to.block();
  u64 running = to.offsets ? *sum : 0, total;

  for_each_tile(shape, to, faults, [&](Tile tile) {
    TileBits valid;
    for_each_slot(shape.tree, tile, faults, [&](u32 slot, Item<u32> item, bool) {
      // A null row's length counts too, since its codes are joined with the rest.
      if (to.offsets) staged[place(slot)] = item.value;
      else running += item.value;
      if (to.validity) valid.add(slot, item.valid);
    });
    valid.store(to.validity, tile);
    if (!to.offsets) return;

    __syncthreads();
    const u32 first = threadIdx.x * PER_THREAD;
    u32* const mine = staged + place(first);
    u32 lengths[PER_THREAD];
    u64 size = 0;
#pragma unroll
    for (u32 k = 0; k < PER_THREAD; ++k) size += lengths[k] = mine[k];
    u64 offset = running + block_exclusive_sum<BLOCK>(size, total);
    running += total;
    // The tile's last offset is also the next one's first, and both store it.
    if (to.offset_width == 8) {
      u64* const out = static_cast<u64*>(to.offsets) + tile.out_row;
#pragma unroll
      for (u32 k = 0; k < PER_THREAD; offset += lengths[k++]) {
        if (tile.begin <= first + k && first + k < tile.end) out[first + k] = offset;
      }
      if (threadIdx.x == 0) out[tile.end] = running;
      return;
    }
#pragma unroll
    for (u32 k = 0; k < PER_THREAD; offset += lengths[k++]) mine[k] = offset;
    __syncthreads();
    u32* const out = static_cast<u32*>(to.offsets) + tile.out_row;
#pragma unroll
    for (u32 k = 0; k < PER_THREAD; ++k) {
      const u32 slot = k * BLOCK + threadIdx.x;
      if (tile.begin <= slot && slot < tile.end) store(out + slot, staged[place(slot)]);
    }
    if (threadIdx.x == 0) out[tile.end] = running;
  });

  if (to.offsets) return;
  block_exclusive_sum<BLOCK>(running, total);
  if (threadIdx.x == 0) *sum = total;
}

// Runs both passes for one stretch whose contents are already allocated. `values` is not an address
// here, but the size of that allocation.
template <typename Shape>
__device__ inline void write_few_offsets(const Shape& shape, const Destination& to, Faults& faults) {
  __shared__ u64 sum;
  Destination pass = to;
  pass.values = &sum;
#pragma unroll 1
  for (u32 number = 0; number < 2; ++number) {
    pass.offsets = number ? to.offsets : nullptr;
    pass.validity = number ? nullptr : to.validity;
    write_offsets(shape, pass, faults);
    __syncthreads();
    const bool fits = sum <= u64(to.values);
    __syncthreads();
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    if (fits) continue;
    faults |= BAD_LENGTH;
    for (u32 row = threadIdx.x; row <= to.take; row += BLOCK) to.set_offset(to.row + row, 0);
    return;
  }
}
