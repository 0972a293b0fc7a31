// How the encoders' kernels read, hash and compare the values of a flat column.
#pragma once
#include "runtime/types.cuh"

struct Bytes {
  const u8* data;
  u64 size;
};

__device__ inline u64 mixed(u64 bits) {
  bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 29) * 0xD6E8FEB86659FD93ull;
  return bits ^ bits >> 32;
}

// Values are equal if their bytes are, so 0.0 differs from -0.0 and a NaN keeps its bits.
struct Values {
  const u8* data;
  const void* offsets;  // null if all values have one width
  const u8* validity;   // null if all are valid
  u64 width;            // the bytes in an offset or, without offsets, in a value

  __device__ bool is_valid(u64 row) const { return !validity || bit_at(validity, row); }

  // Returns where a row starts in `data`. The row after the last has a start too.
  __device__ u64 start(u64 row) const {
    if (!offsets) return row * width;
    return width == 4 ? static_cast<const u32*>(offsets)[row] : static_cast<const u64*>(offsets)[row];
  }

  __device__ Bytes bytes(u64 row) const {
    const u64 first = start(row);
    return {data + first, offsets ? start(row + 1) - first : width};
  }

  // Whether a value is 1, 2, 4 or 8 bytes, which `word` loads at once.
  __device__ bool is_word() const { return !offsets && width <= 8 && __popc(u32(width)) == 1; }

  __device__ u64 word(u64 row) const {
    if (width == 8) return reinterpret_cast<const u64*>(data)[row];
    if (width == 4) return reinterpret_cast<const u32*>(data)[row];
    return width == 2 ? reinterpret_cast<const u16*>(data)[row] : data[row];
  }

  __device__ i64 signed_word(u64 row) const { return i64(word(row) << (64 - 8 * width)) >> (64 - 8 * width); }

  // Returns a value whose width is a multiple of 8, such as a wide decimal, lowest word first.
  __device__ const u64* words(u64 row) const { return reinterpret_cast<const u64*>(data + row * width); }

  __device__ u64 hash(u64 row) const {
    if (is_word()) return mixed(word(row));
    u64 hash = 0;
    if (!offsets && width % 8 == 0) {
      for (u32 k = 0; k < width / 8; ++k) hash = mixed(hash + words(row)[k]);
      return hash;
    }
    const Bytes value = bytes(row);
    for (u64 k = 0; k < value.size; ++k) hash = (hash + value.data[k] + 1) * 0x100000001B3ull;
    return mixed(hash);
  }

  __device__ bool are_equal(u64 row, u64 other) const {
    if (is_word()) return word(row) == word(other);
    u64 difference = 0;
    if (!offsets && width % 8 == 0) {
      for (u32 k = 0; k < width / 8; ++k) difference |= words(row)[k] ^ words(other)[k];
      return !difference;
    }
    const Bytes a = bytes(row), b = bytes(other);
    if (a.size != b.size) return false;
    for (u64 k = 0; k < a.size; ++k) difference |= a.data[k] ^ b.data[k];
    return !difference;
  }
};
