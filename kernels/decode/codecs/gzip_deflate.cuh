// Whether a Deflate stream (RFC 1951) is sound by zlib's rules, and how long its output is.
//
// One warp does this for a stream, and makes no output. For each block:
// 1. Every lane reads the header, and the warp builds a lookup table for each Huffman code.
// 2. The warp copies a window of the stream to shared memory, and each lane walks a slice of it.
//    Only the first lane knows where a symbol starts, so the others guess.
// 3. A lane that did not start where its neighbour ended walks again from there. Huffman codes
//    soon fall into step, so two or three rounds are usual. Each settles at least one more lane.
// 4. A scan of the slices' output sizes shows whether a match reaches back too far.
#pragma once
#include "runtime/scan.cuh"

// An odd number of words starts each lane in a bank of its own.
constexpr u32 SLICE_WORDS = 17, SLICE_BITS = 32 * SLICE_WORDS;
// A window starts at any bit of its first word, and its last match runs up to 48 bits over.
constexpr u32 WINDOW_WORDS = WARP * SLICE_WORDS + 4;
constexpr u32 LONGEST_CODE = 15, END_OF_BLOCK = 256, NO_SYMBOL = 511;
constexpr u32 LITERAL_SYMBOLS = 286, DISTANCE_SYMBOLS = 30, LENGTH_SYMBOLS = 19;

__device__ inline u32 low_bits(u32 bits, u32 count) { return bits & ((1u << count) - 1); }

// A canonical Huffman code. A lookup gives the symbol times 16, plus the length of its code.
template <u32 SYMBOLS, u32 TABLE_BITS>
struct Code {
  u16 counts[LONGEST_CODE + 1];
  u16 places[LONGEST_CODE + 1];
  u16 sorted[SYMBOLS];
  u16 table[1 << TABLE_BITS];  // 0 where the code is longer, or there is none

  // The codes must use up all patterns of bits, except that one or none may be allowed.
  __device__ bool build(const u8* lengths, u32 symbols, bool may_be_sparse) {
    __syncwarp();
    if (threadIdx.x == 0) sort(lengths, symbols);
    __syncwarp();
    i32 unused = 1;
    for (u32 length = 1; length <= LONGEST_CODE; ++length) unused = 2 * unused - counts[length];
    const bool is_sparse = counts[1] <= 1 && counts[0] + counts[1] == symbols;
    if (unused != 0 && !(may_be_sparse && is_sparse)) return false;
    for (u32 bits = threadIdx.x; bits < 1 << TABLE_BITS; bits += WARP) {
      table[bits] = search(bits, TABLE_BITS);
    }
    __syncwarp();
    return true;
  }

  __device__ u32 lookup(u32 bits) const {
    if (const u32 found = table[low_bits(bits, TABLE_BITS)]) return found;
    const u32 found = search(bits, LONGEST_CODE);
    return found ? found : NO_SYMBOL * 16;
  }

 private:
  __device__ void sort(const u8* lengths, u32 symbols) {
    for (u32 length = 0; length <= LONGEST_CODE; ++length) counts[length] = 0;
    for (u32 symbol = 0; symbol < symbols; ++symbol) ++counts[lengths[symbol]];
    for (u32 length = 1, place = 0; length <= LONGEST_CODE; place += counts[length++]) {
      places[length] = place;
    }
    for (u32 symbol = 0; symbol < symbols; ++symbol) {
      if (lengths[symbol]) sorted[places[lengths[symbol]]++] = symbol;
    }
  }

  // `rank` is the place of the bits so far among the patterns that no shorter code took.
  __device__ u32 search(u32 bits, u32 longest) const {
    for (u32 length = 1, rank = 0, shorter = 0; length <= longest; ++length, bits >>= 1) {
      const u32 count = counts[length];
      rank = 2 * rank + (bits & 1);
      if (rank < count) return sorted[shorter + rank] * 16 + length;
      rank -= count;
      shorter += count;
    }
    return 0;
  }
};

