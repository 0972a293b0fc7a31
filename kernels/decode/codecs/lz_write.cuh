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

#ifndef ROWS
#define ROWS 8
#endif
#ifndef PIPELINED
#define PIPELINED 1
#endif
constexpr u32 BATCH = ROWS * WARP;
// Batches start at a sector's edge, since reading a half-written sector means waiting for DRAM.
constexpr u32 SECTOR = 32;
constexpr u32 MARKED_BYTES = 8192, MOST_WINDOW_LENGTH = MARKED_BYTES - SECTOR;
// A part takes 2 bytes of input on average, but the last element may reach beyond the window.
constexpr u32 MOST_PARTS = WINDOW / 2 + 4;
// Sources in the input are told from those in the output by adding this.
constexpr i32 IN_INPUT = 1 << 30;

struct Parts {
  u32 marks[MARKED_BYTES / WARP];
  i32 distances[MOST_PARTS];
  i32 sources[BATCH];
};

// A window's output, counted from the sector in which it starts.
struct Frame {
  u8* bytes;
  i32 start, end;  // of the elements' output
  i32 from, to;    // of what this warp may write

  __device__ Frame(const Output& output, u32 first, u32 last) {
    start = reinterpret_cast<u64>(output.bytes + first) % SECTOR;
    bytes = output.bytes + first - start;
    end = start + (last - first);
    from = start + i32(output.from - first);
    to = start + least(output.to - first, last - first);
  }
};

// Whether the bytes of a match that this warp writes come from bytes that it has written.
__device__ inline bool is_in_reach(i32 start, const Element& element, i32 from, i32 to) {
  if (start >= to || start + i32(element.match_length) <= from) return true;
  return start > from && element.offset - 1 < u32(start) - u32(from);
}

template <typename Format>
__device__ inline bool list_parts(const Input& input, const Segments& segments, const Route& route, const Frame& frame, Parts& parts) {
  __syncwarp();
  for (u32 word = lane(); word < (frame.end + BATCH - 1) / BATCH * ROWS; word += WARP) parts.marks[word] = 0;
  __syncwarp();
  i32* distance = parts.distances + route.parts_before;
  u32 out = frame.start + route.length_before;
  const auto add = [&](i32 to_source, u32 length) {
    atomicOr(&parts.marks[out / WARP], 1u << out % WARP);
    *distance++ = to_source;
    out += length;
  };
  bool is_sound = true;
  for (u32 at = route.start; at < route.end;) {
    const Element element = Format::read_short(segments.own_head(at), input, at);
    const i32 to_literal = IN_INPUT + (element.literal_start - route.window) - out;
    if (element.match_length) is_sound &= is_in_reach(out + element.literal_length, element, frame.from, frame.to);
    if (Format::HAS_PAIRS && element.literal_length) add(to_literal, element.literal_length);
    if (Format::HAS_PAIRS) add(-element.offset, element.match_length);
    else add(element.match_length ? -element.offset : to_literal, element.length());
    at += element.size;
  }
  __syncwarp();
  return __all_sync(WHOLE_WARP, is_sound);
}

// `shared` has an entry for each byte of the batch, and sources count from its entry `skipped`.
__device__ inline void leave_batch(i32 (&sources)[ROWS], i32* shared, u32 skipped) {
  while (true) {
    u32 nearest = sources[0];
#pragma unroll
    for (u32 row = 1; row < ROWS; ++row) nearest = least<u32>(nearest, sources[row]);
    if (!__any_sync(WHOLE_WARP, nearest < BATCH)) return;
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) shared[row * WARP + lane()] = sources[row];
    __syncwarp();
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) {
      if (u32(sources[row]) < BATCH) sources[row] = (shared + skipped)[sources[row]];
    }
    __syncwarp();
  }
}

__device__ inline void write_parts(const u8* window, const Frame& frame, Parts& parts) {
  const i32 first = greatest(frame.start, frame.from);
  const u32 count = frame.to - first, up_to_lane = WHOLE_WARP >> (WARP - 1 - lane());
  const i32* distances = parts.distances - 1;
  u8 bytes[ROWS];
  const auto store = [&](i32 batch) {
    u8* own = frame.bytes + batch + lane();
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) {
      if (batch + row * WARP + lane() - first < count) own[row * WARP] = bytes[row];
    }
    __syncwarp();
  };
  i32 batch = 0;
  for (; batch < frame.to; batch += BATCH) {
    // Sources count from the first byte that is not yet written. Idle lanes load the window's first.
    const i32 origin = greatest(batch, first);
    i32 sources[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) {
      const u32 marks = parts.marks[u32(batch) / WARP + row], at = batch + row * WARP + lane();
      sources[row] = at - first < count ? at - origin + distances[__popc(marks & up_to_lane)] : IN_INPUT - origin;
      distances += __popc(marks);
    }
    leave_batch(sources, parts.sources, origin - batch);
    // The batch before this one is stored only now, so that its loads had time to arrive.
    if (PIPELINED && batch) store(batch - BATCH);
    const u64 in_output = reinterpret_cast<u64>(frame.bytes + origin), in_input = reinterpret_cast<u64>(window) + origin - IN_INPUT;
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) {
      bytes[row] = *reinterpret_cast<const u8*>((sources[row] < 0 ? in_output : in_input) + sources[row]);
    }
    if (!PIPELINED) store(batch);
  }
  if (PIPELINED) store(batch - BATCH);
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
  if (!is_in_reach(match, element, output.from, output.to)) return false;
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
