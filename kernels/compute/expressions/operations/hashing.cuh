// SQL's `hash`. Users store its values, so nothing here may change. docs/sql.md defines it.
#pragma once
#include "compute/expressions/operations/operations.cuh"

constexpr u64 HASH_MULTIPLIER = 0xD6E8FEB86659FD93ull, HASH_OF_NULL = 0xBF58476D1CE4E5B9ull;

__device__ inline u64 hash_step(u64 x) { return (x ^ x >> 32) * HASH_MULTIPLIER; }

__device__ inline u64 hash_word(u64 x) {
  x = hash_step(hash_step(x));
  return x ^ x >> 32;
}

__device__ inline u64 hash_value(i64 x) { return hash_word(x); }
__device__ inline u64 hash_value(bool x) { return hash_word(x); }
__device__ inline u64 hash_value(i128 x) { return hash_word(u64(x)) ^ (x == i64(x) ? 0 : hash_word(u64(x >> 64))); }

__device__ inline u64 hash_value(double x) {
  return hash_word(x != x ? 0x7FF8000000000000ull : x == 0 ? 0 : __double_as_longlong(x));
}

__device__ inline u64 hash_value(Text text) {
  u64 state = 0xE17A1465ull ^ text.length * 0xC6A4A7935BD1E995ull;
  for (u64 start = 0; start < text.length; start += 8) {
    u64 word = 0;
    for (u32 k = 0; k < least<u64>(8, text.length - start); ++k) word |= u64(text.data[start + k]) << 8 * k;
    state = (state ^ word) * HASH_MULTIPLIER;
  }
  return hash_word(state);
}

template <typename T>
__device__ inline u64 hash_value(Value<T> value) { return value.valid ? hash_value(value.x) : HASH_OF_NULL; }

template <typename... Values>
__device__ inline Value<i128> hash_of(const Values&... values) {
  u64 state = 0;
  u32 fault = 0;
  ((state = hash_step(state) ^ hash_value(values), fault = max(fault, values.fault)), ...);
  return {fault ? 0 : state, !fault, fault};
}
