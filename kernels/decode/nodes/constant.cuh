// One value for every row.
#pragma once
#include "decode/item.cuh"

template <typename T>
struct Constant {
  i64 length, valid;
  u64 words[(sizeof(T) + 7) / 8];

  __device__ Item<T> get(u32, Faults&) const { return {from_words<T>(words), valid != 0}; }
};
