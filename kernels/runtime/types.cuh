// Sized integers. Bare NVRTC has no standard headers.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

constexpr u32 WARP = 32;
constexpr u32 WHOLE_WARP = 0xFFFFFFFFu;

template <typename T>
__device__ inline T least(T a, T b) { return b < a ? b : a; }

template <typename T>
__device__ inline T greatest(T a, T b) { return a < b ? b : a; }

__device__ inline bool bit_at(const u8* bits, u64 i) { return bits[i >> 3] >> (i & 7) & 1; }

__device__ inline u64 global_thread() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Writes each thread's bit to its place in a bitmap of `length` bits. The whole warp must call.
__device__ inline void store_warp_bits(u32* words, u64 length, bool bit) {
  const u32 word = __ballot_sync(WHOLE_WARP, bit);
  if (threadIdx.x % WARP == 0 && global_thread() < length) words[global_thread() / WARP] = word;
}

__device__ inline float from_half(u32 bits) {
  const u32 size = (bits & 0x7FFF) << 13, sign = bits >> 15 << 31;
  return __uint_as_float(sign | size | ((bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0)) * 0x1p112f;
}
