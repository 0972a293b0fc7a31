// Numbers of any type and stride, read as float64. `inputs.py` describes them.
#pragma once
#include "runtime/types.cuh"

// `kind` is NumPy's letter for the type.
struct Input {
  const u8* data;
  i64 stride;
  const u8* validity;
  i64 kind, width;

  template <typename T>
  __device__ T as(u64 i, i64 offset = 0) const { return *reinterpret_cast<const T*>(data + i64(i) * stride + offset); }

  // A null is a NaN, which gives the status that a null should have. `offset` is in bytes.
  __device__ double at(u64 i, i64 offset = 0) const {
    if (validity && !bit_at(validity, i)) return __longlong_as_double(-1);
    const u64 bits = width == 8   ? as<u64>(i, offset)
                     : width == 4 ? as<u32>(i, offset)
                     : width == 2 ? as<u16>(i, offset)
                                  : as<u8>(i, offset);
    if (kind == 'f') return width == 8 ? __longlong_as_double(bits) : width == 4 ? __uint_as_float(bits) : from_half(bits);
    const u32 spare = 64 - 8 * width;
    return kind == 'u' ? double(bits) : double(i64(bits << spare) >> spare);
  }
};
