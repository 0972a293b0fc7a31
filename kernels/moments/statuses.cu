#include "runtime/types.cuh"

// Counts every status but 0, which nearly all rows have.
extern "C" __global__ void count_statuses(const u8* statuses, u64 length, u64* counts) {
  const u64 first = global_thread() * ROWS_PER_THREAD;
  u32 own[STATUSES] = {};
  for (u64 i = first; i < least<u64>(first + ROWS_PER_THREAD, length); ++i) {
    const u8 status = statuses[i];
#pragma unroll
    for (u32 k = 1; k < STATUSES; ++k) own[k] += status == k;
  }
#pragma unroll
  for (u32 k = 1; k < STATUSES; ++k) {
    if (!__any_sync(WHOLE_WARP, own[k])) continue;
    for (u32 step = WARP / 2; step; step /= 2) own[k] += __shfl_down_sync(WHOLE_WARP, own[k], step);
    if (threadIdx.x % WARP == 0) atomicAdd(counts + k, u64(own[k]));
  }
}
