// A float as the shortest text that reads back as it, by Giulietti's Schubfach method.
#pragma once
#include "compute/expressions/operations/number_text.cuh"
#include "compute/expressions/operations/powers_of_ten.cuh"

// The number `digits` * 10^`exponent`.
struct ShortDecimal {
  u64 digits;
  int exponent;
};

// The numbers that round to x form an interval. With 10^k no wider than that, and 10^(k+1) wider, it holds
// at least one multiple of the first and at most one of the second.
__device__ inline ShortDecimal shortest_decimal(Binary x, bool is_lopsided, PowersOfTen powers) {
  const int k = (x.exponent * 1262611 - (is_lopsided ? 524031 : 0)) >> 22;  // floor(log10(its width))
  const int shift = x.exponent + powers.binary_exponent(-k) + 1;
  // From quarters of x's last bit to quarters of 10^k. An inexact result is made odd.
  const auto scaled = [&](u64 quarters) {
    const u128 product = powers.times(quarters << shift, -k);
    return u64(product >> 64) | (u64(product) > 1);
  };
  const u64 is_open = x.significand & 1, middle = scaled(4 * x.significand);
  const u64 low = scaled(4 * x.significand - 2 + is_lopsided) + is_open, high = scaled(4 * x.significand + 2) - is_open;

  const u64 units = middle / 4, tens = units / 10;
  if (tens && low <= 40 * tens) return {tens, k + 1};
  if (tens && 40 * (tens + 1) <= high) return {tens + 1, k + 1};
  const bool fits_below = low <= 4 * units, fits_above = 4 * (units + 1) <= high;
  const bool is_nearer_above = middle % 4 + units % 2 > 2;
  return {units + (fits_below == fits_above ? is_nearer_above : fits_above), k};
}

__device__ __noinline__ Text float_as_text(u64 bits, FloatFormat format, PowersOfTen powers, Scratch scratch, bool& bad) {
  const u64 size = bits & ~format.sign();
  const bool is_nan = size > format.infinity(), is_negative = bits != size && !is_nan;
  const bool is_finite = size < format.infinity();
  ShortDecimal x{0, 0};
  if (size && is_finite) {
    // Below a power of two, floats lie twice as close together.
    const bool is_lopsided = size % format.leading_one() == 0 && size > format.leading_one();
    x = shortest_decimal(format.split(size), is_lopsided, powers);
    for (; x.digits % 10 == 0; x.digits /= 10) ++x.exponent;
  }

  const int count = digit_count(x.digits), leading = x.exponent + count - 1;
  const bool is_plain = -4 <= leading && leading < 16;
  const int whole = is_plain ? greatest(leading + 1, 1) : 1, fraction = is_plain ? greatest(-x.exponent, 1) : count - 1;
  const int exponent_digits = is_plain ? 0 : magnitude(leading) < 100 ? 2 : 3;
  const u32 length = is_negative + whole + (fraction > 0) + fraction + (is_plain ? 0 : 2 + exponent_digits);
  u8* const out = scratch.take(length, bad);
  if (bad) return {};

  u8* at = out + length;
  if (is_negative) *out = '-';
  if (!is_finite) {  // these words are as long as "0.0"
    for (int k = 0; k < 3; ++k) at[k - 3] = is_nan ? "nan"[k] : "inf"[k];
    return {out, length};
  }
  if (is_plain) {
    for (int zeros = x.exponent + fraction; zeros > 0; --zeros) x.digits *= 10;
  } else {
    for (int k = 0, rest = magnitude(leading); k < exponent_digits; ++k, rest /= 10) *--at = '0' + rest % 10;
    *--at = leading < 0 ? '-' : '+';
    *--at = 'e';
  }
  for (int place = 1; place <= whole + fraction; ++place, x.digits /= 10) {
    *--at = '0' + x.digits % 10;
    if (place == fraction) *--at = '.';
  }
  return {out, length};
}

__device__ inline Text float_as_text(double x, Text powers, Scratch scratch, bool& bad) {
  return float_as_text(u64(__double_as_longlong(x)), {52, 11}, {powers}, scratch, bad);
}

__device__ inline Text float_as_text(float x, Text powers, Scratch scratch, bool& bad) {
  return float_as_text(u64(__float_as_uint(x)), {23, 8}, {powers}, scratch, bad);
}
