// Where a row lies among the sorted rows: its partition, its peers and its frame.
// A *position* counts in the sorted order, and a *row* in the input's.
#pragma once
#include "compute/view.cuh"

struct Span {
  u32 start, stop;
};

// Positions cut into runs. A bitmap marks where each starts.
struct Runs {
  const u32 *is_start, *before;  // `before` counts the marks before each word of the bitmap
  const u32* starts;
  u64 count;

  __device__ u32 number(u32 p) const { return before[p / 32] + __popc(is_start[p / 32] << (31 - p % 32)) - 1; }

  __device__ Span around(u32 p, u32 rows) const {
    const u32 run = number(p);
    return {starts[run], run + 1 < count ? starts[run + 1] : rows};
  }
};

// A layout, and the `Frame` of layout.py. `peers` is filled in only for a call that needs it.
struct Window {
  const u32* order;  // each position's row
  u64 rows;
  Runs partitions, peers;
  i64 start, end, has_peers;

  __device__ Span partition(u32 p) const { return partitions.around(p, rows); }

  // Returns a position's frame. An empty one may stop before it starts.
  __device__ Span frame(u32 p) const {
    const Span whole = partition(p), own = has_peers ? peers.around(p, rows) : Span{p, p + 1};
    const auto within = [&](i64 at) { return u32(least<i64>(greatest<i64>(at, whole.start), whole.stop)); };
    return {within(own.start + start), within(own.stop + end)};
  }
};
