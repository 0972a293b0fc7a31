// Grouping without a hash table, for integer keys whose ranges are small.
//
// A row's keys are the digits of one number, its code. A bitmap has a bit for each possible code,
// and a group's number is how many bits are set before its own. That takes 2 bits for each code,
// so it stays in the L2 cache where a hash table would not.
#include "compute/view.cuh"

constexpr u32 NONE = 0xFFFFFFFF;

// Maps a value to an unsigned number that sorts in the same order.
__device__ inline u64 ordinal(const View& key, u64 i) { return key.word(i) ^ (key.kind == 'i' ? 1ull << 63 : 0); }

// Finds, for each key, the greatest complement of an ordinal and the greatest ordinal. Both must
// start as 0.
extern "C" __global__ void find_ranges(const View* keys, u64 rows, u64* ranges) {
  const View key = keys[blockIdx.y];
  u64 found[2] = {};
#pragma unroll 4
  for (u64 i = global_thread(); i < rows; i += u64(gridDim.x) * blockDim.x) {
    const u64 x = ordinal(key, i);
    if (!key.is_valid(i)) continue;
    found[0] = greatest(found[0], ~x);
    found[1] = greatest(found[1], x);
  }
#pragma unroll
  for (int end = 0; end < 2; ++end) {
    u64 x = found[end];
    for (u32 distance = 1; distance < WARP; distance *= 2) x = greatest(x, __shfl_xor_sync(WHOLE_WARP, x, distance));
    if (threadIdx.x % WARP == 0) atomicMax(ranges + 2 * blockIdx.y + end, x);
  }
}

// One key's part in a code. Its `values` ordinals start at `first`, and a null comes after them.
struct Digit {
  u64 first, values, stride;
};

struct Codes {
  const View* keys;
  const Digit* digits;
  u64 count;

  // Gives NONE for a key outside the ranges and, unless `takes_nulls`, for one with a null.
  __device__ u32 at(u64 i, bool takes_nulls) const {
    u32 code = 0;
    for (u32 k = 0; k < count; ++k) {
      const Digit digit = digits[k];
      const bool is_valid = keys[k].is_valid(i);
      const u64 place = is_valid ? ordinal(keys[k], i) - digit.first : digit.values;
      if (is_valid ? place >= digit.values : !takes_nulls) return NONE;
      code += u32(place) * u32(digit.stride);
    }
    return code;
  }
};

// The row that sets a code's bit leads its group.
extern "C" __global__ void mark_codes(Codes codes, u64 rows, u32* present, u32* is_leader) {
  bool leads = false;
  if (global_thread() < rows) {
    const u32 code = codes.at(global_thread(), true), bit = 1u << code % WARP;
    u32* word = present + code / WARP;
    // The first read may be from a stale line of the L1 cache. The second keeps that from costing an atomic.
    leads = !(*word & bit) && !(*static_cast<volatile u32*>(word) & bit) && !(atomicOr(word, bit) & bit);
  }
  store_warp_bits(is_leader, rows, leads);
}

__device__ inline u32 group_of(u32 code, const u32* present, const u32* before) {
  if (code == NONE) return NONE;
  const u32 word = present[code / WARP], earlier = before[code / WARP], bit = 1u << code % WARP;
  return word & bit ? earlier + __popc(word & (bit - 1)) : NONE;
}

extern "C" __global__ void number_codes(Codes codes, u64 rows, const u32* present, const u32* before, const u32* is_leader,
                                        u32* groups, u32* leaders) {
  const u64 i = global_thread();
  if (i >= rows) return;
  const u32 group = group_of(codes.at(i, true), present, before);
  groups[i] = group;
  if (is_leader[i / WARP] >> i % WARP & 1) leaders[group] = i;
}

extern "C" __global__ void probe_codes(Codes codes, u64 rows, const u32* present, const u32* before, u32* found) {
  if (global_thread() < rows) found[global_thread()] = group_of(codes.at(global_thread(), false), present, before);
}
