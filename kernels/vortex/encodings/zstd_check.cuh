// Checks a Zstandard frame (RFC 8878) completely, without producing its output.
//
// nvCOMP's behaviour on a damaged frame is undefined, so it only sees frames that passed here: every
// table is well formed, every bit stream is used up exactly, and every match lies in the output.
#pragma once
#include "runtime/types.cuh"

namespace zstd {

constexpr u32 MAX_BLOCK = 128 << 10, MAX_CODE_BITS = 11, MAX_SYMBOLS = 53;

__device__ inline u32 highest_bit(u32 x) { return 31 - __clz(x); }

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

// Entropy-coded streams are read from their last bit down.
struct Backward {
  Bytes bytes;
  i64 left, window_at;
  u64 window;

  __device__ explicit Backward(Bytes stream) : bytes(stream), window(0) {
    const u32 last = bytes.peek(bytes.size - 1, 1);
    left = last ? 8 * (bytes.size - 1) + highest_bit(last) : -1;
    window_at = left + 1;
  }

  __device__ u32 peek(u32 count) {
    if (left - count < window_at) {
      window_at = (left - 56) & ~7ll;
      window = bytes.peek(window_at >> 3, 8);
    }
    return window >> (left - count - window_at) & ((1ull << count) - 1);
  }

  __device__ u32 read(u32 count) {
    const u32 value = peek(count);
    left -= count;
    return value;
  }
};

template <u32 MAX_LOG>
struct Fse {
  struct State {
    u16 next;
    u8 symbol, bits;
  } states[1 << MAX_LOG];
  i32 log;  // negative until there is a table

  __device__ void build(const i16* counts, u32 symbols, u32 accuracy) {
    log = accuracy;
    const u32 size = 1 << log;
    u16 seen[MAX_SYMBOLS];
    u32 common = size, at = 0;
    for (u32 s = 0; s < symbols; ++s) {
      if (counts[s] < 0) states[--common].symbol = s;
      seen[s] = counts[s] < 0 ? 1 : counts[s];
    }
    for (u32 s = 0; s < symbols; ++s) {
      for (i32 k = 0; k < counts[s]; ++k) {
        states[at].symbol = s;
        do at = (at + size / 2 + size / 8 + 3) % size;
        while (at >= common);
      }
    }
    for (u32 k = 0; k < size; ++k) {
      const u32 rank = seen[states[k].symbol]++;
      states[k].bits = log - highest_bit(rank);
      states[k].next = (rank << states[k].bits) - size;
    }
  }

