// Strings as Arrow's views.
#pragma once
#include "decode/nodes/strings.cuh"

// `buffers` gives the address and the size of each data buffer in turn.
template <typename T, typename Buffers>
struct VarBinView {
  i64 length;
  const u32* views;
  Buffers buffers;

  __device__ Item<Span> get(u32 i, Faults& faults) const {
    const u32* view = views + 4 * u64(i);
    const u32 size = load(view);
    if (size <= 12) return {{u64(view + 1), size}, true};
    const u64 entry = 2 * u64(load(view + 2));
    if (entry >= u64(buffers.length)) return checked_span(0, 0, 0, size, faults);
    const u64 data = index_at(buffers, entry, faults);
    return checked_span(data, index_at(buffers, entry + 1, faults), load(view + 3), size, faults);
  }
};
