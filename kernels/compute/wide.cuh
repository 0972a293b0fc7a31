// 128-bit integers, which hold decimals.
#pragma once
#include "runtime/types.cuh"

using i128 = __int128;
using u128 = unsigned __int128;

__device__ constexpr i128 wide(u64 high, u64 low) { return i128(u128(high) << 64 | low); }

template <typename T>
__device__ inline T magnitude(T x) { return x < 0 ? -x : x; }

__device__ inline double to_double(i64 x) { return double(x); }

// This rounds only once, because whatever is shifted out survives as the lowest bit.
__device__ inline double to_double(i128 x) {
  const u128 size = magnitude(x);
  const int dropped = 64 - __clzll(u64(size >> 64));
  const u64 kept = u64(size >> dropped);
  const double rounded = ldexp(double(kept | (u128(kept) << dropped != size)), dropped);
  return x < 0 ? -rounded : rounded;
}
