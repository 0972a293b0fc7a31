// Sort keys as unsigned integers in the same order, and the comparison of two rows.
#include "compute/view.cuh"
#include "runtime/scan.cuh"

constexpr u64 SIGN = 1ull << 63;

// Returns one word of a number, changed so that unsigned words compare as the numbers do.
__device__ inline u64 ordered_word(const View& view, u64 i, u32 which) {
  const u64 word = view.word(i, which);
  if (view.kind != 'f') return view.kind == 'i' && which == view.words() - 1 ? word ^ SIGN : word;
  const u64 sign = 1ull << (8 * view.width - 1), size = word & (sign - 1);
  const u64 infinity = view.width == 8 ? 0x7FFull << 52 : view.width == 4 ? 0xFFull << 23 : 0x1Full << 10;
  return size > infinity ? sign + infinity + 1 : word & sign ? sign - size : sign + size;
}

// A part of a key: one of its words, or what IS_NULL, LOW_WORD or IS_WIDE says.
struct Field {
  View view;
  u64 part, is_reversed;
  // It is packed as its distance from `origin`, less `dropped` low bits that never vary, at bit `shift`.
  u64 origin, dropped, shift;

  __device__ bool has_value(u64 i) const { return part == IS_NULL || view.is_valid(i); }

  __device__ u64 value(u64 i) const {
    if (part == IS_NULL) return !view.is_valid(i);
    if (part == LOW_WORD) return view.word(i) ^ SIGN;
    if (part != IS_WIDE) return ordered_word(view, i, part);
    bool is_wide = false;
    for (u32 which = 1; which < view.words(); ++which) is_wide |= i64(view.word(i, which)) != i64(view.word(i)) >> 63;
    return is_wide;
  }

  __device__ u64 packed(u64 i) const {
    if (!has_value(i)) return 0;
    return (is_reversed ? origin - value(i) : value(i) - origin) >> dropped << shift;
  }
};

// Finds, for each field, the greatest value, the greatest complement, and all bits that are ever
// set or ever clear. Neighbouring blocks take the same rows of different fields, which often share
// a column.
extern "C" __global__ void measure_fields(const Field* fields, u32 count, u64 rows, u64* extents) {
  const Field field = fields[blockIdx.x % count];
  u64 found[4] = {};
#pragma unroll 4
  for (u64 i = u64(blockIdx.x / count) * blockDim.x + threadIdx.x; i < rows; i += u64(gridDim.x / count) * blockDim.x) {
    if (!field.has_value(i)) continue;
    const u64 x = field.value(i);
    found[0] = greatest(found[0], x);
    found[1] = greatest(found[1], ~x);
    found[2] |= x;
    found[3] |= ~x;
  }
  u64* extent = extents + 4 * (blockIdx.x % count);
#pragma unroll
  for (u32 k = 0; k < 2; ++k) {
    for (u32 distance = 1; distance < WARP; distance *= 2) {
      found[k] = greatest(found[k], __shfl_xor_sync(WHOLE_WARP, found[k], distance));
      found[k + 2] |= __shfl_xor_sync(WHOLE_WARP, found[k + 2], distance);
    }
    if (threadIdx.x % WARP) continue;
    if (found[k] > extent[k]) atomicMax(extent + k, found[k]);
    if (found[k + 2] & ~extent[k + 2]) atomicOr(extent + k + 2, found[k + 2]);
  }
}

// Packs the key of each row that `order` lists or, without that, of every row. A key has `width`
// bytes.
extern "C" __global__ void pack_fields(const Field* __restrict__ fields, u32 count, const u32* order, u64 rows, void* keys,
                                       u32 width) {
  const u64 at = global_thread();
  if (at >= rows) return;
  const u64 i = order ? order[at] : at;
  u64 key = 0;
  for (u32 k = 0; k < count; ++k) key |= fields[k].packed(i);
  if (width == 4) {
    static_cast<u32*>(keys)[at] = key;
  } else {
    static_cast<u64*>(keys)[at] = key;
  }
}

struct SortKey {
  View view;
  u64 is_descending, has_nulls_first;
};

// Returns a negative number if row i comes before row j, and 0 if they tie.
__device__ inline int compared(const SortKey* __restrict__ keys, u32 count, u64 i, u64 j) {
  for (const SortKey* key = keys; key < keys + count; ++key) {
    const View& view = key->view;
    if (view.is_valid(i) != view.is_valid(j)) return view.is_valid(i) != bool(key->has_nulls_first) ? -1 : 1;
    if (!view.is_valid(i)) continue;
    int order = view.kind == 's' ? compare(view.text(i), view.text(j)) : 0;
    for (u32 which = view.kind == 's' ? 0 : view.words(); !order && which--;) {
      const u64 a = ordered_word(view, i, which), b = ordered_word(view, j, which);
      order = (a > b) - (a < b);
    }
    if (order) return key->is_descending ? -order : order;
  }
  return 0;
}

// Of two rows that tie, the earlier comes first.
__device__ inline bool precedes(const SortKey* keys, u32 count, u64 i, u64 j) {
  const int order = compared(keys, count, i, j);
  return order ? order < 0 : i < j;
}

// Sorts a few rows in one launch. Each warp counts the rows that come before its own.
extern "C" __global__ void place_by_counting(const SortKey* keys, u32 count, u32 rows, u32* order) {
  const u32 row = global_thread() / WARP;
  if (row >= rows) return;
  u32 before = 0;
  for (u32 other = threadIdx.x % WARP; other < rows; other += WARP) before += other != row && precedes(keys, count, other, row);
  before = warp_inclusive_sum(before);
  if (threadIdx.x % WARP == WARP - 1) order[before] = row;
}

// Sets `has_tie` if any neighbours in `order` tie.
extern "C" __global__ void find_tie(const SortKey* keys, u32 count, const u32* order, u64 rows, u32* has_tie) {
  const u64 at = global_thread() + 1;
  if (at < rows && !compared(keys, count, order[at - 1], order[at])) *has_tie = 1;
}

// Finds each row's place in `order`.
extern "C" __global__ void invert_order(const u32* order, u64 rows, u32* places) {
  if (global_thread() < rows) places[order[global_thread()]] = global_thread();
}

// Every `step`th row is dealt to the groups in turn, so that a sorted input has its first rows in
// different groups. A warp finds the first row of its group, which must have one.
extern "C" __global__ void first_of_each_group(const SortKey* keys, u32 count, u64 rows, u64 step, u32 groups, u32* firsts) {
  const u64 group = global_thread() / WARP, stride = step * groups;
  if (group >= groups) return;
  u32 first = group * step;
  for (u64 row = first + threadIdx.x % WARP * stride; row < rows; row += WARP * stride) {
    if (precedes(keys, count, row, first)) first = row;
  }
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    const u32 other = __shfl_xor_sync(WHOLE_WARP, first, distance);
    if (precedes(keys, count, other, first)) first = other;
  }
  if (threadIdx.x % WARP == 0) firsts[group] = first;
}

// Sets the bits of the rows that do not come after row `listed[*place]`.
extern "C" __global__ void mark_up_to(const SortKey* keys, u32 count, u64 rows, const u32* listed, const u32* place, u32* bits) {
  store_warp_bits(bits, rows, global_thread() < rows && !precedes(keys, count, listed[*place], global_thread()));
}

extern "C" __global__ void count_up(u32* numbers, u64 count) {
  if (global_thread() < count) numbers[global_thread()] = global_thread();
}
