// What Snappy and LZ4 have in common. A stream is a chain of elements, each of which adds bytes
// to the output: a literal, which follows in the stream, or a match, which repeats earlier output.
//
// The templates in the headers beside this take a Format, which has:
//   Element read(input, at)               any element; none if it does not end within the input
//   Hop hop(first, second, input, at)     over the element that starts with these bytes, or none if
//                                         it is long. It may run past the input's end.
//   Element read_short(head, input, at)   an element that has a hop. `head` is the 5 bytes at `at`.
//   HAS_PAIRS                             whether an element has both a literal and a match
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

// Tells the compiler that a pointer is to global memory, which it cannot see if the pointer comes
// from a table.
template <typename T>
__device__ inline T* in_global(T* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// Positions count from an aligned address, so that segments can be loaded as vectors.
struct Input {
  const u8* bytes;
  u32 start, end;

  __device__ Input(const u8* source, u32 size) {
    start = reinterpret_cast<u64>(source) % SEGMENT;
    bytes = in_global(source) - start;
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

  __device__ u32 window() const { return in - in % SEGMENT; }
};

struct Element {
  u32 size;  // in the input; 0 stands for no element
  u32 literal_start, literal_length;
  u32 match_length, offset;  // the match comes after the literal

  __device__ constexpr u32 length() const { return literal_length + match_length; }
};

// Blocks are single warps.
__device__ inline u32 lane() { return threadIdx.x; }
