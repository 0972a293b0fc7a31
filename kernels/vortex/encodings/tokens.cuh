// FSST and OnPair.
#pragma once
#include "decode/nodes/tokens.cuh"

template <typename T, typename Offsets>
struct Fsst {
  i64 length;
  const u8 *codes, *symbols, *symbol_lengths;
  i64 symbol_count;
  Offsets offsets;

  static constexpr u32 MAX_BYTES = 8, ESCAPE = 255, LITERAL = 256;

  // Token c is a symbol, and token LITERAL + c is the byte c.
  __device__ Dictionary dictionary(u32* shared, Faults&) const {
    Token* tokens = reinterpret_cast<Token*>(shared);
    u8* bytes = reinterpret_cast<u8*>(shared + 2 * LITERAL);
    for (u32 code = threadIdx.x; code < LITERAL; code += blockDim.x) {
      const u32 size = code < symbol_count ? load(symbol_lengths + code) : 0;
      const bool is_sound = 1 <= size && size <= MAX_BYTES;
      for (u32 k = 0; is_sound && k < size; ++k) bytes[8 * code + k] = load(symbols + 8 * code + k);
      tokens[code] = code == ESCAPE ? Token{} : is_sound ? Token::of(8 * code, size) : Token::bad(BAD_CODE);
      bytes[8 * LITERAL + code] = code;
      tokens[LITERAL + code] = Token::of(8 * LITERAL + code, 1);
    }
    return {tokens, shared + 2 * LITERAL};
  }

  __device__ u32 lead() const { return u64(codes) % 16; }

  // A byte is a literal exactly when an odd number of escapes precede it.
  __device__ u32 token_start(u32 k, u32 floor) const {
    u32 run = k;
    while (run > floor && load(codes + run - 1) == ESCAPE) --run;
    return k - (k - run) % 2;
  }

  template <u32 COUNT>
  __device__ void read(Dictionary dictionary, i64 k, u32 begin, u32 end, u32 floor, Token (&tokens)[COUNT],
                       Faults&) const {
    static_assert(COUNT == 8 || COUNT == 16);
    u64 words[COUNT / 8];
    for (u32 j = 0; j < COUNT / 8; ++j) words[j] = load(reinterpret_cast<const u64*>(codes + k) + j);
    bool is_literal = token_start(k + begin, floor) != k + begin;
#pragma unroll
    for (u32 j = 0; j < COUNT; ++j) {
      const u32 code = u8(words[j / 8] >> j % 8 * 8);
      if (j - begin < end - begin) {
        tokens[j] = dictionary.tokens[is_literal ? LITERAL + code : code];
        is_literal = !is_literal && code == ESCAPE;
      }
    }
  }
};

// With IN_SHARED the dictionary is copied to shared memory. Otherwise it is read where it lies.
template <typename T, bool IN_SHARED, typename Offsets, typename Codes, typename Bounds>
struct OnPair {
  i64 length;
  u64 data, size;
  Offsets offsets;
  Codes codes;
  Bounds bounds;

  static constexpr u32 MAX_BYTES = MAX_TOKEN_BYTES;

  __device__ u32 token_count() const { return bounds.length - 1; }

  __device__ Token token(u32 code, Faults& faults) const {
    const u64 start = index_at(bounds, code, faults), stop = index_at(bounds, code + 1, faults);
    const bool is_sound = start <= stop && stop <= size && stop - start <= MAX_BYTES;
    return is_sound ? Token::of(data % 4 + start, stop - start) : Token::bad(BAD_OFFSET);
  }

  __device__ Dictionary dictionary(u32* shared, Faults& faults) const {
    const u32* stored = reinterpret_cast<const u32*>(data - data % 4);
    if constexpr (!IN_SHARED) return {nullptr, stored};
    Token* tokens = reinterpret_cast<Token*>(shared);
    u32* words = shared + token_count() + 1;
    const u32 word_count = (data % 4 + size + 3) / 4;
#pragma unroll 8
    for (u32 k = threadIdx.x; k < word_count; k += JOIN_BLOCK) words[k] = load(stored + k);
#pragma unroll 4
    for (u32 code = threadIdx.x; code < token_count(); code += JOIN_BLOCK) tokens[code] = token(code, faults);
    if (threadIdx.x == 0) tokens[token_count()] = Token::bad(BAD_CODE);
    return {tokens, words};
  }

  __device__ u32 lead() const { return 0; }
  __device__ u32 token_start(u32 k, u32) const { return k; }

  template <u32 COUNT>
  __device__ void read(Dictionary dictionary, i64 k, u32 begin, u32 end, u32, Token (&tokens)[COUNT],
                       Faults& faults) const {
    const auto look_up = [&](u32 j) {
      const auto item = codes.get(u32(k) / COUNT * COUNT | j, faults);
      const u32 code = u64(item.value) < token_count() ? item.value : token_count();
      if (!item.valid) return;
      if constexpr (IN_SHARED) tokens[j] = dictionary.tokens[code];
      else tokens[j] = code < token_count() ? token(code, faults) : Token::bad(BAD_CODE);
    };
    if (end - begin == COUNT) {
#pragma unroll
      for (u32 j = 0; j < COUNT; ++j) look_up(j);
    } else {
#pragma unroll
      for (u32 j = 0; j < COUNT; ++j) {
        if (j - begin < end - begin) look_up(j);
      }
    }
  }
};
