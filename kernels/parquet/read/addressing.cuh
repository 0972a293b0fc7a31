// What the kernels of addressing.py share.
#pragma once
#include "encode/copying.cuh"
#include "parquet/read/values.cuh"

// Each kernel's table has a row for each page, which starts with this.
struct Page {
  Values* values;
  u32* fault;

  __device__ void refuse(u32 bit) const {
    atomicOr(fault, bit);
    values->is_sound = 0;
  }
};

// Returns the index of the last of `count` ascending keys that is at most `wanted`. The first key
// must be at most `wanted`.
template <typename Key>
__device__ inline u32 last_up_to(u64 wanted, u32 count, Key key) {
  u32 found = 0;
  while (count > 1) {
    const u32 half = count / 2;
    if (key(found + half) <= wanted) found += half;
    count -= half;
  }
  return found;
}

// Returns the page of this block's tile, in launches where each block takes one tile.
template <typename Job>
__device__ inline u32 job_of_tile(const Job* jobs, u32 count) {
  return last_up_to(blockIdx.x, count, [&](u32 k) { return jobs[k].first_tile; });
}

// A page's bytes, at least BYTES of which are copied to shared memory, since a chain of loads that
// depend on each other is far quicker there. A block has one window.
template <u32 BYTES, u32 THREADS>
struct Window {
  // The spare chunks make up for alignment, and for a word that starts in the last byte.
  static constexpr u32 CHUNKS_EACH = (BYTES / 16 + 3 + THREADS - 1) / THREADS;
  static constexpr u32 CHUNKS = CHUNKS_EACH * THREADS;

  const u8* data;
  u32 size;
  u32 origin;  // the place of the first copied byte, which wraps if that is before the page

  __device__ static uint4* chunks() {
    __shared__ uint4 copied[CHUNKS];
    return copied;
  }

  // Copies the bytes at `from`, which is at most `size`. All threads must call it, between two
  // barriers.
  __device__ void move_to(u32 from) {
    origin = from - reinterpret_cast<u64>(data + from) % 16;
    const uint4* source = reinterpret_cast<const uint4*>(data + i32(origin));
    const u32 last = (size - origin) / 16;
    uint4 loaded[CHUNKS_EACH];
#pragma unroll
    for (u32 k = 0; k < CHUNKS_EACH; ++k) {
      loaded[k] = __ldg(source + least(k * THREADS + threadIdx.x, last));
    }
#pragma unroll
    for (u32 k = 0; k < CHUNKS_EACH; ++k) chunks()[k * THREADS + threadIdx.x] = loaded[k];
  }

  __device__ u32 copied_word(u32 at) const {
    const u32 offset = at - origin;
    const u32* words = reinterpret_cast<const u32*>(chunks()) + offset / 4;
    return __funnelshift_r(words[0], words[1], 8 * offset);
  }

  // These two read anywhere in the page.
  __device__ u32 word(u32 at) const {
    return at - origin < 16 * CHUNKS - 4 ? copied_word(at) : four_bytes(data + at);
  }

  __device__ u8 byte(u32 at) const {
    const u32 offset = at - origin;
    return offset < 16 * CHUNKS ? reinterpret_cast<const u8*>(chunks())[offset] : data[at];
  }
};
