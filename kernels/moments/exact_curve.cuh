// A cell's eta for `march`, however large its terms. A peak may be far narrower than the gap between two
// float64 values of z, so the cubic is carried along in long fixed-point numbers.
#pragma once
#include "moments/march.cuh"

// The sum of digits[i] 2^(DIGIT_BITS (i - FRACTION_DIGITS)). Digits are signed and as small as can be.
struct LongNumber {
  i32 digits[DIGITS];

  __device__ void set(double value) {
#pragma unroll 1
    for (int i = 0; i < DIGITS; ++i) digits[i] = 0;
    add(value);
  }

  __device__ void add(double value) {
    const i32 one = 1;
    add_product(&one, 1, FRACTION_DIGITS, value);
  }

  __device__ void add(const LongNumber& other, double factor) { add_product(other.digits, DIGITS, 0, factor); }

  // `source[j]` has the place of our digit `offset + j`.
  __device__ __noinline__ void add_product(const i32* source, int count, int offset, double factor) {
    while (factor != 0) {
      const int place = (ilogb(factor) + 40 * DIGIT_BITS) / DIGIT_BITS - 40;
      const double digit = trunc(ldexp(factor, -place * DIGIT_BITS));
      factor -= ldexp(digit, place * DIGIT_BITS);
      i64 carry = 0;
#pragma unroll 1
      for (int i = max(offset + place, 0); i < DIGITS; ++i) {
        const int j = i - offset - place;
        const i64 sum = digits[i] + carry + (j < count ? i64(i32(digit)) * source[j] : 0);
        carry = (sum + (1 << (DIGIT_BITS - 1))) >> DIGIT_BITS;
        digits[i] = sum - carry * (1 << DIGIT_BITS);
      }
    }
  }

  // The number over 2^64, which cannot overflow.
  __device__ __noinline__ double reduced() const {
    double sum = 0, place = ldexp(1.0, -64 - FRACTION_DIGITS * DIGIT_BITS);
#pragma unroll 1
    for (int i = 0; i < DIGITS; ++i, place *= 1 << DIGIT_BITS) sum = fma(double(digits[i]), place, sum);
    return sum;
  }
};

// Legs must lead away from 0, so that `z` keeps its relative accuracy.
struct ExactCurve {
  static constexpr double MAGNIFIED = 0x1p1000;  // lengths are as fine as 2^-1074
  const Cubic eta;
  LongNumber* terms;  // of eta about z, then the length that is left
  Cubic reduced;
  Precise z;
  double left_over;

  __device__ void begin(double start, double end) {
    const double values[] = {eta.c0, eta.c1, eta.c2, eta.c3, end * MAGNIFIED};
    for (int j = 0; j < 5; ++j) terms[j].set(values[j]);
    z = {0, 0};
    move(start);
  }

  __device__ Panel ahead(double stride) const {
    const double step = copysign(lesser(stride, fabs(left_over)), left_over);
    // Where eta is vast, all that matters is where it stops being so, and scaling does not change that.
    const double by = fabs(reduced.c0) < 0x1p200 ? 0x1p64 : 1;
    const Cubic e = reduced.stretched(step);
    return Panel(z, step, {e.c0 * by, e.c1 * by, e.c2 * by, e.c3 * by}, 0);
  }

  __device__ bool advance(const Panel& panel) {
    if (panel.step == left_over) return false;
    move(panel.step);
    return true;
  }

  __device__ void move(double step) {
    for (int lowest = 0; lowest < 3; ++lowest) {
      for (int j = 2; j >= lowest; --j) terms[j].add(terms[j + 1], step);
    }
    terms[4].add(-step * MAGNIFIED);
    reduced = {terms[0].reduced(), terms[1].reduced(), terms[2].reduced(), terms[3].reduced()};
    left_over = terms[4].reduced() * (0x1p64 / MAGNIFIED);
    const Precise sum = exact_sum(z.high, step);
    z = exact_sum(sum.high, sum.low + z.low);
  }
};
