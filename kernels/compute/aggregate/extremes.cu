// Finding the row that has each group's least or greatest value.
#include "compute/view.cuh"

constexpr u32 NONE = 0xFFFFFFFF;

// `direction` is -1 for the least, and 1 for the greatest. Without `ties`, any number beats a NaN.
// With them, a NaN is the greatest value, and the least of `ties` wins among equal values.
__device__ inline bool beats(const View& values, const View& ties, int direction, u32 i, u32 j) {
  if (ties.kind) {
    const int order = values.order(i, values, j);
    return order ? order == direction : ties.order(i, ties, j) < 0;
  }
  if (values.kind == 'f' && isnan(values.real(i)) != isnan(values.real(j))) return isnan(values.real(j));
  return values.order(i, values, j) == direction;
}

// Each group has `copies` places in `best`, so that few threads meet at one. A place holds a row plus 1.
// `candidates`, if given, is an earlier such array, whose rows are the ones to look at.
extern "C" __global__ void find_extremes(View values, View ties, i32 direction, const u32* groups, const u32* candidates,
                                         u64 count, u32* best, u32 copies) {
  if (global_thread() >= count) return;
  const u32 i = candidates ? candidates[global_thread()] - 1 : global_thread();
  if (i == NONE || !values.is_valid(i)) return;
  u32* place = best + u64(groups ? groups[i] : 0) * copies + global_thread() % copies;
  for (u32 held = *place; !held || beats(values, ties, direction, i, held - 1);) {
    const u32 expected = held;
    held = atomicCAS(place, expected, i + 1);
    if (held == expected) break;
  }
}

extern "C" __global__ void decrement(u32* rows, u64 count) {
  if (global_thread() < count) --rows[global_thread()];
}
