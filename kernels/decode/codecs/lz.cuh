// What Snappy and LZ4 have in common. A stream is a chain of elements, each of which adds bytes
// to the output: a literal, which follows in the stream, or a match, which repeats earlier output.
//
// The templates in the headers beside this take a Format, which has:
//   Element read(input, at)               any element; none if it does not end within the input
//   Element read_short(head, input, at)   one of at most a few hundred bytes, or else none. `head`
//                                         is the 4 bytes at `at`. It may run past the input's end.
//   LAST_MATCH_START, LAST_MATCH_END      how far before the output's end these must be
#pragma once
#include "runtime/types.cuh"

// The bytes of input that one lane parses.
constexpr u32 SEGMENT = SEGMENT_BYTES;

struct Stream {
  const u8* source;
  u8* target;
  u32* fault;
  u32 size, decoded_size;
  u32 first_chunk, first_piece;  // only Snappy has these
};

// Positions count from an aligned address, so that segments can be loaded as vectors.
struct Input {
  const u8* bytes;
  u32 start, end;

  __device__ Input(const u8* source, u32 size) {
    start = reinterpret_cast<u64>(source) % SEGMENT;
    bytes = source - start;
    end = start + size;
  }

  __device__ u32 four_bytes(u32 at) const {
    const u32* words = reinterpret_cast<const u32*>(bytes) + at / 4;
    return __funnelshift_r(words[0], words[1], 8 * at);
  }
};

// A warp writes the bytes from `from` up to `to`, and its matches may read only those.
struct Output {
  u8* bytes;
  u32 size, from, to;
};

// Where an element starts, in the input and in the output.
struct Place {
  u32 in, out;
};

struct Element {
  u32 size;  // in the input; 0 stands for no element
  u32 literal_start, literal_length;
  u32 match_length, offset;  // the match comes after the literal

  __device__ u32 length() const { return literal_length + match_length; }
};

// Blocks are single warps.
__device__ inline u32 lane() { return threadIdx.x; }
