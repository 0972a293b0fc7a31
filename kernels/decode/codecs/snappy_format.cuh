// Snappy's elements. The low two bits of the first byte, the tag, give the kind.
#pragma once
#include "decode/codecs/lz_parse.cuh"

struct Snappy {
  static constexpr bool HAS_PAIRS = false;
  static constexpr u32 LAST_MATCH_START = 0, LAST_MATCH_END = 0;
  enum Kind : u32 { LITERAL, NEAR_MATCH, MATCH, FAR_MATCH };
  // From this code on, a literal's length follows the tag, in 1 to 4 bytes.
  static constexpr u32 LENGTH_FOLLOWS = 60;

  __device__ static u32 match_size(u32 kind) { return __byte_perm(0x05030200, 0, kind); }
  __device__ static u32 length_in_tag(u32 kind, u32 code) { return kind == NEAR_MATCH ? code % 8 + 4 : code + 1; }

  __device__ static Hop hop(u32 head, const Input&, u32) {
    const u32 kind = head & 3, code = head >> 2 & 63;
    const u32 literal = code < LENGTH_FOLLOWS ? code * 0x100001 + 0x100402 : (head >> 8 & 255) * 0x100001 + 0x100403;
    const u32 match = length_in_tag(kind, code) * 0x100000 + match_size(kind) + 0x400;
    return {kind != LITERAL ? match : code > LENGTH_FOLLOWS ? 0 : literal};
  }

  __device__ static Element read_short(u32 head, const Input& input, u32 at) {
    const u32 kind = head & 3, code = head >> 2 & 63, second = head >> 8 & 255;
    u32 offset = kind == NEAR_MATCH ? code >> 3 << 8 | second : head >> 8 & 0xFFFF;
    if (kind == FAR_MATCH) offset = input.four_bytes(at + 1);
    const bool is_literal = kind == LITERAL, follows = is_literal && code == LENGTH_FOLLOWS;
    const u32 length = follows ? second + 1 : length_in_tag(kind, code), header = 1 + follows;
    return {is_literal ? header + length : match_size(kind), at + header, is_literal ? length : 0, is_literal ? 0 : length, offset};
  }

  __device__ static Element read(const Input& input, u32 at) {
    const u32 head = input.four_bytes(at), after_tag = input.four_bytes(at + 1), code = head >> 2 & 63, left = input.end - at;
    if ((head & 3) != LITERAL || code <= LENGTH_FOLLOWS) {
      const Element element = read_short(head, input, at);
      return element.size <= left ? element : Element{};
    }
    const u32 header = 2 + code - LENGTH_FOLLOWS, last = after_tag & ~0u >> 8 * (5 - header);
    if (header >= left || last >= left - header) return {};
    return {header + last + 1, at + header, last + 1};
  }

  // A stream opens with its decoded size, 7 bits to a byte. If that is wrong, this gives the
  // input's end, from which nothing decodes.
  __device__ static Place first_place(const Input& input, u32 decoded_size) {
    u64 stated = 0;
    for (u32 k = 0; k < 5 && input.start + k < input.end; ++k) {
      const u8 byte = input.bytes[input.start + k];
      stated |= u64(byte & 127) << 7 * k;
      if (byte < 128) return {stated == decoded_size ? input.start + k + 1 : input.end, 0};
    }
    return {input.end, 0};
  }
};
