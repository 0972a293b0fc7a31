// Whether a column's rows contain a literal. A warp's rows lie end to end, so it searches them as one text.
//
// 1. Each lane loads 32 bytes of that text, and marks the places where the part's first four bytes are.
// 2. Each lane takes the marks that are in its own row from the other lanes, and compares the rest there.
//
// The whole warp must call, with rows in order. Every loop that has a shuffle ends for all lanes at once.
#pragma once
#include "compute/expressions/operations/text_search.cuh"

namespace utf8 {

constexpr u32 LANE_BYTES = 32, SWEEP_BYTES = WARP * LANE_BYTES;
constexpr u32 OVERHANG = LANE_BYTES + 4;  // how far past the warp's text its loads can reach
// Longer rows would leave too few lanes to compare at the marks of one sweep.
constexpr u32 MOST_SWEPT_BYTES = 8 * SWEEP_BYTES;

struct alignas(16) FourWords {
  u32 words[4];
};

// Bit k says whether the four bytes from `at + k`, under `mask`, are `start`.
__device__ inline u32 marks_of(const u8* at, u32 start, u32 mask) {
  const FourWords* loaded = reinterpret_cast<const FourWords*>(at);
  const FourWords low = loaded[0], high = loaded[1];
  const u32 after = loaded[2].words[0];
  const auto word = [&](u32 k) { return k < 4 ? low.words[k] : k < 8 ? high.words[k - 4] : after; };
  u32 marks = 0;
#pragma unroll
  for (u32 k = 0; k < LANE_BYTES; ++k) {
    if (((__funnelshift_r(word(k / 4), word(k / 4 + 1), 8 * (k % 4)) ^ start) & mask) == 0) marks |= 1u << k;
  }
  return marks;
}

// Returns the first place from `from` on that any lane has marked, or SWEEP_BYTES. `from` must be
// less than that.
__device__ inline u32 next_mark(u32 marks, u32 from) {
  const u32 lane = from / LANE_BYTES, near = __shfl_sync(WHOLE_WARP, marks, lane) & ~0u << from % LANE_BYTES;
  const u32 later = __ballot_sync(WHOLE_WARP, marks != 0) & ~1u << lane;
  const u32 owner = near || !later ? lane : __ffs(later) - 1, far = __shfl_sync(WHOLE_WARP, marks, owner);
  return near || later ? owner * LANE_BYTES + __ffs(near ? near : far) - 1 : SWEEP_BYTES;
}

// `swept` is aligned to 16 bytes, and the warp's text ends `size` bytes after it.
__device__ inline bool sweep(const u8* swept, u32 size, Text s, Text part) {
  const u32 known = least(part.length, 4u), mask = ~0u >> 8 * (4 - known);
  const u32 start = *reinterpret_cast<const u32*>(part.data) & mask;  // literals are padded to whole words
  // The places where a match could start in this lane's row, counted from the start of each sweep.
  int from = s.data - swept, last = from + int(s.length) - int(part.length);
  bool is_found = false;
#pragma unroll 1
  for (u32 done = 0; done < size; done += SWEEP_BYTES, from -= SWEEP_BYTES, last -= SWEEP_BYTES) {
    const u32 own = done + threadIdx.x % WARP * LANE_BYTES;
    const u32 marks = own < size ? marks_of(swept + own, start, mask) : 0;
    bool is_looking = !is_found && from < int(SWEEP_BYTES);
#pragma unroll 1
    do {
      const int at = next_mark(marks, is_looking ? greatest(from, 0) : 0);
      is_looking &= at <= least<int>(last, SWEEP_BYTES - 1);
      if (is_looking) {
        is_found = true;
#pragma unroll 1
        for (u32 k = known; is_found && k < part.length; ++k) is_found = swept[done + at + k] == part.data[k];
        from = at + 1;
      }
      is_looking &= !is_found && from < int(SWEEP_BYTES);
    } while (__any_sync(WHOLE_WARP, is_looking));
  }
  return is_found;
}

// Nothing after the text of `last_row` is read, so the warps at a column's two ends search row by row.
template <typename Offset>
__device__ inline bool row_contains(const View& column, u64 row, u64 last_row, Text part) {
  const Offset* offsets = reinterpret_cast<const Offset*>(column.offsets);
  const Offset start = offsets[row], stop = offsets[row + 1], end = offsets[last_row + 1];
  const Offset low = __shfl_sync(WHOLE_WARP, start, 0), high = __shfl_sync(WHOLE_WARP, stop, WARP - 1);
  const u32 skipped = reinterpret_cast<u64>(column.data + low) % 16;
  const Text s{column.data + start, u32(stop - start)};
  if (part.length && low >= skipped && end - high >= OVERHANG && high - low <= MOST_SWEPT_BYTES) {
    return sweep(column.data + low - skipped, high - low + skipped, s, part);
  }
  const bool is_found = contains(s, part);
  __syncwarp();
  return is_found;
}

}  // namespace utf8
