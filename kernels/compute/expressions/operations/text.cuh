// Characters of UTF-8, and the parts of a text that are found by counting them.
//
// A character starts at a text's first byte and at each byte that is not 10xxxxxx. That holds for
// any bytes, so text that is not valid has an answer too, and no byte outside it is read.
#pragma once
#include "compute/view.cuh"

namespace utf8 {

constexpr u32 REPLACEMENT = 0xFFFD;  // the code point of a character that is not well formed
constexpr i64 FAR = 1ll << 32;       // more characters than any text has

__device__ inline bool continues(u8 byte) { return (byte & 0xC0) == 0x80; }

__device__ inline Text between(Text s, u32 start, u32 stop) { return {s.data + start, stop > start ? stop - start : 0}; }

// Where the next character starts. `at` must be before the end.
__device__ inline u32 after(Text s, u32 at) {
  do ++at;
  while (at < s.length && continues(s.data[at]));
  return at;
}

// Where the last character before `at` starts. `at` must be after the start.
__device__ inline u32 before(Text s, u32 at) {
  do --at;
  while (at && continues(s.data[at]));
  return at;
}

__device__ inline u32 encoded_size(u32 code) { return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000); }

__device__ inline bool is_code_point(i64 code) { return code >= 0 && code <= 0x10FFFF && code >> 11 != 0xD800 >> 11; }

// The code point of the one character from `start` to `stop`.
__device__ inline u32 decoded(Text s, u32 start, u32 stop) {
  const u32 size = stop - start, lead = s.data[start];
  if (size == 1) return lead < 0x80 ? lead : REPLACEMENT;
  if (size > 4 || __clz(~(lead << 24)) != int(size)) return REPLACEMENT;  // its leading ones give its size
  u32 code = lead & 0x7F >> size;
  for (u32 k = 1; k < size; ++k) code = code << 6 | (s.data[start + k] & 0x3F);
  return encoded_size(code) == size && is_code_point(code) ? code : REPLACEMENT;
}

__device__ inline i64 first_code_point(Text s) { return s.length ? i64(decoded(s, 0, after(s, 0))) : -1; }

__device__ inline i64 length(Text s) {
  u32 count = s.length != 0;
  for (u32 at = 1; at < s.length; ++at) count += !continues(s.data[at]);
  return count;
}

// Returns the offset that has `count` characters before it, or the nearer end.
static __device__ __noinline__ u32 from_start(Text s, i64 count) {
  if (count >= s.length) return s.length;
  u32 at = 0;
  for (; count > 0 && at < s.length; --count) at = after(s, at);
  return at;
}

// Returns the offset that has `-count` characters after it, or the nearer end.
static __device__ __noinline__ u32 from_end(Text s, i64 count) {
  if (count <= -i64(s.length)) return 0;
  u32 at = s.length;
  for (; count < 0 && at; ++count) at = before(s, at);
  return at;
}

__device__ inline Text left(Text s, i64 count) { return {s.data, count < 0 ? from_end(s, count) : from_start(s, count)}; }

__device__ inline Text right(Text s, i64 count) {
  return between(s, count < 0 ? from_start(s, -greatest(count, -FAR)) : from_end(s, -count), s.length);
}

// Both ends count from 1, or back from -1, and are included.
__device__ inline Text slice(Text s, i64 first, i64 last) {
  return between(s, first < 0 ? from_end(s, first) : from_start(s, first - 1), last < 0 ? from_end(s, last + 1) : from_start(s, last));
}

// A negative count takes the characters before `first`.
__device__ inline Text substring(Text s, i64 first, i64 count, bool& bad) {
  bad |= least(first, count) < -FAR || greatest(first, count) >= FAR;
  if (bad) return {};
  const i64 low = first + least<i64>(count, 0), high = first + greatest<i64>(count, 0);
  return first < 0 ? between(s, from_end(s, low), from_end(s, high)) : between(s, from_start(s, low - 1), from_start(s, high - 1));
}

// Counts the characters before the first one with that code point, or returns -1 if there is none.
__device__ inline i64 index_of(u32 code, Text s) {
  for (u32 at = 0, next, index = 0; at < s.length; at = next, ++index) {
    next = after(s, at);
    if (decoded(s, at, next) == code) return index;
  }
  return -1;
}

template <typename Test>
__device__ inline Text trim_where(Text s, bool at_start, bool at_end, Test is_trimmed) {
  u32 start = 0, stop = s.length;
  while (at_start && start < stop) {
    const u32 next = after(s, start);
    if (!is_trimmed(decoded(s, start, next))) break;
    start = next;
  }
  while (at_end && start < stop) {
    const u32 last = before(s, stop);
    if (!is_trimmed(decoded(s, last, stop))) break;
    stop = last;
  }
  return between(s, start, stop);
}

// It removes Unicode's space separators, which tabs and line ends are not.
static __device__ __noinline__ Text trim(Text s, bool at_start, bool at_end) {
  return trim_where(s, at_start, at_end, [](u32 c) {
    return c == ' ' || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x202F || c == 0x205F || c == 0x3000;
  });
}

static __device__ __noinline__ Text trim(Text s, Text characters, bool at_start, bool at_end) {
  return trim_where(s, at_start, at_end, [=](u32 code) { return index_of(code, characters) >= 0; });
}

}  // namespace utf8