// What a warp keeps in shared memory. The fixed codes have two symbols each that are never valid.
struct DeflateTables {
  u32 window[WINDOW_WORDS];
  Code<LITERAL_SYMBOLS + 2, 11> literals;
  Code<DISTANCE_SYMBOLS + 2, 9> distances;
  Code<LENGTH_SYMBOLS, 7> code_lengths;
  u8 lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS + 4];
};

// The whole warp calls each method, and all its lanes hold the same members.
class DeflateCheck {
 public:
  u64 decoded = 0;

  __device__ DeflateCheck(DeflateTables& tables, const u8* start, const u8* end, u64 room)
      : tables(tables),
        words(reinterpret_cast<const u32*>(reinterpret_cast<u64>(start) & ~3ull)),
        position(8 * (reinterpret_cast<u64>(start) % 4)),
        end(position + 8 * u64(end - start)),
        room(room) {}

  // The byte after the stream, or null if it is damaged, passes `end` or overfills `room`.
  __device__ const u8* run() {
    for (bool is_last = false; !is_last;) {
      load_window();
      is_last = take(1);
      const u32 type = take(2);
      const bool is_sound = type == 0   ? skip_stored()
                            : type == 1 ? use_fixed_codes() && walk_block()
                                        : type == 2 && read_codes() && walk_block();
      if (!is_sound || position > end || decoded > room) return nullptr;
    }
    return reinterpret_cast<const u8*>(words) + (position + 7) / 8;
  }

 private:
  enum Ending : u32 { GOES_ON, BLOCK_ENDS, INVALID };

  struct Slice {
    u32 stop;  // a bit of the window
    u32 decoded;
    i32 reach;  // how far its matches go back before its own output
    Ending ending;
  };

  DeflateTables& tables;
  const u32* words;
  u64 position, end, window_start = 0;  // in bits from `words`
  u64 room;
  bool has_fixed_codes = false;

  // Past the stream's end, the window holds zeros. Whoever uses those moves `position` past `end`,
  // which is checked.
  __device__ void load_window() {
    __syncwarp();
    window_start = position / 32 * 32;
    for (u32 k = threadIdx.x; k < WINDOW_WORDS; k += WARP) {
      tables.window[k] = window_start + 32 * k < end ? words[window_start / 32 + k] : 0;
    }
    __syncwarp();
  }

  __device__ u32 bits_at(u32 bit) const {
    return __funnelshift_r(tables.window[bit / 32], tables.window[bit / 32 + 1], bit);
  }

  // Takes some bits of a block's header, which is far shorter than a window.
  __device__ u32 take(u32 count) {
    position += count;
    return low_bits(bits_at(position - count - window_start), count);
  }

  __device__ bool skip_stored() {
    position += -position % 8;
    const u32 size = take(16), complement = take(16);
    position += 8 * size;
    decoded += size;
    return (size ^ complement) == 0xFFFF;
  }

  __device__ bool use_fixed_codes() {
    if (has_fixed_codes) return true;
    has_fixed_codes = true;
    for (u32 k = threadIdx.x; k < sizeof tables.lengths; k += WARP) {
      tables.lengths[k] = k < 144 ? 8 : k < 256 ? 9 : k < 280 ? 7 : k < 288 ? 8 : 5;
    }
    return build_codes(LITERAL_SYMBOLS + 2, DISTANCE_SYMBOLS + 2);
  }

