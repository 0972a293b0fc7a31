// States that are lists of a group's values, and the quantiles of those. Offsets have 64 bits.
#include "compute/view.cuh"

constexpr u32 NONE = 0xFFFFFFFF;

// Each valid row takes the next place in its group. The rows of a warp that share a group take theirs at once.
extern "C" __global__ void take_places(View values, const u32* groups, u64 rows, u32* lengths, u32* places) {
  const u64 i = global_thread();
  const u32 lane = threadIdx.x % WARP, group = i < rows && values.is_valid(i) ? (groups ? groups[i] : 0) : NONE;
  const u32 peers = __match_any_sync(WHOLE_WARP, group), leader = __ffs(peers) - 1;
  u32 first = lane == leader && group != NONE ? atomicAdd(lengths + group, u32(__popc(peers))) : 0;
  first = __shfl_sync(WHOLE_WARP, first, leader);
  if (i < rows) places[i] = group == NONE ? NONE : first + __popc(peers & ((1u << lane) - 1));
}

extern "C" __global__ void list_rows(const u32* groups, const u32* places, u64 rows, const u64* offsets, u32* listed) {
  const u64 i = global_thread();
  if (i < rows && places[i] != NONE) listed[offsets[groups ? groups[i] : 0] + places[i]] = i;
}

// Writes each item's group, which is that of its list or, without `groups`, the list's own number.
extern "C" __global__ void group_items(const u64* offsets, u64 lists, const u32* groups, u64 items, u32* out) {
  const u64 i = global_thread();
  if (i >= items) return;
  u64 low = 0, high = lists - 1;
  while (low < high) {
    const u64 middle = (low + high) / 2;
    if (offsets[middle + 1] <= i) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  out[i] = groups ? groups[low] : low;
}

extern "C" __global__ void find_lengths(const u64* offsets, u64 lists, u64* lengths) {
  const u64 i = global_thread();
  if (i < lists) lengths[i] = offsets[i + 1] - offsets[i];
}

// A list of results has `length` of them, or is null if its group has no values.
extern "C" __global__ void size_results(const u64* offsets, u64 lists, u32 length, u32* validity, u32* lengths) {
  const u64 i = global_thread();
  const bool has_values = i < lists && offsets[i + 1] > offsets[i];
  store_warp_bits(validity, lists, has_values);
  if (i < lists) lengths[i] = has_values ? length : 0;
}

struct Fraction {
  u64 numerator, denominator;
  double rounded;
};

// A thread finds one fraction of one list, whose items `order` has in ascending order.
struct Quantiles {
  const u64* offsets;
  u64 lists;
  const u32* order;
  const Fraction* fractions;
  u64 count, is_descending;

  __device__ bool has_thread() const { return global_thread() < lists * count; }
  __device__ u64 list() const { return global_thread() / count; }
  __device__ Fraction fraction() const { return fractions[global_thread() % count]; }
  __device__ u64 length() const { return has_thread() ? offsets[list() + 1] - offsets[list()] : 0; }
  __device__ u32 item(u64 rank) const { return order[is_descending ? offsets[list() + 1] - 1 - rank : offsets[list()] + rank]; }
};

// Picks the first item that has at least the fraction of all items at or before it.
extern "C" __global__ void pick_quantiles(Quantiles q, u32* items) {
  if (!q.has_thread()) return;
  const Fraction fraction = q.fraction();
  const u64 reached = (u128(q.length()) * fraction.numerator + fraction.denominator - 1) / fraction.denominator;
  items[global_thread()] = q.length() ? q.item(greatest(reached, 1ull) - 1) : NONE;
}

__device__ inline i128 count_at(const View& values, u64 i) {
  return values.width == 16 ? values.wide_at(i) : values.kind == 'i' ? i128(i64(values.word(i))) : i128(values.word(i));
}

__device__ inline double real_at(const View& values, u64 i) {
  return values.kind == 'f' ? values.real(i) : values.kind == 'i' ? double(i64(values.word(i))) : double(values.word(i));
}

// `whole` must be a whole number that is not negative.
__device__ inline u128 to_count(double whole) {
  const double high = floor(whole * 0x1p-64);
  return u128(u64(high)) << 64 | u64(whole - high * 0x1p64);
}

__device__ inline i128 count_between(i128 a, i128 b, double weight, u32 how) {
  constexpr i128 EXACT = i128(1) << 52;
  if (how == BETWEEN_DECIMALS && magnitude(a) < EXACT && magnitude(b) < EXACT) {
    return i64(fma(double(i64(b - a)), weight, double(i64(a))));
  }
  const u128 distance = a < b ? u128(b) - u128(a) : u128(a) - u128(b);
  // Half of a distance fits in a signed number, and its lowest bit matters only to the rounding.
  const double part = (distance >> 127 ? 2 * to_double(i128(distance >> 1 | (distance & 1))) : to_double(i128(distance))) * weight;
  const u128 step = least(to_count(how == BETWEEN_TIMES ? round(part) : floor(part)), distance);
  return a < b ? u128(a) + step : u128(a) - step;
}

// Results have `width` bytes. The operations and their order are DuckDB's, so that the bits are too.
extern "C" __global__ void interpolate_quantiles(Quantiles q, View values, u32 how, u32 width, u32* validity, void* out) {
  const u64 i = global_thread(), length = q.length();
  store_warp_bits(validity, q.lists * q.count, length > 0);
  if (!q.has_thread()) return;
  double real = 0;
  i128 count = 0;
  if (length) {
    const double position = double(length - 1) * q.fraction().rounded, weight = position - floor(position);
    const u32 low = q.item(u64(position)), high = q.item(u64(position) + (weight > 0));
    if (how == BETWEEN_FLOATS) {
      const double a = real_at(values, low), b = real_at(values, high);
      real = a == b ? a : fma(a, 1 - weight, b * weight);
      if (isnan(real)) real = __longlong_as_double(0x7FF8ull << 48);
    } else {
      count = count_between(count_at(values, low), count_at(values, high), weight, how);
    }
  }
  if (width == 16) static_cast<i128*>(out)[i] = count;
  if (width == 8) static_cast<u64*>(out)[i] = how == BETWEEN_FLOATS ? __double_as_longlong(real) : u64(count);
  if (width == 4) static_cast<u32*>(out)[i] = how != BETWEEN_FLOATS ? u32(count) : isnan(real) ? 0x7FC00000 : __float_as_uint(float(real));
}
