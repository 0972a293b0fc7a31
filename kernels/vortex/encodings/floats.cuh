// Floats, as their bits.
#pragma once
#include "vortex/encodings/item.cuh"

// Two products, each rounded in the float's own precision. Any other order gives other bits.
template <typename T, typename Digits>
struct Alp {
  i64 length;
  u64 up, down;
  Digits digits;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const Item<T> item = digits.get(i, faults);
    if constexpr (sizeof(T) == 4) {
      const float scaled = float(i32(item.value)) * __uint_as_float(u32(up));
      return {__float_as_uint(scaled * __uint_as_float(u32(down))), item.valid};
    } else {
      const double scaled = double(i64(item.value)) * __longlong_as_double(up);
      return {T(__double_as_longlong(scaled * __longlong_as_double(down))), item.valid};
    }
  }
};

// A dictionary of up to eight 16-bit values, held in two words.
template <typename T, typename Codes>
struct TinyDict {
  i64 length;
  u64 size, first_four, last_four;
  Codes codes;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const auto code = codes.get(i, faults);
    if (code.valid && code.value >= size) faults |= BAD_CODE;
    return {T(u16((code.value & 4 ? last_four : first_four) >> 16 * (code.value & 3))), code.valid};
  }
};

template <typename T, typename Left, typename Right>
struct AlpRd {
  i64 length, right_width;
  Left left;
  Right right;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const auto high = left.get(i, faults);
    return {T(T(high.value) << u32(right_width) | right.get(i, faults).value), high.valid};
  }
};