  __device__ bool read_codes() {
    has_fixed_codes = false;
    const u32 literals = 257 + take(5), distances = 1 + take(5), given = 4 + take(4);
    if (literals > LITERAL_SYMBOLS || distances > DISTANCE_SYMBOLS) return false;
    for (u32 k = 0; k < LENGTH_SYMBOLS; ++k) {
      // The order is 16, 17, 18, 0, and then from 8 outward: 8, 7, 9, 6 and so on.
      const u32 symbol = k < 4 ? (16 + k) % 19 : k % 2 ? 9 - k / 2 : 6 + k / 2;
      const u32 length = k < given ? take(3) : 0;
      if (threadIdx.x == 0) tables.lengths[symbol] = length;
    }
    if (!tables.code_lengths.build(tables.lengths, LENGTH_SYMBOLS, false)) return false;
    for (u32 filled = 0, length = 0; filled < literals + distances;) {
      const u32 found = tables.code_lengths.lookup(bits_at(position - window_start));
      const u32 symbol = found / 16;
      position += found % 16;
      const u32 times = symbol < 16 ? 1 : symbol < 18 ? 3 + take(symbol - 14) : 11 + take(7);
      if ((symbol == 16 && filled == 0) || filled + times > literals + distances) return false;
      if (symbol != 16) length = symbol < 16 ? symbol : 0;
      for (u32 k = threadIdx.x; k < times; k += WARP) tables.lengths[filled + k] = length;
      filled += times;
    }
    return build_codes(literals, distances);
  }

  __device__ bool build_codes(u32 literals, u32 distances) {
    return tables.literals.build(tables.lengths, literals, true) &&
           tables.distances.build(tables.lengths + literals, distances, true);
  }

  __device__ bool walk_block() {
    const u32 lane = threadIdx.x;
    while (position < end && decoded <= room) {
      load_window();
      u32 start = position - window_start + lane * SLICE_BITS, last;
      const u32 limit = start + SLICE_BITS;
      Slice slice;
      for (bool must_walk = true;;) {
        if (must_walk) slice = walk(start, limit);
        const u32 before = __shfl_up_sync(WHOLE_WARP, slice.ending ? 0 : slice.stop, 1);
        must_walk = lane > 0 && before != 0 && before != start;
        if (must_walk) start = before;
        // The lanes up to the first that ends, if none of them moved, are the true ones.
        last = __ffs(__ballot_sync(WHOLE_WARP, slice.ending || lane == WARP - 1)) - 1;
        if (!__any_sync(WHOLE_WARP, must_walk && lane <= last)) break;
      }
      const u32 through = warp_inclusive_sum(slice.decoded);
      const bool is_bad = slice.ending == INVALID || slice.reach > decoded + through - slice.decoded;
      if (__any_sync(WHOLE_WARP, is_bad && lane <= last)) return false;
      decoded += __shfl_sync(WHOLE_WARP, through, last);
      position = window_start + __shfl_sync(WHOLE_WARP, slice.stop, last);
      if (__shfl_sync(WHOLE_WARP, u32(slice.ending), last) == BLOCK_ENDS) return true;
    }
    return false;
  }

  // One lane's walk over the literals and matches that start from `bit` up to `limit`.
  __device__ Slice walk(u32 bit, u32 limit) const {
    u32 size = 0;
    i32 reach = 0;
    while (bit < limit) {
      u32 bits = bits_at(bit), found = tables.literals.lookup(bits), symbol = found / 16;
      bit += found % 16;
      if (symbol < END_OF_BLOCK) {
        ++size;
        continue;
      }
      if (symbol == END_OF_BLOCK) return {bit, size, reach, BLOCK_ENDS};
      if (symbol >= LITERAL_SYMBOLS) return {bit, size, reach, INVALID};
      // Lengths come in groups of 4 symbols and distances in groups of 2, each with a bit more.
      symbol -= END_OF_BLOCK + 1;
      u32 extra = symbol < 4 || symbol == 28 ? 0 : symbol / 4 - 1;
      const u32 base = symbol < 4 ? symbol : symbol == 28 ? 255 : (4 + symbol % 4) << extra;
      const u32 length = 3 + base + low_bits(bits >> found % 16, extra);
      bit += extra;

      bits = bits_at(bit), found = tables.distances.lookup(bits), symbol = found / 16;
      if (symbol >= DISTANCE_SYMBOLS) return {bit, size, reach, INVALID};
      extra = symbol < 2 ? 0 : symbol / 2 - 1;
      const u32 nearest = 1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra);
      reach = greatest(reach, i32(nearest + low_bits(bits >> found % 16, extra) - size));
      bit += found % 16 + extra;
      size += length;
    }
    return {bit, size, reach, GOES_ON};
  }
};
