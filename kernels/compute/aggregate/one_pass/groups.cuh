// A row's key, and small hash tables that find its group.
//
// A table holds no keys. A slot has the group's *leader*, the first row to claim it, and the key of
// that row is computed again to compare with. So one atomic claims a slot, for a key of any size.
#pragma once
#include "compute/expressions/operations/operations.cuh"

constexpr u32 SLOTS = 1u << SLOT_BITS, NO_SLOT = SLOTS;

__device__ inline u32 hash_in(u32 hash, u32 x) { return (hash ^ hash >> 15 ^ x) * 0x9E3779B1u; }
__device__ inline u32 hash_in(u32 hash, bool x) { return hash_in(hash, u32(x)); }
__device__ inline u32 hash_in(u32 hash, i64 x) { return hash_in(hash_in(hash, u32(x)), u32(x >> 32)); }
__device__ inline u32 hash_in(u32 hash, i128 x) { return hash_in(hash_in(hash, i64(x)), i64(x >> 64)); }

// All NaNs are one key, and so are both zeros.
__device__ inline u32 hash_in(u32 hash, double x) { return hash_in(hash, i64(x != x || x == 0 ? 0 : __double_as_longlong(x))); }
__device__ inline u32 hash_in(u32 hash, float x) { return hash_in(hash, double(x)); }

__device__ inline u32 hash_in(u32 hash, Text x) {
#pragma unroll 1
  for (u32 k = 0; k < x.length; ++k) hash = hash_in(hash, u32(x.data[k]));
  return hash_in(hash, x.length);
}

template <typename T>
__device__ inline bool is_same_key(T a, T b) { return a == b || (a != a && b != b); }

__device__ inline bool is_same_key(Text a, Text b) {
  bool is_same = a.length == b.length;
#pragma unroll 1
  for (u32 k = 0; is_same && k < a.length; ++k) is_same = a.data[k] == b.data[k];
  return is_same;
}

template <typename... Types>
struct Key {
  __device__ u32 hash(u32 seed) const { return seed; }
  __device__ bool equals(const Key&) const { return true; }
};

template <typename First, typename... Rest>
struct Key<First, Rest...> {
  Value<First> first;
  Key<Rest...> rest;

  __device__ u32 hash(u32 seed) const { return rest.hash(hash_in(seed + first.valid, first.x)); }

  __device__ bool equals(const Key& other) const {
    return first.valid == other.first.valid && is_same_key(first.x, other.first.x) && rest.equals(other.rest);
  }
};

__device__ inline Key<> key_of() { return {}; }

template <typename First, typename... Rest>
__device__ inline Key<First, Rest...> key_of(Value<First> first, Value<Rest>... rest) { return {first, key_of(rest...)}; }

// Finds or claims a key's slot, which holds its leader plus 1. Returns NO_SLOT if other keys have
// taken them all.
template <typename RowKey, typename KeyAt>
__device__ inline u32 find_slot(u32* slots, u32 row, const RowKey& key, KeyAt key_at, bool& is_leader) {
  u32 slot = key.hash(0) >> (32 - SLOT_BITS), tries = 0;
#pragma unroll 1
  for (; tries < SLOTS; ++tries, slot = (slot + 1) % SLOTS) {
    u32 held = *static_cast<volatile u32*>(slots + slot);
    if (!held) held = atomicCAS(slots + slot, 0u, row + 1);
    is_leader = !held;
    if (is_leader || key.equals(key_at(held - 1))) break;
  }
  return tries < SLOTS ? slot : NO_SLOT;
}
