// An FSST symbol table, and finding the longest symbol that some text begins with.
//
// vortex-data tests a column for equality by encoding the constant and comparing codes, so ours must be
// the very codes that it would make. They are if we always take the longest symbol, no two symbols of
// three bytes or more share a `long_slot`, and no symbol of several bytes ends in a zero byte.
#pragma once
#include "vortex/write/found.cuh"

constexpr u32 ESCAPE = 255, MOST_SYMBOLS = 255, LONGEST_SYMBOL = 8;

// A symbol table as the file stores it. The lengths after the last symbol are 0.
struct Symbols {
  u64 words[256];
  u8 lengths[256];
};
static_assert(sizeof(Symbols) == SYMBOLS_BYTES);

struct Match {
  u32 code, length;
};

__device__ inline u64 prefix(u64 word, u32 length) { return word & ~0ull >> (64 - 8 * length); }

constexpr u32 LONG_SLOTS = 2048;

// The FSST paper's hash of a symbol's first three bytes.
__device__ inline u32 long_slot(u64 word) {
  const u32 start = word & 0xFFFFFF;
  return (start * 2971215073u ^ start >> 15) % LONG_SLOTS;
}

// Finds symbols through tables in shared memory. Where a pair lies in `pairs` varies from run to
// run, but what is found does not.
struct Matcher {
  static constexpr u32 PAIR_BITS = 10, PAIR_SLOTS = 1 << PAIR_BITS;

  u64 words[256];
  u32 pairs[PAIR_SLOTS];    // two bytes, and below them a code; or 0, since no pair ends in a zero byte
  u16 by_slot[LONG_SLOTS];  // a length, and below it a code; or 0
  u8 by_byte[256];

  __device__ static u32 pair_slot(u64 word) { return u16(word) * 0x9E3779B1u >> (32 - PAIR_BITS); }

  // The whole block must call.
  __device__ void load(const Symbols& symbols) {
    __syncthreads();
    for (u32 k = threadIdx.x; k < LONG_SLOTS; k += blockDim.x) by_slot[k] = 0;
    for (u32 k = threadIdx.x; k < PAIR_SLOTS; k += blockDim.x) pairs[k] = 0;
    for (u32 k = threadIdx.x; k < 256; k += blockDim.x) by_byte[k] = ESCAPE;
    __syncthreads();
    for (u32 code = threadIdx.x; code < MOST_SYMBOLS; code += blockDim.x) {
      const u64 word = words[code] = symbols.words[code];
      const u32 length = symbols.lengths[code];
      if (length == 1) by_byte[word] = code;
      if (length > 2) by_slot[long_slot(word)] = length << 8 | code;
      for (u32 slot = pair_slot(word); length == 2 && atomicCAS(&pairs[slot], 0u, u32(word) << 8 | code);) {
        slot = (slot + 1) % PAIR_SLOTS;
      }
    }
    __syncthreads();
  }

  // `word` is the start of a text, with zeros after its end. No symbol of several bytes can match those.
  __device__ Match longest(u64 word) const {
    const u32 entry = by_slot[long_slot(word)];
    if (entry && words[u8(entry)] == prefix(word, entry >> 8)) return {u8(entry), entry >> 8};
    for (u32 slot = pair_slot(word); pairs[slot]; slot = (slot + 1) % PAIR_SLOTS) {
      if (pairs[slot] >> 8 == u16(word)) return {u8(pairs[slot]), 2};
    }
    return {by_byte[u8(word)], 1};
  }
};
