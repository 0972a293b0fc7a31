// The parts of a written number, and the value of text as an integer, a decimal or a boolean.
#pragma once
#include "compute/expressions/operations/operations.cuh"

__device__ inline bool is_blank(u8 c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

// Returns a digit's value, or 16 for a character that is no digit in any base here.
__device__ inline u32 digit_value(u8 c) {
  const u32 digit = c - '0', letter = (c | 32) - 'a';
  return digit < 10 ? digit : letter < 6 ? letter + 10 : 16;
}

// Reads text from left to right. Each method moves past what it finds.
struct NumeralReader {
  const u8 *at, *end;

  __device__ bool skip(u8 c) {
    const bool is_next = at < end && *at == c;
    at += is_next;
    return is_next;
  }

  __device__ bool skip_letter(u8 lower) { return skip(lower) || skip(lower - 32); }

  // It moves only past the whole word, which may be in any case.
  __device__ bool skip_word(const char* word) {
    NumeralReader ahead = *this;
    for (; *word; ++word) {
      if (!ahead.skip_letter(*word)) return false;
    }
    at = ahead.at;
    return true;
  }

  __device__ void skip_blanks() {
    while (at < end && is_blank(*at)) ++at;
  }

  // Skips a sign, and returns whether it is a minus.
  __device__ bool sign() { return !skip('+') && skip('-'); }

  // Gives `use` each digit of a run, in which one underscore may stand between two. Returns how many there are.
  template <typename Use>
  __device__ i64 digits(u32 base, Use use) {
    i64 count = 0;
    for (; at < end && digit_value(*at) < base; ++count) {
      use(digit_value(*at++));
      at += end - at > 1 && *at == '_' && digit_value(at[1]) < base;
    }
    return count;
  }
};

// The number 0.ddd... * 10^`point`, whose digits lie between `at` and `end`. The first is not 0.
struct Numeral {
  const u8 *at, *end;
  i64 point;
  bool has_digits, has_exponent;

  __device__ bool is_spent() const { return at == end; }

  // After the last digit come zeros.
  __device__ u32 next() {
    if (is_spent()) return 0;
    const u32 digit = *at++ - '0';
    while (at < end && (*at == '_' || *at == '.')) ++at;
    return digit;
  }
};

// Reads digits, perhaps with a point and an exponent. Trailing zeros are left off.
__device__ inline Numeral read_numeral(NumeralReader& reader) {
  Numeral x{};
  i64 leading_zeros = 0;
  const auto note = [&](u32 digit) {
    if (digit && !x.at) x.at = reader.at - 1;
    if (digit) x.end = reader.at;
    leading_zeros += !x.at;
  };
  const i64 whole = reader.digits(10, note), fraction = reader.skip('.') ? reader.digits(10, note) : 0;
  x.point = whole - leading_zeros;
  x.has_digits = whole + fraction > 0;
  x.has_exponent = reader.skip_letter('e');
  if (x.has_exponent) {
    const bool is_negative = reader.sign();
    i64 exponent = 0;  // it is capped far above any text's length
    x.has_digits &= reader.digits(10, [&](u32 digit) { exponent = least(10 * exponent + digit, 1ll << 40); }) > 0;
    x.point += is_negative ? -exponent : exponent;
  }
  if (x.is_spent()) x.point = 0;
  return x;
}

// Reads a number such as " -01.50" as a count of units of 10^-scale. A half rounds away from zero.
__device__ __noinline__ i128 count_from_text(Text text, int scale, bool takes_bases, bool& bad) {
  NumeralReader reader{text.data, text.data + text.length};
  reader.skip_blanks();
  u128 count = 0;
  if (NumeralReader based = reader; takes_bases && based.skip('0')) {
    if (const u32 base = based.skip_letter('x') ? 16 : based.skip_letter('b') ? 2 : 0) {
      const i64 digits = based.digits(base, [&](u32 digit) { count = count >> 64 ? count : count * base + digit; });
      bad |= !digits || based.at != based.end;
      return count;
    }
  }
  const bool is_negative = reader.sign();
  Numeral x = read_numeral(reader);
  if (x.has_exponent) reader.skip('.');
  reader.skip_blanks();
  const i64 digits = x.point + scale;
  bad |= !x.has_digits || reader.at != reader.end || digits > 38;
  if (bad || digits < 0) return 0;
  for (int k = 0; k < digits; ++k) count = 10 * count + x.next();
  count += x.next() >= 5;
  return is_negative ? -i128(count) : i128(count);
}

__device__ __noinline__ bool truth_from_text(Text text, bool& bad) {
  NumeralReader r{text.data, text.data + text.length};
  const bool is_true = r.skip_word("true") || r.skip_word("yes") || r.skip_letter('t') || r.skip_letter('y') || r.skip('1');
  const bool is_read = is_true || r.skip_word("false") || r.skip_word("no") || r.skip_letter('f') || r.skip_letter('n') || r.skip('0');
  bad |= !is_read || r.at != r.end;
  return is_true;
}
