// Writes the output of elements: that of one alone, or that of a window's many short ones.
//
// For a window the lanes share the bytes of output, not the elements, so all have the same work.
// 1. Each lane lists the parts (literals and matches) of its segment: it marks the part's first
//    byte in a bitmap of the output, and notes how far from there its source is.
// 2. For a batch of bytes, counting marks gives each byte its part, and so its source.
// 3. A byte whose source is in the same batch takes over that byte's source, until none is left.
//    This halves every chain in each round, be it within one match or through many.
// 4. All loads of the batch are now independent, and cost one wait for memory between them.
#pragma once
#include "decode/codecs/lz_parse.cuh"

constexpr u32 ROWS = 8, BATCH = ROWS * WARP;
// Batches start at a sector's edge, since reading a half-written sector means waiting for DRAM.
constexpr u32 SECTOR = 32;
// The bitmap limits the output of a window. A segment alone never has that much.
constexpr u32 MARKED_BYTES = 6144, MOST_WINDOW_LENGTH = MARKED_BYTES - SECTOR - BATCH;
// There is at most a part for every 2 bytes of input, but the last element may reach beyond the window.
constexpr u32 MOST_PARTS = WINDOW / 2 + 4;
// Sources in the input are told from those in the output by adding this.
constexpr i32 IN_INPUT = 1 << 30;

struct Parts {
  u32 marks[MARKED_BYTES / WARP];
  i32 distances[1 + MOST_PARTS];  // by the number of marks up to a byte
  union {
    u32 segments[SEGMENT_WORDS + 1][WARP];
    i32 sources[SECTOR + BATCH];
  };
};

// A window's output, counted from the sector in which it starts.
struct Frame {
  u8* bytes;
  i32 start;     // of the elements' output
  i32 from, to;  // of what this warp may write

  __device__ Frame(const Output& output, u32 first, u32 last) {
    start = reinterpret_cast<u64>(output.bytes + first) % SECTOR;
    bytes = output.bytes + first - start;
    from = start + i32(output.from - first);
    to = start + least(output.to - first, last - first);
  }
};

// Returns whether every match looks backwards.
template <typename Format>
__device__ inline bool list_parts(const Input& input, const Segment& segment, const Route& route, const Frame& frame, Parts& parts) {
  __syncwarp();
#pragma unroll
  for (u32 k = 0; k <= SEGMENT_WORDS; ++k) parts.segments[k][lane()] = segment.words[k];
#pragma unroll
  for (u32 word = 0; word < MARKED_BYTES / WARP; word += WARP) parts.marks[word + lane()] = 0;
  __syncwarp();
  i32* distance = parts.distances + 1 + route.parts_before;
  u32 out = frame.start + route.length_before;
  const auto add = [&](i32 to_source, u32 length) {
    atomicOr(&parts.marks[out / WARP], 1u << out % WARP);
    *distance++ = to_source;
    out += length;
  };
  i32 nearest = -1;
  for (u32 at = route.start; at < route.end;) {
    const u32 word = at % SEGMENT / 4;
    const u64 words = u64(parts.segments[word + 1][lane()]) << 32 | parts.segments[word][lane()];
    const Element element = Format::read_short(words >> at % 4 * 8, input, at);
    const i32 to_literal = IN_INPUT + (element.literal_start - route.window) - out, to_match = -element.offset;
    if (element.match_length) nearest = greatest(nearest, to_match);
    if constexpr (Format::HAS_PAIRS) {
      if (element.literal_length) add(to_literal, element.literal_length);
      add(to_match, element.match_length);
    } else {
      add(element.match_length ? to_match : to_literal, element.length());
    }
    at += element.size;
  }
  __syncwarp();
  return __all_sync(WHOLE_WARP, nearest < 0);
}

template <typename T>
__device__ inline T least_of(const i32 (&sources)[ROWS]) {
  T found = sources[0];
#pragma unroll
  for (u32 row = 1; row < ROWS; ++row) found = least<T>(found, sources[row]);
  return found;
}

// Places count from the batch's first byte that is to be written. This lane's first is at `own`.
__device__ inline void leave_batch(i32 (&sources)[ROWS], i32 own, Parts& parts) {
  i32* shared = parts.sources + SECTOR;
  while (__any_sync(WHOLE_WARP, least_of<u32>(sources) < BATCH)) {
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) (shared + own)[row * WARP] = sources[row];
    __syncwarp();
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) {
      if (u32(sources[row]) < BATCH) sources[row] = shared[sources[row]];
    }
    __syncwarp();
  }
}

