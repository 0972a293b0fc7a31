// Loading and copying bytes at any alignment.
#pragma once
#include "runtime/types.cuh"

// Loads the two aligned words around `at`, so 4 more bytes must be readable after these four.
__device__ inline u32 four_bytes(const u8* at) {
  const u32 skipped = reinterpret_cast<u64>(at) % 4;
  const u32* words = reinterpret_cast<const u32*>(at - skipped);
  return __funnelshift_r(words[0], words[1], 8 * skipped);
}

// Copies with `threads` threads, of which this one is number `rank`.
__device__ inline void copy_together(u8* target, const u8* source, u64 size, u32 rank, u32 threads) {
  const u64 head = least<u64>(-reinterpret_cast<u64>(target) % 4, size);
  const u64 words = size < head + 4 ? 0 : (size - head - 4) / 4, tail = head + 4 * words;
  for (u64 k = rank; k < head; k += threads) target[k] = source[k];
#pragma unroll 4
  for (u64 k = rank; k < words; k += threads) {
    reinterpret_cast<u32*>(target + head)[k] = four_bytes(source + head + 4 * k);
  }
  for (u64 k = tail + rank; k < size; k += threads) target[k] = source[k];
}
