// Prefix sums across a warp and across a block. Every thread of the group must call.
#pragma once
#include "runtime/types.cuh"

template <typename T>
__device__ inline T warp_inclusive_sum(T value) {
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    const T lower = __shfl_up_sync(WHOLE_WARP, value, distance);
    if (threadIdx.x % WARP >= distance) value += lower;
  }
  return value;
}

// The sum over the threads before this one; `total` becomes the sum over all.
template <u32 THREADS, typename T>
__device__ inline T block_exclusive_sum(T value, T& total) {
  __shared__ T warp_sums[THREADS / WARP];
  const u32 warp = threadIdx.x / WARP;
  const T inclusive = warp_inclusive_sum(value);
  __syncthreads();
  if (threadIdx.x % WARP == WARP - 1) warp_sums[warp] = inclusive;
  __syncthreads();
  T before = inclusive - value;
  total = 0;
  for (u32 other = 0; other < THREADS / WARP; ++other) {
    if (other < warp) before += warp_sums[other];
    total += warp_sums[other];
  }
  return before;
}
