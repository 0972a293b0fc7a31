// The functions that make new text. Each measures its result, takes that much scratch, and writes it.
#pragma once
#include "compute/expressions/operations/scratch.cuh"
#include "compute/expressions/operations/text_search.cuh"

namespace utf8 {

// A text that is being written. Nothing may be added if making it set `bad`.
struct Output {
  u8* data;
  u32 length;

  __device__ Output(u64 bytes, u64 limit, Scratch scratch, bool& bad) : data(nullptr), length(0) {
    bad |= bytes > limit;
    if (!bad) data = scratch.take(bytes, bad);
  }

  __device__ void add(Text part) {
    for (u32 k = 0; k < part.length; ++k) data[length + k] = part.data[k];
    length += part.length;
  }

  __device__ void add(u32 code) {
    const u32 size = encoded_size(code);
    for (u32 k = size; --k; code >>= 6) data[length + k] = 0x80 | (code & 0x3F);
    data[length] = size == 1 ? code : 0xFF00 >> size | code;
    length += size;
  }

  __device__ Text text() const { return {data, length}; }
};

// What each function is given besides its arguments. `limit` is the most bytes that a result may have.
struct Room {
  Scratch scratch;
  u64 limit;

  __device__ Output take(u64 bytes, bool& bad) const { return Output(bytes, limit, scratch, bad); }
};

static __device__ __noinline__ Text joined(const Text* parts, u32 count, Room room, bool& bad) {
  u64 bytes = 0;
  for (u32 k = 0; k < count; ++k) bytes += parts[k].length;
  Output out = room.take(bytes, bad);
  for (u32 k = 0; k < count && !bad; ++k) out.add(parts[k]);
  return out.text();
}

template <u32 COUNT>
__device__ inline Text concat(const Text (&parts)[COUNT], Room room, bool& bad) { return joined(parts, COUNT, room, bad); }

// Repeats `s` that many times, and then adds its first `extra` bytes.
static __device__ __noinline__ Text repeat(Text s, i64 times, Room room, bool& bad, u32 extra = 0) {
  times = s.length ? least(greatest<i64>(times, 0), FAR) : 0;
  Output out = room.take(u64(times) * s.length + extra, bad);
  if (bad) return {};
  while (times--) out.add(s);
  out.add(Text{s.data, extra});
  return out.text();
}

// Repeats `s` until it has `count` characters.
__device__ inline Text padding(Text s, i64 count, Room room, bool& bad) {
  if (count <= 0) return {s.data, 0};
  const i64 size = length(s);
  bad |= !size;
  return bad ? Text{} : repeat(s, count / size, room, bad, from_start(s, count % size));
}

static __device__ __noinline__ Text replace(Text s, Text old, Text with, Room room, bool& bad) {
  const u64 count = old.length ? occurrences(s, old) : 0, bytes = s.length - count * old.length + count * with.length;
  if (!count && bytes <= room.limit) return s;
  Output out = room.take(bytes, bad);
  if (bad) return {};
  u32 start = 0;
  for (u32 k = 0; k < count; ++k) {
    const u32 at = find_from(s, start, old);
    out.add(between(s, start, at));
    out.add(with);
    start = at + old.length;
  }
  out.add(between(s, start, s.length));
  return out.text();
}

// Gives `add` each piece of the result: a character that stays as a text, and a new one as a code point.
template <typename Add>
__device__ inline void for_each_translated(Text s, Text old, Text with, Add add) {
  for (u32 at = 0, next; at < s.length; at = next) {
    next = after(s, at);
    const i64 index = index_of(decoded(s, at, next), old);
    if (index < 0) {
      add(between(s, at, next));
    } else if (const i64 code = first_code_point(between(with, from_start(with, index), with.length)); code >= 0) {
      add(u32(code));
    }
  }
}

__device__ inline u32 encoded_size(Text s) { return s.length; }

static __device__ __noinline__ Text translate(Text s, Text old, Text with, Room room, bool& bad) {
  u64 bytes = 0;
  for_each_translated(s, old, with, [&](auto piece) { bytes += encoded_size(piece); });
  Output out = room.take(bytes, bad);
  if (!bad) for_each_translated(s, old, with, [&](auto piece) { out.add(piece); });
  return out.text();
}

__device__ inline Text character(i64 code, Room room, bool& bad) {
  bad |= !is_code_point(code);
  Output out = room.take(encoded_size(code), bad);
  if (!bad) out.add(u32(code));
  return out.text();
}

// Returns what a table of text_tables.py adds to a code point.
static __device__ __noinline__ i32 shift_of(u32 code, Text table) {
  struct Run {
    u32 first, last, step;
    i32 shift;
  };
  const Run* runs = reinterpret_cast<const Run*>(table.data);
  u32 low = 0, high = table.length / sizeof(Run);
  while (high - low > 1) {
    const u32 middle = (low + high) / 2;
    (runs[middle].first <= code ? low : high) = middle;
  }
  const Run run = runs[low];
  return run.first <= code && code <= run.last && (code - run.first) % run.step == 0 ? run.shift : 0;
}

// `a` is the first of the 26 ASCII letters that change, and the table has all other characters.
static __device__ __noinline__ Text change_case(Text s, u8 a, Text table, Room room, bool& bad) {
  const auto is_changed = [=](u8 byte) { return u8(byte - a) < 26; };
  u64 bytes = s.length;
  bool changes = false;
  for (u32 at = 0, next; at < s.length; at = next) {
    next = at + 1;
    changes |= is_changed(s.data[at]);
    if (s.data[at] < 0x80) continue;
    next = after(s, at);
    const u32 code = decoded(s, at, next);
    if (const i32 shift = shift_of(code, table)) {
      bytes = bytes - (next - at) + encoded_size(code + shift);
      changes = true;
    }
  }
  if (!changes && bytes <= room.limit) return s;
  Output out = room.take(bytes, bad);
  if (bad) return {};
  for (u32 at = 0, next; at < s.length; at = next) {
    const u8 byte = s.data[at];
    next = at + 1;
    if (byte < 0x80) {
      out.data[out.length++] = is_changed(byte) ? byte ^ 0x20 : byte;
      continue;
    }
    next = after(s, at);
    const u32 code = decoded(s, at, next);
    const i32 shift = shift_of(code, table);
    shift ? out.add(code + shift) : out.add(between(s, at, next));
  }
  return out.text();
}

// Text that is not ASCII is a fault if any of its characters might form one grapheme.
static __device__ __noinline__ Text reverse(Text s, Text joining, Room room, bool& bad) {
  bool is_ascii = true, has_crlf = false;
  for (u32 at = 0; at < s.length; ++at) {
    is_ascii &= s.data[at] < 0x80;
    has_crlf |= at && s.data[at - 1] == '\r' && s.data[at] == '\n';
    if (s.data[at] >= 0xC0) bad |= shift_of(decoded(s, at, after(s, at)), joining) != 0;
  }
  bad |= has_crlf && !is_ascii;
  Output out = room.take(s.length, bad);
  if (bad) return {};
  for (u32 stop = s.length, start; stop; stop = start) {
    start = before(s, stop);
    out.add(between(s, start, stop));
  }
  return out.text();
}

}  // namespace utf8
