// XXH64, of which a frame may end with the low half.
#pragma once
#include "decode/codecs/zstd_bits.cuh"

namespace zstd {

constexpr u64 PRIME_1 = 0x9E3779B185EBCA87, PRIME_2 = 0xC2B2AE3D27D4EB4F, PRIME_3 = 0x165667B19E3779F9;
constexpr u64 PRIME_4 = 0x85EBCA77C2B2AE63, PRIME_5 = 0x27D4EB2F165667C5;

__device__ inline u64 rotated(u64 x, u32 bits) { return x << bits | x >> (64 - bits); }

__device__ inline u64 mixed(u64 sum, u64 word) { return rotated(sum + word * PRIME_2, 31) * PRIME_1; }

// A whole warp must call this. The hash has four serial sums, so the other lanes only help to load.
__device__ inline u64 xxh64(Bytes input) {
  constexpr u32 STRIPE = 32, STAGED_WORDS = 512;
  __shared__ u64 staged[STAGED_WORDS];
  const u32 lane = threadIdx.x;
  const u64 size = input.size;
  u64 sum = lane == 0 ? PRIME_1 + PRIME_2 : lane == 1 ? PRIME_2 : lane == 2 ? 0 : -PRIME_1;
  while (input.size >= STRIPE) {
    const u32 words = least<u32>(input.size / STRIPE * 4, STAGED_WORDS);
    const u64 address = u64(input.take(8 * words).data);
    const u64* aligned = reinterpret_cast<const u64*>(address & ~7ull);
    const u32 shift = address % 8 * 8;
#pragma unroll 16
    for (u32 k = lane; k < words; k += WARP) {
      staged[k] = __ldg(aligned + k) >> shift | (shift ? __ldg(aligned + k + 1) << (64 - shift) : 0);
    }
    __syncwarp();
#pragma unroll 8
    for (u32 k = lane; lane < 4 && k < words; k += 4) sum = mixed(sum, staged[k]);
    __syncwarp();
  }
  u64 hash = PRIME_5;
  if (size >= STRIPE) {
    u64 sums[4];
    for (u32 k = 0; k < 4; ++k) sums[k] = __shfl_sync(WHOLE_WARP, sum, k);
    hash = rotated(sums[0], 1) + rotated(sums[1], 7) + rotated(sums[2], 12) + rotated(sums[3], 18);
    for (const u64 each : sums) hash = (hash ^ mixed(0, each)) * PRIME_1 + PRIME_4;
  }
  hash += size;
  while (input.size >= 8) hash = rotated(hash ^ mixed(0, input.integer(8)), 27) * PRIME_1 + PRIME_4;
  if (input.size >= 4) hash = rotated(hash ^ input.integer(4) * PRIME_1, 23) * PRIME_2 + PRIME_3;
  while (input.size) hash = rotated(hash ^ input.integer(1) * PRIME_5, 11) * PRIME_1;
  hash = (hash ^ hash >> 33) * PRIME_2;
  hash = (hash ^ hash >> 29) * PRIME_3;
  return hash ^ hash >> 32;
}

}  // namespace zstd
