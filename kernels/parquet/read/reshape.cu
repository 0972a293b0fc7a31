// Lists of rows for `take`: to drop the rows of a page that are not wanted, and to give fixed-size
// lists the items that the file leaves out under null ones.
#include "runtime/types.cuh"

// Range k of the result ends before `ends[k]`, and its rows are `shifts[k]` further on.
extern "C" __global__ void list_ranges(const i64* ends, const i64* shifts, u64 ranges, u64 count, i64* rows) {
  const i64 i = global_thread();
  if (i >= count) return;
  u64 low = 0, high = ranges - 1;
  while (low < high) {
    const u64 middle = (low + high) / 2;
    if (ends[middle] <= i) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  rows[i] = i + shifts[low];
}

struct Lists {
  const void* offsets;
  u64 width;
  const u8* validity;
  u64 count, size;

  __device__ u64 start(u64 i) const {
    return width == 4 ? static_cast<const u32*>(offsets)[i] : static_cast<const u64*>(offsets)[i];
  }

  __device__ bool is_valid(u64 i) const { return !validity || bit_at(validity, i); }
};

extern "C" __global__ void check_sizes(Lists lists, u32* faults) {
  const u64 i = global_thread();
  if (i >= lists.count || lists.start(i + 1) - lists.start(i) == lists.is_valid(i) * lists.size) return;
  atomicOr(faults, BAD_LIST_SIZE);
}

// A null list gets null items.
extern "C" __global__ void list_items(Lists lists, i64* items) {
  const u64 at = global_thread(), i = at / lists.size;
  if (i < lists.count) items[at] = lists.is_valid(i) ? lists.start(i) + at % lists.size : -1;
}
