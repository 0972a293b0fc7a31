// Finds the elements in a window of 1 KiB of input, although each gives the place of the next.
//
// 1. Each lane takes a segment and goes through it backwards. For every byte it notes the hop that
//    would follow if an element started there: where the chain leaves the segment, and with how
//    much output. That is the element's own share plus the hop of its successor, which is known.
// 2. The true chain then crosses the window in one hop for each segment.
//
// Nothing is guessed. Chains that start at a wrong byte often join the true one, but in a regular
// stream, such as that of consecutive integers, they can run beside it for ever.
#pragma once
#include "decode/codecs/lz.cuh"
#include "runtime/scan.cuh"

constexpr u32 WINDOW = WARP * SEGMENT, SEGMENT_WORDS = SEGMENT / 4;
static_assert(SEGMENT == 2 * sizeof(uint4));

// Three counts in a word, so that one addition joins two hops. All are 0 at a long element.
struct Hop {
  static constexpr u32 FIELD = 1024;
  static constexpr u32 LITERAL_BYTE = 1 + FIELD * FIELD;  // what one more of them adds
  u32 bits;

  __device__ static constexpr Hop over(const Element& element) {
    const u32 parts = (element.literal_length > 0) + (element.match_length > 0);
    return {element.size + FIELD * (parts + FIELD * element.length())};
  }

  __device__ u32 size() const { return bits % FIELD; }
  __device__ u32 parts() const { return bits / FIELD % FIELD; }  // literals and matches
  __device__ u32 length() const { return bits / FIELD / FIELD; }
};

// A lane has a column, and thus a bank of shared memory, to itself. The last row is for a segment's
// first byte. Until that is filled in, it holds zeros for the successors beyond the segment.
struct Hops {
  Hop rows[SEGMENT][WARP];

  __device__ Hop from(u32 at) const { return rows[(at - 1) % SEGMENT][at / SEGMENT]; }
  __device__ Hop& own(u32 at) { return rows[(at - 1) % SEGMENT][lane()]; }
  // The size 0 wraps around, and so it gets zeros too.
  __device__ Hop after(u32 at, u32 size) const { return (rows + at + 1)[least(size - 2, SEGMENT - 2 - at)][lane()]; }
};

// A lane's part of a window, and the word after it.
struct Segment {
  u32 start, words[SEGMENT_WORDS + 1];

  __device__ static Segment of(const Input& input, u32 window) {
    const u32 start = window + lane() * SEGMENT;
    // A lane past the end loads the window's first segment. Nobody follows its hops.
    const uint4* vectors = reinterpret_cast<const uint4*>(input.bytes + (start < input.end ? start : window));
    const uint4 low = vectors[0], high = vectors[1];
    return {start, {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w, vectors[2].x}};
  }

  __device__ u32 byte(u32 at) const { return __byte_perm(words[at / 4], 0, 0x4440 + at % 4); }
};

template <typename Format>
__device__ inline void find_hops(const Input& input, const Segment& segment, Hops& hops) {
  __syncwarp();
  hops.own(0) = {0};
  // No element is a single byte, so two neighbours can wait for their successors at once.
#pragma unroll
  for (i32 pair = SEGMENT - 2; pair >= 0; pair -= 2) {
    Hop found[2];
#pragma unroll
    for (u32 k = 0; k < 2; ++k) {
      const u32 at = pair + k;
      found[k] = Format::hop(segment.byte(at), segment.byte(at + 1), input, segment.start + at);
      if (at + 2 < SEGMENT) found[k].bits += hops.after(at, found[k].size()).bits;
    }
    hops.own(pair) = found[0];
    hops.own(pair + 1) = found[1];
  }
  __syncwarp();
}

// The elements of a window that the warp takes in one go.
struct Route {
  u32 window;
  Place next;       // of the first element that is not taken
  bool is_blocked;  // that element has to be read by itself
  // This lane's elements, and how many parts and bytes of output the lanes before it have.
  u32 start, end, parts_before, length_before;
};

// Finds the elements that start before `limit`, which is a segment's edge or the input's end, and
// that have at most `most_length` bytes of output together.
__device__ inline Route find_route(const Input& input, const Hops& hops, Place place, u32 limit, u32 most_length) {
  const u32 window = place.window(), last = least(limit - window, WINDOW);
  u32 at = place.in - window, entry = WINDOW;
  while (at < last) {
    const u32 size = hops.from(at).size();
    if (!size) break;
    if (at / SEGMENT == lane()) entry = at;
    at += size;
  }
  const Hop own = entry < WINDOW ? hops.from(entry) : Hop{0};
  const u32 sums = warp_inclusive_sum(own.length() * Hop::FIELD + own.parts());
  const u32 start = window + entry, end = start + own.size(), length = sums / Hop::FIELD;
  const bool is_taken = own.bits && end <= input.end && length <= most_length;
  const u32 takers = __ballot_sync(WHOLE_WARP, is_taken);
  if (!takers) return {window, place, true};
  const u32 last_taker = WARP - 1 - __clz(takers);
  const Place next = {__shfl_sync(WHOLE_WARP, end, last_taker), place.out + __shfl_sync(WHOLE_WARP, length, last_taker)};
  return {window, next, at < last, start, is_taken ? end : start, sums % Hop::FIELD - own.parts(), length - own.length()};
}

// Chooses between windows and single elements. Long elements seldom come alone, and a window that
// ends after a few short ones costs more than reading those one by one.
struct Pace {
  static constexpr u32 LONG = 256, PATIENCE = 4;
  u32 singles = 1;

  __device__ bool wants_window(const Input& input, Place place) const { return !singles && input.end - place.in >= SEGMENT; }
  __device__ void note(const Route& route) { singles = route.is_blocked ? PATIENCE : 0; }
  __device__ void note(const Element& element) { singles = element.length() > LONG ? PATIENCE : singles - (singles > 0); }
};
