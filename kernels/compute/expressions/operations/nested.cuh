// Reads inside structs, lists and maps. `nested.py` explains parts and positions.
#pragma once
#include "compute/expressions/operations/operations.cuh"

// The detail at `at` lists the fields of one view or two, each in a literal's two words.
__device__ inline View part_view(const u64* table, u64 at, u32 which = 0) {
  const u64* const words = table + table[at] + 10 * which;
  const auto address = [&](u32 k) { return reinterpret_cast<const u8*>(words[2 * k]); };
  return {address(0), address(1), address(2), words[6], words[8]};
}

// The positions of a list's items, or of a map's entries.
struct Items {
  i64 first, count;
};

// Without offsets, every list has `width` items.
__device__ inline Items items_at(const View& lists, i64 position) {
  if (!lists.offsets) return {position * i64(lists.width), i64(lists.width)};
  const View offsets{nullptr, lists.offsets, nullptr, 'i', lists.width};
  const i64 first = offsets.word(position);
  return {first, i64(offsets.word(position + 1)) - first};
}

// This and `entry_position` return -1 where there is no such item.
__device__ inline i64 item_position(Items items, i64 index) {
  const i64 place = index < 0 ? items.count + index : index - 1;
  return 0 <= place && place < items.count ? items.first + place : -1;
}

template <typename Matches>
__device__ inline i64 entry_position(Items entries, Matches matches) {
  for (i64 at = entries.first; at < entries.first + entries.count; ++at) {
    if (matches(at)) return at;
  }
  return -1;
}

__device__ inline Value<i64> unless_missing(Value<i64> position) { return position.x < 0 ? Value<i64>{} : position; }
