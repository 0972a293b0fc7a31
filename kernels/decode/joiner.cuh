// Short pieces of text are put end to end in shared memory, which is then copied out in wide stores.
#pragma once
#include "decode/tiles.cuh"

// Joins a thread's pieces a word at a time. Storing a word also spoils the bytes in it that belong
// to earlier threads, so each thread stores its unfinished word last, as bytes.
struct Joiner {
  u32* staged;
  u32 start, at, unfinished;

  // Stores the unfinished word. Call it after a barrier, once all threads have appended.
  __device__ void finish() const {
#pragma unroll
    for (u32 k = 0; k < 3; ++k) {
      const u32 byte = at / 4 * 4 + k;
      if (start <= byte && byte < at) reinterpret_cast<u8*>(staged)[byte] = unfinished >> 8 * k;
    }
  }
};

// A group of THREADS copies bytes `begin` to `end` from `staged` to `out`. Both buffers must be
// aligned to 16 bytes.
template <u32 THREADS>
__device__ inline void copy_out(u8* out, const u32* staged, u32 begin, u32 end) {
  const u32 thread = threadIdx.x % THREADS, first = (begin + 15) / 16, last = end / 16;
#pragma unroll 1
  for (u32 k = first + thread; k < last; k += THREADS) {
    __stwb(reinterpret_cast<uint4*>(out) + k, reinterpret_cast<const uint4*>(staged)[k]);
  }
  if (thread >= WARP) return;
  const u32 edge = thread < 16 ? begin + thread : 16 * greatest(first, last) + thread - 16;
  if (edge < end && (thread >= 16 || edge < 16 * first)) store(out + edge, reinterpret_cast<const u8*>(staged)[edge]);
}
