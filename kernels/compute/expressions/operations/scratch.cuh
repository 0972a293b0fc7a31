// Room for the text that expressions build. It lasts until the kernel's results have been copied.
#pragma once
#include "runtime/types.cuh"

struct Scratch {
  u8* data;
  u64 capacity;
  u64* wanted;  // the bytes asked for so far; null in a thread that has no row

  // Without room it sets `bad`, and nothing may be written. The host then launches again with more.
  __device__ u8* take(u64 bytes, bool& bad) const {
    const u64 at = wanted ? claim(wanted, bytes) : 0;
    bad |= !wanted || at + bytes > capacity;
    return data + least(at, capacity);
  }

  // The lanes that arrive together share one atomic. They add up their sizes a bit at a time, since
  // a scan by shuffles needs lanes without gaps.
  static __device__ __noinline__ u64 claim(u64* wanted, u64 bytes) {
#ifdef __CUDA_ARCH__
    const u32 lanes = __activemask(), earlier = (1u << threadIdx.x % WARP) - 1;
    u64 before = 0, total = 0;
    for (u32 bit = 0; bit < 64 && __any_sync(lanes, bytes >> bit != 0); ++bit) {
      const u32 set = __ballot_sync(lanes, bytes >> bit & 1);
      before += u64(__popc(set & earlier)) << bit;
      total += u64(__popc(set)) << bit;
    }
    const u64 start = lanes & earlier ? 0 : atomicAdd(wanted, total);
    return __shfl_sync(lanes, start, __ffs(lanes) - 1) + before;
#else
    return atomicAdd(wanted, bytes);
#endif
  }
};
