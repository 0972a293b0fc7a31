// Reading Zstandard's bytes, its bit streams and its tables for finite-state entropy (FSE) coding.
#pragma once
#include "runtime/types.cuh"

namespace zstd {

__device__ inline u32 highest_bit(u32 x) { return 31 - __clz(x); }

// Only the last five bits of `count` matter.
__device__ inline u32 low_bits(u32 x, u32 count) { return x & ~(~0u << count % 32); }

// Reading past the end gives zeros and makes `overrun` true.
struct Bytes {
  const u8* data;
  i64 size;

  __device__ bool overrun() const { return size < 0; }

  __device__ u64 peek(i64 at, u32 count) const {
    u64 value = 0;
    for (u32 k = 0; k < count; ++k) {
      if (0 <= at + k && at + k < size) value |= u64(data[at + k]) << 8 * k;
    }
    return value;
  }

  __device__ Bytes take(i64 count) {
    const Bytes taken{data, count <= size ? count : -1};
    data += count;
    size -= count;
    return taken;
  }

  __device__ u64 integer(u32 count) { return take(count).peek(0, count); }
};

// An entropy-coded stream, which is read from `top` down to `bottom`. Positions count bits from
// the aligned word with its first byte. Any below the bottom may be read, and holds anything.
struct Bits {
  const u32* words;
  i32 bottom, top;

  // Returns false if the stream lacks the bit that marks its top.
  __device__ bool open(Bytes bytes) {
    const u32 last = bytes.peek(bytes.size - 1, 1);
    if (!last) return false;
    words = reinterpret_cast<const u32*>(u64(bytes.data) & ~3ull);
    bottom = u64(bytes.data) % 4 * 8;
    top = bottom + 8 * (bytes.size - 1) + highest_bit(last);
    return true;
  }

  __device__ u32 word(i32 index) const { return __ldg(words + greatest(index, 0)); }

  // The 32 bits from `position` upward.
  __device__ u32 at(i32 position) const {
    return __funnelshift_r(word(position >> 5), word(least(position + 32, top) >> 5), position);
  }

  __device__ u32 read(i32& position, u32 count) const { return low_bits(at(position -= count), count); }
};

// An FSE table has a word for each state. Its lowest byte is the number of bits to add to
// `next_base` for the next state. The second byte is that number plus the symbol's extra bits.
using State = u32;

__device__ inline u32 symbol_of(State state) { return state >> 16 & 63; }

__device__ inline u32 next_base(State state) { return state >> 23; }

// How many of a table's 2^log states each symbol has. A count of -1 is one state, placed last.
struct Distribution {
  static constexpr u32 MAX_SYMBOLS = 53;
  i16 counts[MAX_SYMBOLS];
  u32 symbols, log;

  __device__ bool read(Bytes& input, u32 max_symbols, u32 max_log) {
    u32 position = 4;
    const auto peek = [&](u32 count) { return low_bits(input.peek(position / 8, 3) >> position % 8, count); };
    symbols = 0;
    log = 5 + input.peek(0, 1) % 16;
    if (log > max_log) return false;
    for (u32 remaining = 1 << log; remaining;) {
      if (symbols == max_symbols) return false;
      const u32 width = highest_bit(remaining + 1) + 1, half = 1 << (width - 1);
      const u32 short_values = 2 * half - remaining - 2;
      u32 value = peek(width);
      const bool is_short = value % half < short_values;
      value = is_short ? value % half : value >= half ? value - short_values : value;
      position += width - is_short;
      counts[symbols++] = i32(value) - 1;
      remaining -= value ? value - 1 : 1;
      for (u32 zeros = 3; value == 1 && zeros == 3; position += 2) {
        zeros = peek(2);
        if (symbols + zeros > max_symbols) return false;
        for (u32 k = 0; k < zeros; ++k) counts[symbols++] = 0;
      }
    }
    return !input.take((position + 7) / 8).overrun();
  }

  // Builds the table, which uses up the counts. Whatever bits follow, each state leads to another
  // in the table.
  template <typename ExtraBits>
  __device__ void build(State* table, ExtraBits extra_bits) {
    const u32 size = 1 << log, stride = size / 2 + size / 8 + 3;
    u32 common = size, at = 0;
    for (u32 symbol = 0; symbol < symbols; ++symbol) {
      if (counts[symbol] < 0) table[--common] = symbol << 16 | extra_bits(symbol) << 8;
    }
    for (u32 symbol = 0; symbol < symbols; ++symbol) {
      const State state = symbol << 16 | extra_bits(symbol) << 8;
      for (i32 k = counts[symbol]; k > 0; --k) {
        table[at] = state;
        do at = (at + stride) & (size - 1);
        while (at >= common);
      }
      if (counts[symbol] < 0) counts[symbol] = 1;
    }
    for (u32 k = 0; k < size; ++k) {
      const u32 rank = counts[symbol_of(table[k])]++, bits = log - highest_bit(rank);
      table[k] += ((rank << bits) - size) << 23 | bits << 8 | bits;
    }
  }
};

}  // namespace zstd
