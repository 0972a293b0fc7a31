// The window functions that depend only on where a row lies. `codes.py` defines the constants.
#include "compute/windows/layout.cuh"

// Marks the positions whose keys differ from those before them, and any that `also` marks.
extern "C" __global__ void mark_starts(const View* keys, u32 key_count, const u32* order, u64 rows, const u8* also,
                                       u32* is_start) {
  const u64 p = global_thread();
  bool differs = p < rows && (p == 0 || (also && bit_at(also, p)));
  for (u32 k = 0; k < key_count && p < rows && !differs; ++k) {
    const View key = keys[k];
    const u32 i = order[p], j = order[p - 1];
    differs = key.is_valid(i) != key.is_valid(j) || (key.is_valid(i) && key.order(i, key, j));
  }
  store_warp_bits(is_start, rows, differs);
}

// The first buckets take one more row than the others.
__device__ inline u32 bucket(u32 place, u32 size, u64 buckets) {
  if (buckets >= size) return place;
  const u32 small = size / u32(buckets), larger = size % u32(buckets);
  return place < larger * (small + 1) ? place / (small + 1) : (place - larger) / small;
}

extern "C" __global__ void number_rows(Window window, u32 what, u64 buckets, i64* out) {
  const u64 p = global_thread();
  if (p >= window.rows) return;
  const Span whole = window.partition(p);
  const u32 size = whole.stop - whole.start;
  i64 found;
  if (what == ROW_NUMBER) {
    found = p - whole.start + 1;
  } else if (what == NTILE) {
    found = bucket(p - whole.start, size, buckets) + 1;
  } else if (what == FRAME_SIZE) {
    const Span frame = window.frame(p);
    found = greatest(frame.start, frame.stop) - frame.start;
  } else if (what == DENSE_RANK) {
    found = window.peers.number(p) - window.peers.number(whole.start) + 1;
  } else {
    const Span peers = window.peers.around(p, window.rows);
    const u32 before = peers.start - whole.start;
    if (what == RANK) {
      found = before + 1;
    } else if (what == PERCENT_RANK) {
      found = __double_as_longlong(double(before) / greatest(size - 1, 1u));
    } else {
      found = __double_as_longlong(double(peers.stop - whole.start) / size);
    }
  }
  out[window.order[p]] = found;
}

// Picks another row for each row. `amounts` is a view of no kind if `amount` serves every row.
extern "C" __global__ void pick_rows(Window window, u32 how, View amounts, i64 amount, u32 has_default, i64* out) {
  const u64 p = global_thread();
  if (p >= window.rows) return;
  const u32 row = window.order[p];
  if (!amounts.is_valid(row)) {
    out[row] = NO_ROW;
    return;
  }
  amount = least<i64>(greatest<i64>(amounts.kind ? amounts.as<i64>(row) : amount, -FAR), FAR);
  const Span span = how == LAG || how == LEAD ? window.partition(p) : window.frame(p);
  const i64 at = how == LAG         ? i64(p) - amount
                 : how == LEAD      ? i64(p) + amount
                 : how == NTH_VALUE ? span.start + amount - 1
                                    : i64(span.stop) - 1;
  out[row] = span.start <= at && at < span.stop ? i64(window.order[at]) : has_default ? i64(window.rows + row) : NO_ROW;
}
