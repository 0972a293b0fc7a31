// A leaf of the schema: its values without their nulls, and how Parquet stores and orders them.
#pragma once
#include "encode/values.cuh"

// An entry of a leaf is a value, or a null or an empty list above it. Its place is its row in the
// array that has been reached; or else ENDED, with its definition level in the low byte.
constexpr u32 ENDED = 0x80000000u;

enum class Kind : u64 { SIGNED, UNSIGNED, FLOAT, DECIMAL, BYTES };

struct Leaf {
  Values values;
  Kind kind;
  u64 stored_width;  // 0 if it varies

  __device__ u64 stored_size(u64 row) const { return values.offsets ? values.bytes(row).size : stored_width; }

  // Returns byte k of a value as it is stored. Narrow integers are widened, and decimals are
  // big-endian.
  __device__ u8 stored_byte(Bytes value, u32 k) const {
    if (kind == Kind::DECIMAL) return value.data[stored_width - 1 - k];
    if (k < value.size) return value.data[k];
    return kind == Kind::SIGNED && value.data[value.size - 1] >> 7 ? 0xFF : 0;
  }
};
