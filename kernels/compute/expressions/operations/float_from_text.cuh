// The float that is nearest to a written number.
//
// Its first 19 digits and a table of powers give bounds on it, which nearly always round alike. If they do
// not, all its digits are compared with those of the point halfway between the two floats.
#pragma once
#include "compute/expressions/operations/numeral.cuh"
#include "compute/expressions/operations/powers_of_ten.cuh"

// Returns the bits of the float nearest to a number just beside digits * 10^k: below it if `side`
// is -1, and above if 1.
__device__ inline u64 nearest_float(u64 digits, int k, int side, FloatFormat format, PowersOfTen powers) {
  const int zeros = __clzll(digits), unit = powers.binary_exponent(k) - 63 - zeros;
  const u128 bound = powers.times(digits << zeros, k) + side;
  const int length = 128 - __clzll(u64(bound >> 64));
  const int last_bit = greatest(unit + length - 1 - format.fraction_bits, format.least_exponent());
  if (last_bit - unit > 128) return 0;
  const u64 significand = (u64(bound >> (last_bit - unit - 1)) + 1) / 2;
  return least((u64(last_bit - format.least_exponent()) << format.fraction_bits) + significand, format.infinity());
}

// Returns -1, 0 or 1 as x is below, at or above the point halfway from `below` to the next float.
__device__ __noinline__ int side_of_halfway(Numeral x, Binary below) {
  constexpr u32 LIMB = 1000000000;
  u32 limbs[86];  // 2^54 * 5^1075 has 768 digits
  int used = 0;
  for (u64 rest = 2 * below.significand + 1; rest; rest /= LIMB) limbs[used++] = rest % LIMB;
  // 2^-n has the digits of 5^n.
  const int exponent = below.exponent - 1;
  for (int left = magnitude(exponent); left > 0;) {
    u64 factor = 1, carry = 0;
    for (; left > 0 && factor < LIMB / 5; --left) factor *= exponent < 0 ? 5 : 2;
    for (int k = 0; k < used; ++k, carry /= LIMB) {
      carry += limbs[k] * factor;
      limbs[k] = carry % LIMB;
    }
    if (carry) limbs[used++] = carry;
  }

  u32 place = LIMB / 10;
  int point = 9 * used + least(exponent, 0);
  for (; place > limbs[used - 1]; place /= 10) --point;
  if (x.point != point) return x.point < point ? -1 : 1;
  for (; used--; place = LIMB / 10) {
    for (; place; place /= 10) {
      const u32 ours = x.next(), theirs = limbs[used] / place % 10;
      if (ours != theirs) return ours < theirs ? -1 : 1;
    }
  }
  return !x.is_spent();
}

__device__ inline u64 float_size(Numeral x, FloatFormat format, PowersOfTen powers) {
  if (x.is_spent() || x.point < -323) return 0;
  if (x.point > 309) return format.infinity();
  Numeral rest = x;
  u64 digits = 0;
  int k = x.point;
  for (; !rest.is_spent() && k > x.point - 19; --k) digits = 10 * digits + rest.next();
  const u64 low = nearest_float(digits, k, -1, format, powers);
  if (low == nearest_float(digits + !rest.is_spent(), k, 1, format, powers)) return low;
  const int side = side_of_halfway(x, format.split(low));
  return low + (side ? side > 0 : low & 1);
}

__device__ __noinline__ u64 float_bits_from_text(Text text, FloatFormat format, PowersOfTen powers, bool& bad) {
  NumeralReader reader{text.data, text.data + text.length};
  reader.skip_blanks();
  reader.skip('+');
  u64 bits = reader.skip('-') ? format.sign() : 0;
  if (reader.skip_word("inf")) {
    reader.skip_word("inity");
    bits |= format.infinity();
  } else if (reader.skip_word("nan")) {
    bits |= format.infinity() | format.leading_one() / 2;
    if (reader.skip('(')) {
      const auto is_in_name = [](u8 c) { return c == '_' || u32(c - '0') < 10 || u32((c | 32) - 'a') < 26; };
      while (reader.at < reader.end && is_in_name(*reader.at)) ++reader.at;
      bad |= !reader.skip(')');
    }
  } else {
    const Numeral x = read_numeral(reader);
    bad |= !x.has_digits;
    bits |= float_size(x, format, powers);
  }
  reader.skip_blanks();
  bad |= reader.at != reader.end;
  return bits;
}

__device__ inline double double_from_text(Text text, Text powers, bool& bad) {
  return __longlong_as_double(float_bits_from_text(text, {52, 11}, {powers}, bad));
}

__device__ inline float float_from_text(Text text, Text powers, bool& bad) {
  return __uint_as_float(u32(float_bits_from_text(text, {23, 8}, {powers}, bad)));
}
