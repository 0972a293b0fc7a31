// Strings whose bytes are tokens of a dictionary, to be joined.
//
// A token node has `length` codes, and row i is codes offsets[i] to offsets[i + 1].
//     dictionary(shared)       called by the whole block, to prepare what `read` needs
//     lead()                   code k is aligned for `read` when k + lead() is a multiple of its count
//     token_start(k, floor)    k, or the code before it if k only completes that one
//     read(dictionary, k, begin, end, floor, tokens)     tokens[j] of code k + j, from begin to end
// `floor` is an earlier code at which a token is known to start.
#pragma once
#include "decode/item.cuh"

// Bytes of the dictionary. A bad token is empty, and is a fault once it is used.
struct Token {
  u32 bits;

  __device__ static Token of(u32 offset, u32 length) { return {offset << 8 | length}; }
  __device__ static Token bad(Faults fault) { return {fault << 5}; }
  __device__ u32 offset() const { return bits >> 8; }
  __device__ u32 length() const { return bits & 31; }
  __device__ Faults faults() const { return bits >> 5 & 7; }
  static_assert((BAD_CODE | BAD_OFFSET) < 8 && MAX_TOKEN_BYTES < 32);
};

// The word before `words`, and the two after a token, may be loaded and ignored.
struct Dictionary {
  const Token* tokens;
  const u32* words;
};
