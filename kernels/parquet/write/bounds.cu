// The least and the greatest value of each page and chunk, in the order that Parquet defines.
#include "parquet/write/leaf.cuh"

constexpr u32 NO_ROW = 0xFFFFFFFFu;

// A range of a leaf's values, or of its pages.
struct Range {
  Leaf leaf;
  u64 first, count;
};

struct Extremes {
  u32 least, greatest;  // rows
  u32 has_nan;
  u64 bytes;
};

__device__ inline u64 sign_bit(const Values& values) { return 1ull << (8 * values.width - 1); }

__device__ inline bool is_nan(const Values& values, u64 row) {
  const u64 infinity = values.width == 8 ? 0x7FFull << 52 : values.width == 4 ? 0x7F800000 : 0x7C00;
  return (values.word(row) & ~sign_bit(values)) > infinity;
}

// Maps a number of up to 8 bytes to an unsigned integer that sorts in the same order.
__device__ inline u64 rank(const Leaf& leaf, u64 row) {
  const u64 word = leaf.values.word(row), sign = sign_bit(leaf.values);
  if (leaf.kind == Kind::UNSIGNED) return word;
  return word ^ (leaf.kind == Kind::FLOAT && word & sign ? 2 * sign - 1 : sign);
}

__device__ inline bool is_less(const Leaf& leaf, u64 row, u64 other) {
  const Values& values = leaf.values;
  if (leaf.kind == Kind::BYTES) {
    const Bytes a = values.bytes(row), b = values.bytes(other);
    for (u64 k = 0; k < least(a.size, b.size); ++k) {
      if (a.data[k] != b.data[k]) return a.data[k] < b.data[k];
    }
    return a.size < b.size;
  }
  if (values.width <= 8) return rank(leaf, row) < rank(leaf, other);
  const u64 *a = values.words(row), *b = values.words(other);
  u32 k = values.width / 8 - 1;
  if (a[k] != b[k]) return i64(a[k]) < i64(b[k]);
  while (k > 0 && a[k] == b[k]) --k;
  return a[k] < b[k];
}

__device__ inline void include(const Leaf& leaf, Extremes& all, const Extremes& some) {
  all.has_nan |= some.has_nan;
  all.bytes += some.bytes;
  if (some.least == NO_ROW) return;
  if (all.least == NO_ROW || is_less(leaf, some.least, all.least)) all.least = some.least;
  if (all.greatest == NO_ROW || is_less(leaf, all.greatest, some.greatest)) all.greatest = some.greatest;
}

// Each block finds the extremes of one page.
extern "C" __global__ void find_extremes(const Range* pages, Extremes* found) {
  __shared__ Extremes partial[BLOCK];
  const auto [leaf, first, count] = pages[blockIdx.x];
  Extremes mine = {NO_ROW, NO_ROW, 0, 0};
  for (u64 row = first + threadIdx.x; row < first + count; row += BLOCK) {
    include(leaf, mine, {u32(row), u32(row), leaf.kind == Kind::FLOAT && is_nan(leaf.values, row), 0});
  }
  partial[threadIdx.x] = mine;
  for (u32 half = BLOCK / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) include(leaf, partial[threadIdx.x], partial[threadIdx.x + half]);
  }
  if (threadIdx.x) return;
  partial[0].bytes = count ? leaf.values.start(first + count) - leaf.values.start(first) : 0;
  found[blockIdx.x] = partial[0];
}

struct Bounds {
  u64 bytes;     // of all the values
  i64 sizes[2];  // of each bound, up to BOUND_ROOM; -1 if there is none
  u8 stored[2][BOUND_ROOM];
};

// Each thread combines the extremes of a range of pages, and stores them as Parquet does.
extern "C" __global__ void store_bounds(const Range* ranges, u64 count, const Extremes* pages, Bounds* found) {
  if (global_thread() >= count) return;
  const Range range = ranges[global_thread()];
  const Leaf& leaf = range.leaf;
  Extremes all = {NO_ROW, NO_ROW, 0, 0};
  for (u64 page = range.first; page < range.first + range.count; ++page) include(leaf, all, pages[page]);
  Bounds& bounds = found[global_thread()];
  bounds.bytes = all.bytes;
  for (u32 side = 0; side < 2; ++side) {
    // Readers disagree about where NaN lies, so bounds beside one could hide it from a filter.
    const u32 row = all.has_nan ? NO_ROW : side ? all.greatest : all.least;
    const i64 size = bounds.sizes[side] = row == NO_ROW ? -1 : least<i64>(leaf.stored_size(row), BOUND_ROOM);
    for (i64 k = 0; k < size; ++k) bounds.stored[side][k] = leaf.stored_byte(leaf.values.bytes(row), k);
    // A bound of zero must cover both zeros.
    if (size > 0 && leaf.kind == Kind::FLOAT && !(leaf.values.word(row) & ~sign_bit(leaf.values))) {
      bounds.stored[side][size - 1] = side ? 0 : 0x80;
    }
  }
}
