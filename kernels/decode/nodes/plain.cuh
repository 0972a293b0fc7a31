// Values that are stored as they are.
#pragma once
#include "decode/item.cuh"

template <typename T>
struct Plain {
  i64 length;
  const T* values;

  __device__ void prefetch(u32 block, u32 blocks, Faults&) const {
    prefetch_share(values, length * sizeof(T) / LINE, block, blocks);
  }

  __device__ Item<T> get(u32 i, Faults&) const { return {load(values + i), true}; }
};

template <typename T>
struct Bits {
  i64 length;
  const u8* bytes;

  __device__ void prefetch(u32 block, u32 blocks, Faults&) const {
    prefetch_share(bytes, u32(length) / (8 * LINE), block, blocks);
  }

  __device__ Item<bool> get(u32 i, Faults&) const {
    return {bool(load(bytes + i / 8) >> i % 8 & 1), true};
  }
};

template <typename T>
struct ByteBool {
  i64 length;
  const u8* bytes;

  __device__ Item<bool> get(u32 i, Faults&) const { return {load(bytes + i) != 0, true}; }
};
