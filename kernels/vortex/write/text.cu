// Strings and binary: where each row goes, as it is and as FSST codes; and then writing either.
//
// A thread takes a row. A long row is taken by its whole warp, a piece for each lane.
#include "runtime/scan.cuh"
#include "vortex/write/symbols.cuh"

constexpr u32 LONG_ROW = 2048, PIECE = 256;

struct Parsed {
  u32 codes, end;
};

// Encodes the symbols that start from `at` to `stop`, and writes their codes unless `out` is null.
__device__ inline Parsed encode(const Array& array, const Matcher& matcher, Bytes text, u32 at, u32 stop, u8* out) {
  u32 count = 0;
  while (at < stop) {
    const u64 word = array.word_at(text.data + at, text.size - at);
    const Match match = matcher.longest(word);
    if (out) out[count] = match.code;
    if (out && match.code == ESCAPE) out[count + 1] = word;
    count += 1 + (match.code == ESCAPE);
    at += match.length;
  }
  return {count, at};
}

// Each lane guesses that a symbol starts where its piece does, and tries again until it starts where the
// lane before it ended. Texts soon fall into step, so twice is usually enough. The whole warp must call.
__device__ inline u32 encode_long_row(const Array& array, const Matcher& matcher, Bytes text, u8* out) {
  const u32 lane = threadIdx.x % WARP;
  u32 total = 0;
  for (u32 first = 0; first < text.size;) {
    u32 start = least<u32>(first + lane * PIECE, text.size);
    const u32 stop = least<u32>(start + PIECE, text.size);
    Parsed own;
    for (bool is_stale = true; __any_sync(WHOLE_WARP, is_stale);) {
      if (is_stale) own = encode(array, matcher, text, start, stop, nullptr);
      const u32 due = __shfl_up_sync(WHOLE_WARP, own.end, 1);
      is_stale = lane > 0 && due != start;
      if (is_stale) start = due;
    }
    const u32 through = warp_inclusive_sum(own.codes);
    if (out) encode(array, matcher, text, start, stop, out + total + through - own.codes);
    total += __shfl_sync(WHOLE_WARP, through, WARP - 1);
    first = __shfl_sync(WHOLE_WARP, own.end, WARP - 1);
  }
  return total;
}

// Calls `take` in every lane with the lane of each long row, and its text and place. The whole warp must call.
template <typename Take>
__device__ inline void for_long_rows(Bytes text, u8* out, Take take) {
  for (u32 lanes = __ballot_sync(WHOLE_WARP, text.size > LONG_ROW); lanes; lanes &= lanes - 1) {
    const u32 lane = __ffs(lanes) - 1;
    const auto theirs = [&](u64 word) { return __shfl_sync(WHOLE_WARP, word, lane); };
    const Bytes row = {reinterpret_cast<const u8*>(theirs(u64(text.data))), theirs(text.size)};
    take(lane, row, reinterpret_cast<u8*>(theirs(u64(out))));
  }
}

// Gives the number of codes in each thread's row. The whole warp must call.
__device__ inline u32 encode_rows(const Array& array, const Matcher& matcher, Bytes text, u8* out) {
  u32 count = text.size > LONG_ROW ? 0 : encode(array, matcher, text, 0, text.size, out).codes;
  for_long_rows(text, out, [&](u32 owner, Bytes row, u8* row_out) {
    const u32 codes = encode_long_row(array, matcher, row, row_out);
    if (threadIdx.x % WARP == owner) count = codes;
  });
  return count;
}

// A job's `out` is its `Symbols`. These are at `a`, `b` and `c`, with room for one more than its rows.
struct Places {
  u32 *offsets, *code_offsets, *lengths;

  __device__ Places(const Array& array)
      : offsets(reinterpret_cast<u32*>(array.a)),
        code_offsets(reinterpret_cast<u32*>(array.b)),
        lengths(reinterpret_cast<u32*>(array.c)) {}
};

// Offsets within each tile. `sums` gets each tile's bytes, and below them its codes.
extern "C" __global__ void __launch_bounds__(BLOCK) measure_text(const Array* jobs, u32 job_count, u64* sums) {
  __shared__ Matcher matcher;
  const Tile tile = own_tile<TEXT_TILE>(jobs, job_count);
  const Array& array = tile.array;
  const Places places(array);
  const bool has_symbols = array.found->symbols;
  if (has_symbols) matcher.load(*reinterpret_cast<const Symbols*>(array.out));
  u64 sum = 0, more;
  for (u32 i = tile.begin + threadIdx.x; i - threadIdx.x < tile.end; i += BLOCK, sum += more) {
    const Bytes text = i < tile.end ? array.text(i) : Bytes{};
    const u64 own = text.size << 32 | (has_symbols ? encode_rows(array, matcher, text, nullptr) : 0);
    const u64 end = sum + block_exclusive_sum<BLOCK>(own, more) + own;
    if (i >= tile.end) continue;
    places.lengths[i] = text.size;
    places.offsets[i + 1] = end >> 32, places.code_offsets[i + 1] = end;
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// Adds the tiles before each to its offsets.
extern "C" __global__ void __launch_bounds__(BLOCK) place_text(const Array* jobs, u32 job_count, const u64* sums) {
  const Tile tile = own_tile<TEXT_TILE>(jobs, job_count);
  const Array& array = tile.array;
  const Places places(array);
  u64 own = 0, earlier;
  for (u32 k = threadIdx.x; k < tile.number; k += BLOCK) own += sums[array.first_tile + k];
  block_exclusive_sum<BLOCK>(own, earlier);
  for (u32 i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
    places.offsets[i + 1] += earlier >> 32, places.code_offsets[i + 1] += u32(earlier);
  }
  if (threadIdx.x == 0 && tile.number == 0) places.offsets[0] = places.code_offsets[0] = 0;
  if (threadIdx.x == 0 && tile.end == array.count) array.found->code_bytes = u32(earlier + sums[blockIdx.x]);
}

// Writes each row at its offset in `a`: as codes if `b` is a `Symbols`, or as it is if `b` is 0.
extern "C" __global__ void __launch_bounds__(BLOCK) write_text(const Array* jobs, u32 job_count) {
  __shared__ Matcher matcher;
  const Tile tile = own_tile<TEXT_TILE>(jobs, job_count);
  const Array& array = tile.array;
  if (array.b) matcher.load(*reinterpret_cast<const Symbols*>(array.b));
  const u32 lane = threadIdx.x % WARP;
  for (u32 i = tile.begin + threadIdx.x; i - lane < tile.end; i += BLOCK) {
    const Bytes text = i < tile.end ? array.text(i) : Bytes{};
    u8* out = array.out + (i < tile.end ? reinterpret_cast<const u32*>(array.a)[i] : 0);
    if (array.b) {
      encode_rows(array, matcher, text, out);
      continue;
    }
    for (u32 k = 0; text.size <= LONG_ROW && k < text.size; ++k) out[k] = text.data[k];
    for_long_rows(text, out, [&](u32, Bytes row, u8* row_out) {
      for (u64 k = lane; k < row.size; k += WARP) row_out[k] = row.data[k];
    });
  }
}
