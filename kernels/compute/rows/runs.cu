// Rows that each own a run of other rows. runs.py says what each operation gives.
#include "runtime/types.cuh"

// Integers of 4 or 8 bytes.
struct Numbers {
  void* data;
  u64 width;

  __device__ u64 operator[](u64 i) const { return width == 4 ? static_cast<const u32*>(data)[i] : static_cast<const u64*>(data)[i]; }

  __device__ void set(u64 i, i64 x) const {
    if (width == 4) {
      static_cast<i32*>(data)[i] = x;
    } else {
      static_cast<i64*>(data)[i] = x;
    }
  }

  // How many of the first `count`, which ascend, are below x.
  __device__ u64 below(u64 count, u64 x) const {
    u64 low = 0;
    while (low < count) {
      const u64 middle = (low + count) / 2;
      if ((*this)[middle] < x) {
        low = middle + 1;
      } else {
        count = middle;
      }
    }
    return low;
  }
};

// Chooses any one row of each group.
extern "C" __global__ void choose_rows(const u32* groups, u64 rows, u32* chosen) {
  if (global_thread() < rows) chosen[groups[global_thread()]] = global_thread();
}

// `groups` ascend. A group's run is from its first entry to the next group's.
extern "C" __global__ void bound_groups(const u32* groups, u64 rows, u32* bounds) {
  const u64 i = global_thread();
  if (i >= rows) return;
  if (i == 0 || groups[i] != groups[i - 1]) bounds[groups[i]] = i;
  if (i == rows - 1) bounds[groups[i] + 1] = rows;
}

// Gives each row the run between two neighbouring `bounds`: those that `found` numbers or, without
// that, its own. Without bounds, every run has `size` entries.
extern "C" __global__ void find_runs(Numbers bounds, u64 size, const i32* found, const u8* validity, u64 rows, Numbers starts,
                                     u32* counts) {
  const u64 i = global_thread();
  if (i >= rows) return;
  const i64 k = validity && !bit_at(validity, i) ? -1 : found ? found[i] : i64(i);
  const u64 start = k < 0 ? 0 : bounds.data ? bounds[k] : k * size;
  starts.set(i, start);
  counts[i] = k < 0 ? 0 : bounds.data ? bounds[k + 1] - start : size;
}

extern "C" __global__ void widest(const u32* counts, const u32* others, u32 fewest, u64 rows, u32* widths) {
  const u64 i = global_thread();
  if (i < rows) widths[i] = greatest(greatest(counts[i], others[i]), fewest);
}

extern "C" __global__ void find_cuts(Numbers offsets, u64 rows, u64 step, u64 count, u64* cuts) {
  if (global_thread() < count) cuts[global_thread()] = offsets.below(rows, global_thread() * step);
}

// Each thread takes a row of the result, so that one long run is no slower than many short ones.
extern "C" __global__ void find_owners(Numbers offsets, u64 rows, u64 total, u32* owners) {
  if (global_thread() < total) owners[global_thread()] = offsets.below(rows, global_thread() + 1) - 1;
}

extern "C" __global__ void find_items(Numbers offsets, u64 total, const u32* owners, Numbers starts, const u32* counts,
                                      const u32* listed, Numbers items) {
  const u64 at = global_thread();
  if (at >= total) return;
  const u64 row = owners ? owners[at] : at, within = owners ? at - offsets[row] : 0, entry = starts[row] + within;
  items.set(at, within >= counts[row] ? -1 : listed ? i64(listed[entry]) : i64(entry));
}

// Counts the set bits before each offset. `before` has that count for each word, and for the end of
// the last.
extern "C" __global__ void count_kept(Numbers offsets, u64 count, const u32* bits, Numbers before, Numbers bounds) {
  if (global_thread() >= count) return;
  const u64 at = offsets[global_thread()];
  bounds.set(global_thread(), before[at / WARP] + (at % WARP ? __popc(bits[at / WARP] << (WARP - at % WARP)) : 0));
}

extern "C" __global__ void mark_runs(const u32* counts, u64 rows, u32 has_any, u32* bits) {
  store_warp_bits(bits, rows, global_thread() < rows && (counts[global_thread()] > 0) == has_any);
}

// Finds, for each group, the complement of its first place in `order`.
extern "C" __global__ void find_firsts(const u32* groups, const u32* order, u64 rows, u32* firsts) {
  if (global_thread() >= rows) return;
  const u32 place = global_thread();
  u32* first = firsts + groups[order ? order[place] : place];
  if (~place > *first) atomicMax(first, ~place);
}

extern "C" __global__ void mark_firsts(const u32* firsts, u64 count, const u32* order, u32* bits) {
  if (global_thread() >= count) return;
  const u32 place = ~firsts[global_thread()], row = order ? order[place] : place;
  atomicOr(bits + row / WARP, 1u << row % WARP);
}

extern "C" __global__ void span_runs(Numbers starts, const u32* counts, u64 rows, const u32* values, const u32** addresses,
                                     u32* lengths) {
  const u64 i = global_thread();
  if (i >= rows) return;
  addresses[i] = values + starts[i];
  lengths[i] = counts[i] * sizeof(u32);
}
