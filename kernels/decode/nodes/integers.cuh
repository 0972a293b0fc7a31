// Integers that are counted out, or brought to another width. Arithmetic wraps.
#pragma once
#include "decode/item.cuh"

template <typename T>
struct Sequence {
  i64 length;
  u64 base, step;

  __device__ Item<T> get(u32 i, Faults&) const { return {T(base + i * step), true}; }
};

// Cuts or extends integers to another width, of up to 256 bits.
template <typename T, bool SIGNED, typename Values>
struct Resize {
  i64 length;
  Values values;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const auto item = values.get(i, faults);
    constexpr u32 GIVEN = (sizeof(item.value) + 7) / 8;
    u64 words[4];
    if constexpr (GIVEN == 1) {
      words[0] = SIGNED ? sign_extended(item.value) : u64(item.value);
    } else {
      for (u32 k = 0; k < GIVEN; ++k) words[k] = item.value.words[k];
    }
    for (u32 k = GIVEN; k < 4; ++k) words[k] = SIGNED ? i64(words[GIVEN - 1]) >> 63 : 0;
    return {from_words<T>(words), item.valid};
  }
};
