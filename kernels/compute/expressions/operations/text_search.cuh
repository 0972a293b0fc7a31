// Finding one text in another, and LIKE.
#pragma once
#include "compute/expressions/operations/text.cuh"

namespace utf8 {

constexpr u32 NOWHERE = ~0u;

__device__ inline bool has_at(Text s, u32 at, Text part, u32 checked = 0) {
  for (u32 k = checked; k < part.length; ++k) {
    if (s.data[at + k] != part.data[k]) return false;
  }
  return true;
}

__device__ inline bool has_prefix(Text s, Text part) { return part.length <= s.length && has_at(s, 0, part); }
__device__ inline bool has_suffix(Text s, Text part) { return part.length <= s.length && has_at(s, s.length - part.length, part); }

// A text of 8 bytes or more, as the aligned words that it lies in. The first and the last are put
// together from narrower loads, and have zeros in place of the bytes that are outside the text.
struct Words {
  const u64* aligned;
  u32 skipped;  // the bytes of word 0 that come before the text
  u32 whole;    // the number of the word that the text's end lies in
  u64 head, tail;

  __device__ explicit Words(Text s) {
    skipped = (reinterpret_cast<u64>(s.data) - 1) % 8 + 1;
    aligned = reinterpret_cast<const u64*>(s.data - skipped);
    whole = (u64(skipped) + s.length) / 8;
    const u32 first = 8 - skipped, last = (skipped + s.length) % 8;
    const u8* end = reinterpret_cast<const u8*>(aligned + whole);
    head = tail = 0;
    if (first & 1) head = u64(*s.data) << 56;
    if (first & 2) head = head >> 16 | load<u16>(s.data + (first & 1)) << 48;
    if (first & 4) head = head >> 32 | load<u32>(s.data + (first & 3)) << 32;
    if (last & 1) tail = end[last & 6];
    if (last & 2) tail = tail << 16 | load<u16>(end + (last & 4));
    if (last & 4) tail = tail << 32 | load<u32>(end);
  }

  template <typename T>
  static __device__ u64 load(const u8* at) { return *reinterpret_cast<const T*>(at); }

  // The word after word k. Past the end it repeats the last.
  __device__ u64 following(u32 k) const { return k + 1 < whole ? aligned[k + 1] : tail; }
};

// The four bytes that start at byte k of `word`.
__device__ inline u32 window(u64 word, u64 next, u32 k) {
  return k < 4 ? __funnelshift_r(u32(word), u32(word >> 32), 8 * k) : __funnelshift_r(u32(word >> 32), u32(next), 8 * (k - 4));
}

// The offset of the first `part` in `s`, or NOWHERE.
//
// It looks for the part's first four bytes in registers, at eight places for each load. A lane that
// meets them leaves the inner loop and waits, so a warp compares the rest of its lanes' finds together.
static __device__ __noinline__ u32 find(Text s, Text part) {
  if (part.length > s.length) return NOWHERE;
  const u32 last = s.length - part.length;
  if (s.length < 8 || !part.length) {
    for (u32 at = 0; at <= last; ++at) {
      if (has_at(s, at, part)) return at;
    }
    return NOWHERE;
  }
  const u32 known = least(part.length, 4u), mask = ~0u >> 8 * (4 - known);
  u32 start = 0;
#pragma unroll
  for (u32 k = 0; k < 4; ++k) start |= k < known ? u32(part.data[k]) << 8 * k : 0;

  const Words words(s);
  const u32 last_word = (u64(words.skipped) + last) / 8;
  u64 word, next = words.head;
  for (u32 k = 0; k <= last_word;) {
    bool is_met = false;
    do {
      word = next;
      next = words.following(k++);
#pragma unroll
      for (u32 j = 0; j < 8; ++j) is_met |= ((window(word, next, j) ^ start) & mask) == 0;
    } while (!is_met && k <= last_word);
    if (!is_met) break;
    u32 places = 0;
#pragma unroll
    for (u32 j = 0; j < 8; ++j) places |= u32(((window(word, next, j) ^ start) & mask) == 0) << j;
    for (; places; places &= places - 1) {
      const u64 at = 8 * u64(k - 1) + (__ffs(places) - 1) - words.skipped;  // huge if before the text
      if (at <= last && has_at(s, at, part, known)) return at;
    }
  }
  return NOWHERE;
}

__device__ inline u32 find_from(Text s, u32 start, Text part) {
  const u32 at = find(between(s, start, s.length), part);
  return at == NOWHERE ? at : start + at;
}

__device__ inline bool contains(Text s, Text part) { return find(s, part) != NOWHERE; }

__device__ inline i64 position(Text s, Text part) {
  const u32 at = find(s, part);
  return at == NOWHERE ? 0 : length({s.data, at}) + 1;
}

// Counts the occurrences that do not overlap, from the left. The part must not be empty.
__device__ inline u32 occurrences(Text s, Text part) {
  u32 count = 0;
  for (u32 at = 0; (at = find_from(s, at, part)) != NOWHERE; at += part.length) ++count;
  return count;
}

static __device__ __noinline__ Text split_part(Text s, Text separator, i64 number) {
  if (!separator.length) return slice(s, number, number);
  if (number < 0) number += i64(occurrences(s, separator)) + 2;
  for (u32 start = 0; number > 0; --number) {
    const u32 stop = find_from(s, start, separator);
    if (number == 1) return between(s, start, least(stop, s.length));
    if (stop == NOWHERE) break;
    start = stop + separator.length;
  }
  return {s.data, 0};
}

// `escape` is a byte, or -1 for none. After a mismatch only the latest % takes more of the text, since
// whatever an earlier one could take, it can too. So the time is at most the product of the lengths.
static __device__ __noinline__ bool like(Text s, Text pattern, int escape, bool& bad) {
  u32 escapes = 0;
  while (escapes < pattern.length && pattern.data[pattern.length - 1 - escapes] == escape) ++escapes;
  bad |= escapes % 2;
  if (bad) return false;

  u32 at = 0, place = 0, retry_at = 0, retry_place = NOWHERE;
  Text plain{};  // the bytes after the latest % that stand for themselves
  while (place < pattern.length || at < s.length) {
    const int symbol = place < pattern.length ? pattern.data[place] : -2;
    const bool is_escape = symbol == escape;
    if (symbol == '%' && !is_escape) {
      retry_place = ++place;
      if (place == pattern.length) return true;
      const auto is_plain = [=](u8 byte) { return byte != '%' && byte != '_' && byte != escape; };
      while (place < pattern.length && is_plain(pattern.data[place])) ++place;
      plain = between(pattern, retry_place, place);
      retry_at = at;
    } else if (at == s.length) {
      return false;
    } else if (symbol == '_' && !is_escape) {
      at = after(s, at);
      ++place;
      continue;
    } else if (symbol >= 0 && s.data[at] == pattern.data[place + is_escape]) {
      ++at;
      place += 1 + is_escape;
      continue;
    } else if (retry_place == NOWHERE) {
      return false;
    } else {
      ++retry_at;
    }
    retry_at = find_from(s, retry_at, plain);
    if (retry_at == NOWHERE) return false;
    at = retry_at + plain.length;
    place = retry_place + plain.length;
  }
  return true;
}

}  // namespace utf8
