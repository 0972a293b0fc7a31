// ALP stores a float as an integer and two powers of ten. ALP-RD cuts its bits in two, and codes the
// left part with a dictionary of up to eight entries. Both patch the values that do not fit.
#pragma once
#include "vortex/write/found.cuh"

__device__ const double UP[] = {1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10,
                                1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18};
__device__ const double DOWN[] = {1e-0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10,
                                  1e-11, 1e-12, 1e-13, 1e-14, 1e-15, 1e-16, 1e-17, 1e-18};
__device__ const float UP32[] = {1e0f, 1e1f, 1e2f, 1e3f, 1e4f, 1e5f, 1e6f, 1e7f, 1e8f, 1e9f, 1e10f};
__device__ const float DOWN32[] = {1e-0f, 1e-1f, 1e-2f, 1e-3f, 1e-4f, 1e-5f, 1e-6f, 1e-7f, 1e-8f, 1e-9f, 1e-10f};

constexpr u32 MOST_LEFT_BITS = 16, MOST_ENTRIES = 8, PATCH_INDEX_BITS = 32;

struct Digits {
  i64 value;
  bool is_exact;
};

// vortex-data compares a column with a constant by their digits, and rounds by adding and subtracting
// `magic`. That is `rint` only for small numbers, so a large one counts only if it has the same result.
template <typename Float>
__device__ inline bool rounds_alike(Float scaled, Float rounded, Float magic) {
  return fabs(scaled) < magic / 3 || (scaled == rounded && rounded + magic - magic == rounded);
}

// A float's digits, and whether they decode to it. The test does what a reader does: two products,
// each rounded in the float's own precision.
__device__ inline Digits alp_digits(u64 bits, u32 width, u32 e, u32 f) {
  if (width == 4) {
    const float scaled = __uint_as_float(bits) * UP32[e] * DOWN32[f], rounded = rintf(scaled);
    if (!(fabsf(rounded) < 0x1p31f && rounds_alike(scaled, rounded, 0x3p22f))) return {0, false};
    return {i32(rounded), __float_as_uint(float(i32(rounded)) * UP32[f] * DOWN32[e]) == bits};
  }
  const double scaled = __longlong_as_double(bits) * UP[e] * DOWN[f], rounded = rint(scaled);
  if (!(fabs(rounded) < 0x1p62 && rounds_alike(scaled, rounded, 0x3p51))) return {0, false};
  return {i64(rounded), u64(__double_as_longlong(double(i64(rounded)) * UP[f] * DOWN[e])) == bits};
}

// The first entry that is `left`, or MOST_ENTRIES. Each word has four entries, the first lowest.
__device__ inline u32 left_code(u64 left, u64 first_four, u64 last_four) {
  u32 code = MOST_ENTRIES;
#pragma unroll
  for (u32 k = MOST_ENTRIES; k-- > 0;) {
    if (u16((k < 4 ? first_four : last_four) >> 16 * (k % 4)) == left) code = k;
  }
  return code;
}

// The arguments of ALP are e, f and the digits that stand in for a patch. Those of ALP_RD are the right
// part's width, with the codes' above its low byte; and the dictionary, padded with its first entry.
__device__ inline bool needs_patch(u64 bits, u32 width, u64 operation, u64 a, u64 b, u64 c) {
  if (operation == ALP) return !alp_digits(bits, width, a, b).is_exact;
  return left_code(bits >> u8(a), b, c) == MOST_ENTRIES;
}

// Tries every pair of exponents and every cut on a sample of BLOCK rows. The whole block must call.
__device__ inline void choose_for_floats(const Array& array) {
  __shared__ u64 sample[BLOCK], best;
  __shared__ u32 count, commonest[MOST_LEFT_BITS][MOST_ENTRIES];
  const u32 thread = threadIdx.x, width = array.width, bits = 8 * width;
  if (thread == 0) count = 0, best = ~0ull;
  if (thread < MOST_LEFT_BITS * MOST_ENTRIES) commonest[thread / MOST_ENTRIES][thread % MOST_ENTRIES] = 0;
  __syncthreads();
  // The sample's order varies from run to run, so nothing below may depend on it.
  const Item item = thread < array.count ? array.get(sampled_row(thread, BLOCK, array.count)) : Item{};
  if (item.valid) sample[atomicAdd(&count, 1u)] = item.value;
  __syncthreads();
  if (count == 0) return;

  // For each cut, the left parts by how common they are: their count, and below it their bits.
  u32 keys[MOST_LEFT_BITS] = {};
  const u32 top = item.value >> (bits - MOST_LEFT_BITS);
  for (u32 k = 0; item.valid && k < count; ++k) {
    const u32 difference = top ^ u32(sample[k] >> (bits - MOST_LEFT_BITS));
#pragma unroll
    for (u32 cut = 0; cut < MOST_LEFT_BITS; ++cut) keys[cut] += difference >> cut ? 0 : 1 << 16;
  }
  for (u32 rank = 0; rank < MOST_ENTRIES; ++rank) {
#pragma unroll
    for (u32 cut = 0; cut < MOST_LEFT_BITS; ++cut) {
      const u32 key = keys[cut] | top >> cut;
      if (item.valid && (rank == 0 || key < commonest[cut][rank - 1])) atomicMax(&commonest[cut][rank], key);
    }
    __syncthreads();
  }

  // Each thread prices one choice, in bits for the sample.
  constexpr u32 CUTS = 4 * MOST_LEFT_BITS;
  static_assert(BLOCK >= CUTS + 19 * 20 / 2);
  u64 cost = ~0ull, a = 0, b = 0, c = 0;
  if (thread < CUTS) {
    const u32 cut = thread / 4, code_bits = thread % 4, right_bits = bits - MOST_LEFT_BITS + cut;
    u32 patches = count;
    for (u32 k = 0; k < MOST_ENTRIES; ++k) {
      const bool is_entry = k < 1u << code_bits && commonest[cut][k];
      if (is_entry) patches -= commonest[cut][k] >> 16;
      (k < 4 ? b : c) |= u64(u16(commonest[cut][is_entry ? k : 0])) << 16 * (k % 4);
    }
    cost = count * (right_bits + code_bits) + patches * (PATCH_INDEX_BITS + MOST_LEFT_BITS);
    a = right_bits | code_bits << 8;
  } else {
    for (b = thread - CUTS; b > a;) b -= ++a;
    i64 low = ~SIGN, high = -low;
    u32 patches = 0;
    for (u32 k = 0; a <= (width == 4 ? 10 : 18) && k < count; ++k) {
      const Digits digits = alp_digits(sample[k], width, a, b);
      if (digits.is_exact) low = least(low, digits.value), high = greatest(high, digits.value);
      else ++patches;
    }
    if (low <= high) cost = count * bit_length(high - low) + patches * (PATCH_INDEX_BITS + bits);
    c = low;
  }
  const u64 key = cost == ~0ull ? cost : cost * BLOCK + thread;
  const u64 warp_best = ~warp_max(~key);
  if (thread % WARP == 0) atomicMin(&best, warp_best);
  __syncthreads();
  if (key != best || cost >= count * bits) return;
  Found& found = *array.found;
  found.operation = thread < CUTS ? ALP_RD : ALP;
  found.a = a, found.b = b, found.c = c;
}