// Returns whether all sources are within what this warp writes.
__device__ inline bool write_parts(const u8* window, const Frame& frame, Parts& parts) {
  const i32 first = greatest(frame.start, frame.from);
  const u32 up_to_lane = WHOLE_WARP >> (WARP - 1 - lane());
  const i32* distances = parts.distances;
  const u32* marks = parts.marks;
#pragma unroll 1
  for (; marks < parts.marks + first / WARP; ++marks) distances += __popc(*marks);
  for (i32 batch = first - first % SECTOR; batch < frame.to; batch += BATCH, marks += ROWS) {
    const i32 origin = greatest(batch, first), own = batch - origin + lane();
    const bool is_whole = batch == origin && batch + i32(BATCH) <= frame.to;
    const auto is_idle = [&](u32 row) { return own + row * WARP >= u32(frame.to - origin); };
    i32 sources[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) {
      sources[row] = own + row * WARP + distances[__popc(marks[row] & up_to_lane)];
      distances += __popc(marks[row]);
    }
    if (!is_whole) {
#pragma unroll
      for (u32 row = 0; row < ROWS; ++row) {
        if (is_idle(row)) sources[row] = IN_INPUT - origin;  // any byte that can be loaded
      }
    }
    if (__any_sync(WHOLE_WARP, least_of<i32>(sources) < frame.from - origin)) return false;
    leave_batch(sources, own, parts);
    u8* in_output = frame.bytes + origin;
    const u8* in_input = window + origin - IN_INPUT;
    u8 bytes[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) bytes[row] = *in_global((sources[row] < 0 ? in_output : in_input) + sources[row]);
    if (is_whole) {
#pragma unroll
      for (u32 row = 0; row < ROWS; ++row) (in_output + own)[row * WARP] = bytes[row];
    } else {
#pragma unroll
      for (u32 row = 0; row < ROWS; ++row) {
        if (!is_idle(row)) (in_output + own)[row * WARP] = bytes[row];
      }
    }
    __syncwarp();
  }
  return true;
}

// The two spans do not overlap. It may load a few bytes on either side of the source.
__device__ inline void copy_span(u8* target, const u8* source, u32 length) {
  constexpr u32 VECTOR = sizeof(uint4), IN_FLIGHT = 4;
  const u32 head = least<u32>(-reinterpret_cast<u64>(target) % VECTOR, length);
  const u32 vectors = (length - head) / VECTOR, tail = head + vectors * VECTOR;
  const u32 edge = lane() < VECTOR ? lane() : tail + lane() - VECTOR;
  const bool has_edge = edge < (lane() < VECTOR ? head : length);
  const u8 edge_byte = has_edge ? source[edge] : 0;
  const u32 skew = reinterpret_cast<u64>(source + head) % 4;
  const u32* words = reinterpret_cast<const u32*>(source + head - skew);
  for (u32 first = lane(); first < vectors; first += IN_FLIGHT * WARP) {
    u32 loaded[IN_FLIGHT][5];
#pragma unroll
    for (u32 k = 0; k < IN_FLIGHT; ++k) {
      const u32* own = words + 4 * least(first + k * WARP, vectors - 1);
#pragma unroll
      for (u32 word = 0; word < 5; ++word) loaded[k][word] = own[word];
    }
#pragma unroll
    for (u32 k = 0; k < IN_FLIGHT; ++k) {
      const auto word = [&](u32 n) { return __funnelshift_r(loaded[k][n], loaded[k][n + 1], 8 * skew); };
      if (first + k * WARP < vectors) reinterpret_cast<uint4*>(target + head)[first + k * WARP] = make_uint4(word(0), word(1), word(2), word(3));
    }
  }
  if (has_edge) target[edge] = edge_byte;
}

// The element lies within the output. Returns whether its match is in reach.
__device__ inline bool write_element(const Input& input, const Output& output, u32 out, const Element& element) {
  const u32 match = out + element.literal_length;
  if (const u32 from = greatest(out, output.from), to = least(match, output.to); from < to) {
    copy_span(output.bytes + from, input.bytes + element.literal_start + (from - out), to - from);
    __syncwarp();
  }
  const u32 end = least(match + element.match_length, output.to);
  if (end <= greatest(match, output.from)) return true;
  if (match < output.from || element.offset - 1 >= match - output.from) return false;
  // A match that overlaps itself repeats its first `offset` bytes, so each copy can be twice the last.
  const u8* source = output.bytes + match - element.offset;
  for (u32 at = match; at < end;) {
    const u32 length = least(end - at, at - match + element.offset);
    copy_span(output.bytes + at, source, length);
    __syncwarp();
    at += length;
  }
  return true;
}
