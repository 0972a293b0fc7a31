// Integers and decimals as text. `number_text.py` says what they look like.
#pragma once
#include "compute/expressions/operations/operations.cuh"

__device__ inline int digit_count(u64 x) {
  int count = 1;
  for (; x >= 10; x /= 10) ++count;
  return count;
}

// Prints a count of units of 10^-scale, padded with zeros to at least `fewest` digits.
__device__ __noinline__ Text count_as_text(i128 count, int scale, int fewest, Scratch scratch, bool& bad) {
  constexpr u64 NINETEEN_DIGITS = 10000000000000000000ull;
  const u128 size = count < 0 ? -u128(count) : u128(count);
  // Dividing 128 bits is slow, so it is done at most once.
  const u64 high = size < NINETEEN_DIGITS ? 0 : u64(size / NINETEEN_DIGITS);
  u64 rest = u64(size) - high * NINETEEN_DIGITS;
  const int digits = greatest(high ? 19 + digit_count(high) : digit_count(rest), fewest);
  const u32 length = digits + (scale > 0) + (count < 0);
  u8* const out = scratch.take(length, bad);
  if (bad) return {};
  u8* at = out + length;
  for (int place = 1; place <= digits; ++place) {
    *--at = '0' + rest % 10;
    rest = place == 19 ? high : rest / 10;
    if (place == scale) *--at = '.';
  }
  if (count < 0) *out = '-';
  return {out, length};
}
