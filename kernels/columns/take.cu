// Picking rows, and joining columns end to end.
#include "runtime/types.cuh"

// The rows to take. Row i of the result comes from row start + i * step or, if there is `data`,
// from the row that `data` lists. A negative row gives a null.
struct Rows {
  const u8* data;
  u64 width;
  const u8* validity;
  i64 start, step;
  u64 count;

  __device__ i64 at(u64 i) const {
    if (!data) return start + i64(i) * step;
    if (validity && !bit_at(validity, i)) return -1;
    return width == 4 ? reinterpret_cast<const i32*>(data)[i] : reinterpret_cast<const i64*>(data)[i];
  }
};

__device__ inline u64 offset_at(const void* offsets, u32 width, u64 i) {
  return width == 4 ? static_cast<const u32*>(offsets)[i] : static_cast<const u64*>(offsets)[i];
}

extern "C" __global__ void count_bits(const u32* mask, u64 words, u32* counts) {
  if (global_thread() < words) counts[global_thread()] = __popc(mask[global_thread()]);
}

// `before` has the number of set bits before each word of the mask.
extern "C" __global__ void list_set_bits(const u32* mask, u64 length, const void* before, u32 before_width, void* rows,
                                         u32 width) {
  const u64 i = global_thread();
  if (i >= length) return;
  const u32 word = mask[i / WARP], bit = 1u << i % WARP;
  if (!(word & bit)) return;
  const u64 at = offset_at(before, before_width, i / WARP) + __popc(word & (bit - 1));
  if (width == 4) {
    static_cast<u32*>(rows)[at] = i;
  } else {
    static_cast<u64*>(rows)[at] = i;
  }
}

// Without `bits`, every row that is not null counts as set.
extern "C" __global__ void take_bits(Rows rows, const u8* bits, u32* out) {
  const i64 row = global_thread() < rows.count ? rows.at(global_thread()) : -1;
  store_warp_bits(out, rows.count, row >= 0 && (!bits || bit_at(bits, row)));
}

// A value consists of `units` words of the type Unit, and each thread moves one word.
template <typename Unit>
__device__ inline void take_units(const Rows& rows, const void* values, u64 units, void* out) {
  const u64 at = global_thread(), i = units == 1 ? at : at / units;
  if (i >= rows.count) return;
  const i64 row = rows.at(i);
  static_cast<Unit*>(out)[at] = row < 0 ? Unit{} : static_cast<const Unit*>(values)[row * units + (at - i * units)];
}

struct __align__(16) Sixteen {
  u64 words[2];
};

extern "C" __global__ void take_values(Rows rows, const void* values, u32 unit, u64 units, void* out) {
  if (unit == 16) take_units<Sixteen>(rows, values, units, out);
  if (unit == 8) take_units<u64>(rows, values, units, out);
  if (unit == 4) take_units<u32>(rows, values, units, out);
  if (unit == 2) take_units<u16>(rows, values, units, out);
  if (unit == 1) take_units<u8>(rows, values, units, out);
}

// Finds where each row's items start, counted from `base`, and how many they are. Without offsets
// every row has `size` items, and those of a null row start at a negative position.
extern "C" __global__ void take_spans(Rows rows, const void* offsets, u32 width, u32 size, u64 base, u64* starts,
                                      u32* lengths) {
  const u64 i = global_thread();
  if (i >= rows.count) return;
  const i64 row = rows.at(i);
  const u64 start = !offsets ? u64(row) * size : row < 0 ? 0 : offset_at(offsets, width, row);
  starts[i] = base + start;
  lengths[i] = !offsets ? size : row < 0 ? 0 : offset_at(offsets, width, row + 1) - start;
}

// Calls write(to, from) for each item of each span. 2^lane_bits threads share a span.
template <typename Write>
__device__ inline void for_each_item(const u64* starts, u64 count, const void* offsets, u32 width, u32 lane_bits, Write write) {
  const u64 i = global_thread() >> lane_bits;
  if (i >= count) return;
  const u64 first = offset_at(offsets, width, i), length = offset_at(offsets, width, i + 1) - first, start = starts[i];
  for (u64 k = threadIdx.x & ((1 << lane_bits) - 1); k < length; k += 1 << lane_bits) write(first + k, start + k);
}

extern "C" __global__ void copy_spans(const u64* starts, u64 count, const void* offsets, u32 width, u32 lane_bits, u8* out) {
  for_each_item(starts, count, offsets, width, lane_bits, [&](u64 to, u64 from) { out[to] = *reinterpret_cast<const u8*>(from); });
}

extern "C" __global__ void list_spans(const u64* starts, u64 count, const void* offsets, u32 width, u32 lane_bits, u64* out) {
  for_each_item(starts, count, offsets, width, lane_bits, [&](u64 to, u64 from) { out[to] = from; });
}

__device__ inline void shift(const void* offsets, u32 width, u64 count, u64 by, void* out, u32 out_width) {
  const u64 i = global_thread();
  if (i >= count) return;
  const u64 shifted = offset_at(offsets, width, i) + by;
  if (out_width == 4) {
    static_cast<u32*>(out)[i] = shifted;
  } else {
    static_cast<u64*>(out)[i] = shifted;
  }
}

extern "C" __global__ void shift_offsets(const void* offsets, u32 width, u64 count, u64 by, void* out, u32 out_width) {
  shift(offsets, width, count, by, out, out_width);
}

// Subtracts the first offset from all of them. `ends` gets the original first and last.
extern "C" __global__ void restart_offsets(const void* offsets, u32 width, u64 count, void* out, u64* ends) {
  shift(offsets, width, count, -offset_at(offsets, width, 0), out, width);
  if (global_thread() < 2) ends[global_thread()] = offset_at(offsets, width, global_thread() * (count - 1));
}