  __device__ bool read(Bytes& input, u32 max_symbols) {
    u32 position = 4, symbols = 0;
    const auto peek = [&](u32 count) { return u32(input.peek(position / 8, 3) >> position % 8) % (1u << count); };
    const u32 accuracy = 5 + input.peek(0, 1) % 16;
    if (accuracy > MAX_LOG) return false;
    i16 counts[MAX_SYMBOLS];
    for (u32 remaining = 1 << accuracy; remaining;) {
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
    build(counts, symbols, accuracy);
    return !input.take((position + 7) / 8).overrun();
  }

  __device__ bool choose(u32 mode, Bytes& input, u32 max_symbols, const i16* preset, u32 preset_size,
                         u32 preset_log) {
    if (mode == 0) build(preset, preset_size, preset_log);
    if (mode == 1) {
      log = 0;
      states[0] = {0, u8(input.integer(1)), 0};
      return states[0].symbol < max_symbols;
    }
    return mode == 2 ? read(input, max_symbols) : log >= 0;
  }

  __device__ u32 advance(u32 state, Backward& stream) const {
    return states[state].next + stream.read(states[state].bits);
  }
};

__constant__ const i16 LITERAL_PRESET[36] = {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1,  1,  2,  2,
                                             2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1};
__constant__ const i16 OFFSET_PRESET[29] = {1, 1, 1, 1, 1, 1, 2, 2, 2, 1,  1,  1,  1,  1, 1,
                                            1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1};
__constant__ const i16 MATCH_PRESET[53] = {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1,  1,  1,  1,  1,  1,  1, 1,
                                           1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
                                           1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1};
// For the codes past those that stand for themselves: the least length, and the extra bits.
__constant__ const u32 LITERAL_BASE[20] = {16, 18,  20,  22,  24,   28,   32,   40,   48,    64,
                                           128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536};
__constant__ const u8 LITERAL_BITS[20] = {1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
__constant__ const u32 MATCH_BASE[21] = {35,  37,  39,  41,   43,   47,   51,   59,    67,    83,   99,
                                         131, 259, 515, 1027, 2051, 4099, 8195, 16387, 32771, 65539};
__constant__ const u8 MATCH_BITS[21] = {1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

struct Checker {
  Fse<9> literal_lengths, match_lengths;
  Fse<8> offsets;
  Fse<6> weights;
  u8 code_bits[1 << MAX_CODE_BITS];  // the Huffman table; the symbols themselves do not matter
  u32 longest_code;                  // 0 until there is a table
  u64 produced, recent[3];

  __device__ bool count_weights(Bytes& input, u32* counts) {
    const u32 header = input.integer(1);
    const auto add = [&](u32 weight) { ++counts[least(weight, MAX_CODE_BITS + 1)]; };
    if (header >= 128) {
      const Bytes nibbles = input.take((header - 126) / 2);
      for (u32 k = 0; k < header - 127; ++k) add(nibbles.peek(k / 2, 1) >> (k % 2 ? 0 : 4) & 15);
      return !input.overrun();
    }
    Bytes coded = input.take(header);
    if (!weights.read(coded, MAX_CODE_BITS + 2)) return false;
    Backward stream(coded);
    u32 state = stream.read(weights.log), other = stream.read(weights.log);
    for (u32 found = 2; stream.left >= 0; ++found) {
      if (found > 255) return false;
      add(weights.states[state].symbol);
      const u32 next = weights.advance(state, stream);
      state = other;
      other = next;
      if (stream.left < 0) return add(weights.states[state].symbol), true;
    }
    return false;
  }

  __device__ bool huffman_table(Bytes& input) {
    u32 counts[MAX_CODE_BITS + 2] = {}, total = 0;
    if (!count_weights(input, counts) || counts[MAX_CODE_BITS + 1]) return false;
    for (u32 weight = 1; weight <= MAX_CODE_BITS; ++weight) total += counts[weight] << (weight - 1);
    if (!total || total >= 1 << MAX_CODE_BITS) return false;
    longest_code = highest_bit(total) + 1;
    const u32 rest = (1 << longest_code) - total;  // the last symbol's share is implied
    if (rest & (rest - 1)) return false;
    ++counts[highest_bit(rest) + 1];
    for (u32 weight = 1, at = 0; weight <= longest_code; ++weight) {
      for (u32 k = counts[weight] << (weight - 1); k; --k) code_bits[at++] = longest_code + 1 - weight;
    }
    return counts[1] >= 2;
  }

  __device__ bool huffman_stream(Bytes input, u32 count) const {
    Backward stream(input);
    for (; count && stream.left >= 0; --count) stream.left -= code_bits[stream.peek(longest_code)];
    return stream.left == 0;
  }

  __device__ bool literals(Bytes& block, u32& count) {
    const u32 kind = block.peek(0, 1) % 4, format = block.peek(0, 1) / 4 % 4;
    if (kind < 2) {
      count = format % 2 ? block.integer(format / 2 + 2) >> 4 : block.integer(1) >> 3;
      return !block.take(kind == 0 ? count : 1).overrun();
    }
    const u32 width = format < 2 ? 10 : 4 * format + 6;
    const u64 sizes = block.integer(format < 2 ? 3 : format + 2) >> 4;
    count = sizes % (1 << width);
    Bytes input = block.take(sizes >> width);
    if ((kind == 2 && !huffman_table(input)) || !longest_code || !count) return false;
    if (format == 0) return huffman_stream(input, count);
    const u64 jumps = input.integer(6);
    const u32 quarter = (count + 3) / 4;
    for (u32 k = 0; k < 3; ++k) {
      if (!huffman_stream(input.take(u16(jumps >> 16 * k)), quarter)) return false;
    }
    return count >= 6 && huffman_stream(input, count - 3 * quarter);
  }

  __device__ u64 resolve_offset(u64 coded, bool has_literals) {
    const u32 which = coded > 3 ? 3 : coded - has_literals;
    const u64 offset = coded > 3 ? coded - 3 : which < 3 ? recent[which] : recent[0] - 1;
    if (which > 1) recent[2] = recent[1];
    if (which > 0) recent[1] = recent[0];
    return recent[0] = offset;
  }

  __device__ bool sequences(Bytes block, u32 literals_left) {
    u32 count = block.integer(1);
    if (count == 0) return produced += literals_left, block.size == 0;
    if (count >= 128) count = count < 255 ? (count - 128) * 256 + block.integer(1) : block.integer(2) + 0x7F00;
    const u32 modes = block.integer(1);
    if (!count || modes % 4 || !literal_lengths.choose(modes >> 6, block, 36, LITERAL_PRESET, 36, 6) ||
        !offsets.choose(modes >> 4 & 3, block, 32, OFFSET_PRESET, 29, 5) ||
        !match_lengths.choose(modes >> 2 & 3, block, 53, MATCH_PRESET, 53, 6)) {
      return false;
    }
    Backward stream(block);
    u32 literal_state = stream.read(literal_lengths.log), offset_state = stream.read(offsets.log);
    u32 match_state = stream.read(match_lengths.log);
    while (count--) {
      const u32 o = offsets.states[offset_state].symbol, m = match_lengths.states[match_state].symbol;
      const u32 l = literal_lengths.states[literal_state].symbol;
      const u64 coded = (1ull << o) + stream.read(o);
      const u32 match = m < 32 ? m + 3 : MATCH_BASE[m - 32] + stream.read(MATCH_BITS[m - 32]);
      const u32 literal = l < 16 ? l : LITERAL_BASE[l - 16] + stream.read(LITERAL_BITS[l - 16]);
      const u64 offset = resolve_offset(coded, literal != 0);
      if (stream.left < 0 || literal > literals_left || !offset || offset > produced + literal) return false;
      literals_left -= literal;
      produced += literal + match;
      if (!count) break;
      literal_state = literal_lengths.advance(literal_state, stream);
      match_state = match_lengths.advance(match_state, stream);
      offset_state = offsets.advance(offset_state, stream);
    }
    produced += literals_left;
    return stream.left == 0;
  }

  __device__ bool frame(Bytes input, u64 expected) {
    literal_lengths.log = match_lengths.log = offsets.log = -1;
    longest_code = produced = 0;
    recent[0] = 1, recent[1] = 4, recent[2] = 8;
    if (input.integer(4) != 0xFD2FB528) return false;
    const u32 flags = input.integer(1);
    const bool has_window = !(flags & 32), has_checksum = flags & 4;
    if (flags & 0x1B) return false;  // a dictionary, or a bit that no encoder sets
    const u32 window_log = has_window ? 10 + input.integer(1) / 8 : 0;
    const u32 size_bytes = flags >> 6 ? 1 << (flags >> 6) : !has_window;
    const u64 stated = input.integer(size_bytes) + (size_bytes == 2 ? 256 : 0);
    if (window_log > 31 || (size_bytes && stated != expected)) return false;
    for (bool last = false; !last;) {
      const u32 header = input.integer(3), kind = header / 2 % 4, size = header / 8;
      last = header % 2;
      Bytes block = input.take(kind == 1 ? 1 : size);
      if (block.overrun() || kind == 3 || size > MAX_BLOCK) return false;
      const u64 before = produced;
      u32 literal_count;
      if (kind < 2) produced += size;
      else if (!literals(block, literal_count) || !sequences(block, literal_count)) return false;
      if (produced - before > MAX_BLOCK || produced > expected) return false;
    }
    return produced == expected && input.size == (has_checksum ? 4 : 0);
  }
};

}  // namespace zstd
