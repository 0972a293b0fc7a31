// What every node has in common.
//
// A node is a struct of 64-bit fields and child nodes, with
//     Item<T> get(u32 i, Faults& faults) const      for any i < length.
// The host has checked that its buffers cover `length` values. Any index that comes out of the
// file's data is checked here: a bad one sets a bit in `faults` and yields some harmless value.
#pragma once
#include "runtime/scan.cuh"

using Faults = u32;

// The value of one row, and whether it is valid (not null).
template <typename T>
struct Item {
  T value;
  bool valid;
};

// Numbers travel as unsigned integers of their width, so that types share kernels.
template <int WORDS>
struct Wide {
  u64 words[WORDS];
};

// A string's bytes, or a list's range of elements.
struct Span {
  u64 address, length;
};

template <typename A, typename B> constexpr bool SAME = false;
template <typename A> constexpr bool SAME<A, A> = true;

// A node that is read at the block's own rows gets a numbered slot of shared memory. Any other node
// gets this number.
constexpr int NO_SLOT = -1;

template <typename T>
__device__ inline T from_words(const u64* words) {
  if constexpr (sizeof(T) <= 8) {
    return T(words[0]);
  } else {
    T value;
    for (u32 k = 0; k < sizeof(T) / 8; ++k) reinterpret_cast<u64*>(&value)[k] = words[k];
    return value;
  }
}

// No kernel writes what it reads, so loads may take the read-only path.
template <typename T>
__device__ inline T load(const T* at) {
  if constexpr (sizeof(T) <= 8) {
    return __ldg(at);
  } else {
    u64 words[sizeof(T) / 8];
    for (u32 k = 0; k < sizeof(T) / 8; ++k) words[k] = __ldg(reinterpret_cast<const u64*>(at) + k);
    return from_words<T>(words);
  }
}

constexpr u32 LINE = 128;

// Prefetches this block's share of a buffer. One warp of each block must call it.
//
// A chunk's blocks run together, and each mostly reads its own part of every child. Between them
// they bring the whole buffer to the cache at once, where each step would otherwise wait for
// memory.
__device__ inline void prefetch_share(const void* start, u32 lines, u32 block, u32 blocks) {
#ifdef __CUDA_ARCH__
  const u32 share = u32(__fdividef(lines, blocks)) + 1, end = least((block + 1) * share, lines);
#pragma unroll 1
  for (u32 line = block * share + threadIdx.x % WARP; line < end; line += WARP) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(u64(start) + u64(line) * LINE));
  }
#endif
}

template <typename T>
__device__ inline i64 sign_extended(T value) {
  constexpr u32 SPARE = 64 - 8 * sizeof(T);
  return i64(u64(value) << SPARE) >> SPARE;
}

// The value of a child that holds indices or lengths.
template <typename Node>
__device__ inline u64 index_at(const Node& node, u32 i, Faults& faults) {
  return node.get(i, faults).value;
}
