// What printing and reading floats share: their formats, and the table of `powers_of_ten.py`.
#pragma once
#include "compute/view.cuh"

struct PowersOfTen {
  static constexpr int LEAST = -343;
  Text table;  // it lies at a multiple of 8 bytes

  // Returns floor(log2(10^k)).
  __device__ static int binary_exponent(int k) { return k * 1741647 >> 19; }

  // Returns the leading 128 bits of x times 10^k's leading 128, which are rounded up.
  __device__ u128 times(u64 x, int k) const {
    const u64* const words = reinterpret_cast<const u64*>(table.data) + 2 * (k - LEAST);
    return u128(x) * words[1] + (u128(x) * words[0] >> 64);
  }
};

// A finite float's size is `significand` * 2^`exponent`.
struct Binary {
  u64 significand;
  int exponent;
};

struct FloatFormat {
  int fraction_bits, exponent_bits;

  __device__ u64 sign() const { return 1ull << (fraction_bits + exponent_bits); }
  __device__ u64 leading_one() const { return 1ull << fraction_bits; }
  __device__ u64 infinity() const { return sign() - leading_one(); }
  __device__ int least_exponent() const { return 2 - (1 << (exponent_bits - 1)) - fraction_bits; }

  // The sign's bit must be clear.
  __device__ Binary split(u64 bits) const {
    const int steps = greatest(int(bits >> fraction_bits) - 1, 0);
    return {bits - (u64(steps) << fraction_bits), least_exponent() + steps};
  }
};
