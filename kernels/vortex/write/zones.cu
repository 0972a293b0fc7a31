// The statistics of each zone of each column, a block for each.
//
// A value's key is some words that order as the value does, the most significant first. The least and
// the greatest key are found a word at a time, among the rows that have matched them so far.
#include "vortex/write/arrays.cuh"

static_assert(ZONE == BLOCK * 32);  // a thread has a bit for each of its rows

// A text's key is its first bytes and then its size, which only has to tell whether there are more.
constexpr u32 TEXT_WORDS = BOUND_BYTES / 8;

__device__ inline u64 swap_bytes(u64 word) {
  return u64(__byte_perm(word, 0, 0x0123)) << 32 | __byte_perm(word >> 32, 0, 0x0123);
}

__device__ inline u64 key_word(const Array& array, u32 i, u32 word) {
  if (array.holds == TEXT) {
    const Bytes text = array.text(i);
    if (word == TEXT_WORDS) return least<u64>(text.size, BOUND_BYTES + 1);
    return 8 * word < text.size ? swap_bytes(array.word_at(text.data + 8 * word, text.size - 8 * word)) : 0;
  }
  if (array.width > 8) return array.wide_word(i, array.width / 8 - 1 - word) ^ (word ? 0 : SIGN);
  const u64 value = array.get(i).value;
  if (array.holds != FLOAT) return value ^ (array.is_signed() ? SIGN : 0);
  const u64 bits = value << (64 - 8 * array.width);
  return bits & SIGN ? ~bits : bits | SIGN;
}

__device__ inline bool is_nan(const Array& array, u32 i) {
  const u64 infinity = array.width == 2 ? 0x7C00 : array.width == 4 ? 0x7F800000 : 0x7FFull << 52;
  return (array.get(i).value & low_bits(8 * array.width - 1)) > infinity;
}

// `a` rows of the first zone came before the array, and a key has `b` words. For each zone `out` gets
// its nulls, its NaNs, its bytes of text, its least key and its greatest. It is all zeros at first, and the
// least key is inverted, so that a zone without values gives way to any other.
extern "C" __global__ void __launch_bounds__(BLOCK) measure_zones(const Array* jobs, u32 job_count) {
  constexpr u32 COUNTS = 3, MOST_WORDS = TEXT_WORDS + 1;
  __shared__ u64 zone[COUNTS + 2 * MOST_WORDS], longest;
  const Tile tile = own_tile<ZONE>(jobs, job_count);
  const Array& array = tile.array;
  const u32 words = array.b, lane = threadIdx.x % WARP;
  const u32 first = (tile.number ? tile.begin - array.a : 0) + threadIdx.x;
  const u32 end = least<u64>(array.count, u64(tile.begin) + ZONE - array.a);
  if (threadIdx.x < COUNTS + 2 * words) zone[threadIdx.x] = 0;
  if (threadIdx.x == 0) longest = 0;
  __syncthreads();
  u32 lowest = 0;  // this thread's rows that may yet be the least
  u64 nulls_and_nans = 0, bytes = 0, size = 0;
  for (u32 i = first, bit = 1; i < end; i += BLOCK, bit *= 2) {
    if (!array.has(i)) nulls_and_nans += 1;
    else if (array.holds == FLOAT && is_nan(array, i)) nulls_and_nans += 1ull << 32;
    else lowest |= bit;
    if (array.holds == TEXT) bytes += array.text(i).size, size = greatest(size, array.text(i).size);
  }
  nulls_and_nans = warp_sum(nulls_and_nans);
  if (array.holds == TEXT) bytes = warp_sum(bytes), size = warp_max(size);
  if (lane == 0) {
    atomicAdd(&zone[0], u64(u32(nulls_and_nans))), atomicAdd(&zone[1], nulls_and_nans >> 32);
    atomicAdd(&zone[2], bytes), atomicMax(&longest, size);
  }
  __syncthreads();
  u32 highest = lowest;
  for (u32 word = 0; word < words; ++word) {
    if (array.holds == TEXT && word < TEXT_WORDS && 8 * word >= longest) {  // then it is 0 in every key
      if (threadIdx.x == 0 && zone[0] < end - first) zone[COUNTS + word] = ~0ull;
      continue;
    }
    u64 low = 0, high = 0;
    u32 at_low = 0, at_high = 0;
    for (u32 rows = lowest | highest; rows; rows &= rows - 1) {
      const u32 k = __ffs(rows) - 1, bit = 1u << k;
      const u64 key = key_word(array, first + k * BLOCK, word);
      if (lowest & bit && ~key >= low) at_low = (~key > low ? 0 : at_low) | bit, low = ~key;
      if (highest & bit && key >= high) at_high = (key > high ? 0 : at_high) | bit, high = key;
    }
    const u64 warp_low = warp_max(low), warp_high = warp_max(high);
    if (lane == 0) atomicMax(&zone[COUNTS + word], warp_low), atomicMax(&zone[COUNTS + words + word], warp_high);
    __syncthreads();
    lowest = low == zone[COUNTS + word] ? at_low : 0;
    highest = high == zone[COUNTS + words + word] ? at_high : 0;
  }
  const u32 size_of_zone = COUNTS + 2 * words;
  if (threadIdx.x < size_of_zone) store(array.out, u64(tile.number) * size_of_zone + threadIdx.x, 8, zone[threadIdx.x]);
}
