// The format's hybrid of repeated and bit-packed runs, which holds levels, indices and some bools.
//
// Each run's header gives the place of the next. So one warp first walks all of a page's headers,
// checks them, and leaves a mark for every TILE values. Then any warp can start from a mark.
#pragma once
#include "encode/copying.cuh"

__device__ inline u32 this_lane() { return threadIdx.x % WARP; }

struct Runs {
  const u8* data;
  u32 size;
  u16 width;   // bits, up to 32
  u16 is_old;  // the BIT_PACKED encoding: no headers, and the highest bit first
};

// A run's header, and the number of its first value.
struct Mark {
  u32 at, first;
};

struct Run {
  u32 count, header_bytes;
  u64 bytes;  // with the header
  bool is_packed;

  // The run is cut after `wanted` values, since the last one may claim padding that it lacks.
  __device__ Run(const u8* header, u32 width, u32 wanted) {
    u32 byte = header[0], number = byte & 127;
    for (header_bytes = 1; byte & 128 && header_bytes < 5; ++header_bytes) {
      byte = header[header_bytes];
      number |= (byte & 127) << 7 * header_bytes;
    }
    is_packed = number & 1;
    count = least<u64>(u64(number >> 1) << 3 * is_packed, wanted);
    bytes = header_bytes + (u64(is_packed ? count : 1) * width + 7) / 8;
  }
};

constexpr u32 WINDOW_BYTES = 16 * WARP, LONGEST_HEADER = 8;

// Returns whether the runs hold `total` values. `mark_of(t)` is the mark for value TILE * t.
// Headers are read through `window`, this warp's WINDOW_BYTES of shared memory.
template <typename MarkOf>
__device__ bool mark_runs(Runs runs, u32 total, uint4* window, MarkOf mark_of) {
  if (runs.is_old) return true;
  const u32 skew = reinterpret_cast<u64>(runs.data) % 16;
  u32 at = 0, first = 0, window_at = 0, window_end = 0;
  while (first < total) {
    if (at >= runs.size) return false;
    if (skew + at + LONGEST_HEADER > window_end) {
      window_at = (skew + at) & ~15u, window_end = window_at + WINDOW_BYTES;
      const u32 mine = window_at + 16 * this_lane();
      __syncwarp();
      if (mine < skew + runs.size + LONGEST_HEADER) {
        window[this_lane()] = *reinterpret_cast<const uint4*>(runs.data - skew + mine);
      }
      __syncwarp();
    }
    const u8* header = reinterpret_cast<const u8*>(window) + (skew + at - window_at);
    const Run run(header, runs.width, total - first);
    if (!run.count || run.bytes > runs.size - at) return false;
    if (run.is_packed && run.count >= 256 && run.count <= 8 * TILE) {
      // Writers cut long stretches into runs of one size, so each lane tries one further on.
      const u64 my_at = at + this_lane() * run.bytes;
      const u32 my_first = first + this_lane() * run.count;
      bool is_alike = my_at + run.bytes <= runs.size && my_first + run.count <= total;
      for (u32 k = 0; is_alike && k < run.header_bytes; ++k) is_alike = runs.data[my_at + k] == header[k];
      const u32 others = ~__ballot_sync(WHOLE_WARP, is_alike), alike = others ? __ffs(others) - 1 : WARP;
      for (u32 t = (my_first + TILE - 1) / TILE; this_lane() < alike && t * TILE < my_first + run.count; ++t) {
        mark_of(t) = {u32(my_at), my_first};
      }
      at += alike * run.bytes, first += alike * run.count;
      continue;
    }
    for (u32 t = (first + TILE - 1) / TILE + this_lane(); t * TILE < first + run.count; t += WARP) {
      mark_of(t) = {at, first};
    }
    at += run.bytes, first += run.count;
  }
  return true;
}

__device__ inline u32 lowest_bits(u32 word, u32 count) { return word & u32((1ull << count) - 1); }

__device__ inline u32 packed_value(const u8* data, u64 bit, u32 width) {
  const u64 address = reinterpret_cast<u64>(data) + bit / 8;
  const u32* words = reinterpret_cast<const u32*>(address & ~3ull);
  return lowest_bits(__funnelshift_r(words[0], words[1], 8 * u32(address % 4) + u32(bit % 8)), width);
}

__device__ inline u32 repeated_value(const u8* body, u32 width) {
  return lowest_bits(four_bytes(body), (width + 7) & ~7u);
}

// Whether one repeated run holds all values from the mark up to `end`. If so, `value` is set to its
// value.
__device__ inline bool is_one_value(Runs runs, Mark mark, u32 end, u32& value) {
  if (runs.is_old) return false;
  const Run run(runs.data + mark.at, runs.width, end - mark.first);
  value = repeated_value(runs.data + mark.at + run.header_bytes, runs.width);
  return !run.is_packed && mark.first + run.count == end;
}

// The warp puts `count` values, from number `start` on, into shared memory. `mark_runs` must have
// checked the runs.
template <typename T>
__device__ void expand_runs(Runs runs, Mark mark, u32 start, u32 count, T* out) {
  const u32 end = start + count;
  for (u32 v = start + this_lane(); runs.is_old && v < end; v += WARP) {
    const u64 bit = u64(v) * runs.width;
    const u32 two_bytes = runs.data[bit / 8] << 8 | runs.data[bit / 8 + 1];
    out[v - start] = lowest_bits(two_bytes >> (16 - bit % 8 - runs.width), runs.width);
  }
  for (u32 at = mark.at, first = mark.first; !runs.is_old && first < end;) {
    const Run run(runs.data + at, runs.width, end - first);
    const u8* body = runs.data + at + run.header_bytes;
    const u32 from = greatest(first, start) + this_lane(), stop = first + run.count;
    if (run.is_packed) {
#pragma unroll 4
      for (u32 v = from; v < stop; v += WARP) {
        out[v - start] = packed_value(body, u64(v - first) * runs.width, runs.width);
      }
    } else {
      const u32 value = repeated_value(body, runs.width);
      for (u32 v = from; v < stop; v += WARP) out[v - start] = value;
    }
    at += run.bytes, first = stop;
  }
  __syncwarp();
}
