// Strings as spans of bytes that already exist.
// With `data` counting elements instead of bytes, the spans are lists.
#pragma once
#include "decode/item.cuh"

__device__ inline Item<Span> checked_span(u64 data, u64 size, u64 start, u64 length, Faults& faults) {
  if (start <= size && length <= size - start) return {{data + start, length}, true};
  faults |= BAD_OFFSET;
  return {{}, true};
}

template <typename T, typename Offsets>
struct VarBin {
  i64 length;
  u64 data, size;
  Offsets offsets;

  __device__ Item<Span> get(u32 i, Faults& faults) const {
    const u64 start = index_at(offsets, i, faults);
    return checked_span(data, size, start, index_at(offsets, i + 1, faults) - start, faults);
  }
};

template <typename T, typename Offsets, typename Sizes>
struct Slices {
  i64 length;
  u64 data, size;
  Offsets offsets;
  Sizes sizes;

  __device__ Item<Span> get(u32 i, Faults& faults) const {
    const u64 count = index_at(sizes, i, faults);
    return checked_span(data, size, count ? index_at(offsets, i, faults) : 0, count, faults);
  }
};

template <typename T, typename Spans>
struct SpanLength {
  i64 length;
  Spans spans;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const Item<Span> item = spans.get(i, faults);
    return {item.valid ? T(item.value.length) : 0, item.valid};
  }
};
