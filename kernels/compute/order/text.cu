// The rounds of ranking text. text.py explains them.
#include "compute/view.cuh"

// A bitmap, with the number of set bits before each of its words.
struct Counted {
  const u32 *bits, *before;

  __device__ bool has(u64 i) const { return bits[i / WARP] >> i % WARP & 1; }

  __device__ u32 through(u64 i) const { return before[i / WARP] + __popc(bits[i / WARP] << (WARP - 1 - i % WARP)); }
};

// The rows that are still tied. Before the first round the arrays are null, and all rows are one run.
struct Ties {
  u64 count;
  const u32 *rows, *places;  // each one's number, and its place in the whole order
  const u32* shared;         // how many bytes it is known to share with the rest of its run
  Counted heads;             // the first of each run

  __device__ u32 row(u64 j) const { return rows ? rows[j] : j; }
  __device__ bool is_head(u64 j) const { return rows ? heads.has(j) : j == 0; }
  __device__ u32 run(u64 j) const { return rows ? heads.through(j) - 1 : 0; }
};

__device__ inline Text text_or_empty(const View& view, u32 row) { return view.is_valid(row) ? view.text(row) : Text{}; }

// Finds, for each run, the complement of the first place at which its texts differ, or 0 if they
// are all equal.
extern "C" __global__ void find_differences(View view, Ties ties, u32* differences) {
  const u64 j = global_thread();
  if (j >= ties.count || ties.is_head(j)) return;
  const Text a = text_or_empty(view, ties.row(j - 1)), b = text_or_empty(view, ties.row(j));
  const u32 end = least(a.length, b.length);
  u32 at = ties.shared ? least(ties.shared[j], end) : 0;
  while (at < end && a.data[at] == b.data[at]) ++at;
  u32* difference = differences + ties.run(j);
  if ((at < end || a.length != b.length) && ~at > *difference) atomicMax(difference, ~at);
}

extern "C" __global__ void mark_unsettled(Ties ties, const u32* differences, u32* is_unsettled, u32* is_unsettled_head) {
  const u64 j = global_thread();
  const bool differs = j < ties.count && differences[ties.run(j)];
  store_warp_bits(is_unsettled, ties.count, differs);
  store_warp_bits(is_unsettled_head, ties.count, differs && ties.is_head(j));
}

// A key has the run's number, then `bytes` of the text from the run's first difference, then 3 bits
// that say how many of those the text has. `kept` lists the ties that go on.
extern "C" __global__ void next_keys(View view, Ties ties, const u32* differences, const u32* kept, u64 count, Counted runs,
                                     u32 bytes, u64* keys, u32* rows, u32* places, u32* shared) {
  const u64 at = global_thread();
  if (at >= count) return;
  const u32 j = kept[at], first = ~differences[ties.run(j)];
  const Text text = text_or_empty(view, ties.row(j));
  const u32 present = least(text.length - first, bytes);
  u64 key = runs.through(j) - 1;
  for (u32 k = 0; k < bytes; ++k) key = key << 8 | (k < present ? text.data[first + k] : 0);
  keys[at] = key << 3 | present;
  rows[at] = ties.row(j);
  places[at] = ties.places ? ties.places[j] : j;
  shared[at] = first + bytes;
}

// Marks where runs begin once the keys are sorted, both among these ties and in the whole order.
extern "C" __global__ void split_runs(const u64* keys, const u32* rows, const u32* places, u64 count, u32* heads, u32* order,
                                      u8* begins_run) {
  const u64 j = global_thread();
  const bool is_head = j < count && (j == 0 || keys[j] != keys[j - 1]);
  store_warp_bits(heads, count, is_head);
  if (j < count) order[places[j]] = rows[j];
  if (is_head) begins_run[places[j]] = 1;
}

extern "C" __global__ void write_ranks(const u32* order, u64 count, Counted heads, u32* ranks) {
  if (global_thread() < count) ranks[order[global_thread()]] = heads.through(global_thread());
}
