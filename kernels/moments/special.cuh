// The exponential and the normal tail, without the range checks of the library's versions.
#pragma once
#include "runtime/types.cuh"

__device__ inline double lesser(double a, double b) { return a < b ? a : b; }
__device__ inline double greater(double a, double b) { return a > b ? a : b; }

// 2^(x + shift), for x + shift within [-1021, 1023].
__device__ inline double two_to(double x, int shift = 0) {
  constexpr double ROUNDER = 0x1.8p52;
  const double rounded = x + ROUNDER, fraction = x - (rounded - ROUNDER);
  double power = EXP2_TERMS[0];
#pragma unroll
  for (u32 j = 1; j < sizeof EXP2_TERMS / 8; ++j) power = fma(power, fraction, EXP2_TERMS[j]);
  const u32 exponent = u32(__double2loint(rounded) + shift) << 20;
  return __hiloint2double(__double2hiint(power) + exponent, __double2loint(power));
}

// 2^(x + SCALE_BITS) for any x <= 0. What would underflow stays far below anything that counts.
__device__ inline double scaled_two_to(double x) { return two_to(greater(x, -1000 - SCALE_BITS), SCALE_BITS); }

// exp(x^2 / 2) Phi(-x), for x >= 0.
__device__ inline double scaled_tail(double x) {
  const double inverse = 1 / (x + TAIL_PIVOT), t = fma(-2 * TAIL_PIVOT, inverse, 1.0);
  double sum = TAIL_TERMS[0];
#pragma unroll
  for (u32 j = 1; j < sizeof TAIL_TERMS / 8; ++j) sum = fma(sum, t, TAIL_TERMS[j]);
  return sum * inverse;
}

// log(x) to within 0.006, for x >= 0. It is -709 for anything that has underflowed.
__device__ inline float rough_log(double x) {
  const int high = __double2hiint(x);
  const float fraction = __int_as_float((high & 0xFFFFF) << 3 | 0x3F800000) - 1;
  return fmaf(float((high >> 20) - 1023), 0.6931472f, fraction * fmaf(fraction, -0.2402f, 0.9333472f));
}
