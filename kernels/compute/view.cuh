// How kernels read a flat column of any type. `views.py` makes these structs.
#pragma once
#include "compute/wide.cuh"

struct Text {
  const u8* data;
  u32 length;
};

// Compares by unsigned bytes, which for UTF-8 is the order of code points.
__device__ inline int compare(Text a, Text b) {
  for (u32 k = 0; k < least(a.length, b.length); ++k) {
    if (a.data[k] != b.data[k]) return a.data[k] < b.data[k] ? -1 : 1;
  }
  return (a.length > b.length) - (a.length < b.length);
}

// Kinds are 'i' (decimals and times too), 'u', 'f', 'b' for bits, 's' for bytes, and 'n' for all null.
// `width` is that of a value or, if there are offsets, of an offset.
struct View {
  const u8 *validity, *data, *offsets;
  u64 kind, width;

  template <typename T>
  __device__ T as(u64 i) const { return reinterpret_cast<const T*>(data)[i]; }

  __device__ bool is_valid(u64 i) const { return kind != 'n' && (!validity || bit_at(validity, i)); }

  __device__ i128 wide_at(u64 i) const { return wide(as<u64>(2 * i + 1), as<u64>(2 * i)); }

  __device__ Text text(u64 i) const {
    if (!offsets) return {data + i * width, u32(width)};
    const auto at = [&](u64 k) { return width == 4 ? reinterpret_cast<const u32*>(offsets)[k] : reinterpret_cast<const u64*>(offsets)[k]; };
    return {data + at(i), u32(at(i + 1) - at(i))};
  }

  // Returns a value of up to 8 bytes, with the sign extended for kind 'i'; or one word of a wider
  // value.
  __device__ u64 word(u64 i, u32 which = 0) const {
    if (kind == 'b') return bit_at(data, i);
    if (width >= 8) return as<u64>(i * (width / 8) + which);
    if (kind == 'i') return width == 4 ? as<i32>(i) : width == 2 ? as<i16>(i) : as<i8>(i);
    return width == 4 ? as<u32>(i) : width == 2 ? as<u16>(i) : as<u8>(i);
  }

  __device__ u32 words() const { return width > 8 ? width / 8 : 1; }

  __device__ double real(u64 i) const { return width == 8 ? as<double>(i) : width == 4 ? as<float>(i) : from_half(as<u16>(i)); }

  // Compares row i with row j of `other`, which has the same type. Both must be valid.
  // Floats are ordered by their bits, so that -0 comes before 0.
  __device__ int order(u64 i, const View& other, u64 j) const {
    if (kind == 's') return compare(text(i), other.text(j));
    for (u32 which = words(); which--;) {
      u64 a = word(i, which), b = other.word(j, which);
      if (kind == 'f') {
        const u64 sign = 1ull << (8 * width - 1);
        a = a & sign ? ~a & (sign - 1) : a | sign;
        b = b & sign ? ~b & (sign - 1) : b | sign;
      }
      if (a != b) return (kind == 'i' && which == words() - 1 ? i64(a) < i64(b) : a < b) ? -1 : 1;
    }
    return 0;
  }
};
