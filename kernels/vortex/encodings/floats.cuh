// Floats, as their bits.
#pragma once
#include "decode/item.cuh"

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

// A dictionary of up to eight 16-bit values, as a word of their low bytes and one of their high bytes.
// IS_FULL says that the codes have too few bits to miss it.
template <typename T, bool IS_FULL, typename Codes>
struct TinyDict {
  i64 length;
  u64 size, low, high;
  Codes codes;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const auto code = codes.get(i, faults);
    if (!IS_FULL && code.valid && code.value >= u32(size)) faults |= BAD_CODE;
    const auto byte_of = [&](u64 word) { return __byte_perm(word, word >> 32, code.value); };
    return {T(u16(__byte_perm(byte_of(low), byte_of(high), 0x40))), code.valid};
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
