// Snappy's elements. The low two bits of the first byte, the tag, give the kind.
#pragma once
#include "decode/codecs/lz_parse.cuh"

enum Kind : u32 { LITERAL, NEAR_MATCH, MATCH, FAR_MATCH };
// From this code on, a literal's length less one follows the tag, in 1 to 4 bytes.
constexpr u32 LENGTH_FOLLOWS = 60;

// For a length in the next byte, it gives the hop as if that byte were 0.
__device__ constexpr Hop hop_of_tag(u32 tag) {
  const u32 kind = tag % 4, code = tag / 4;
  if (kind == NEAR_MATCH) return Hop::over({2, 0, 0, code % 8 + 4});
  if (kind != LITERAL) return Hop::over({kind == MATCH ? 3u : 5u, 0, 0, code + 1});
  if (code < LENGTH_FOLLOWS) return Hop::over({code + 2, 0, code + 1});
  return code == LENGTH_FOLLOWS ? Hop::over({3, 0, 1}) : Hop{0};
}

struct TagHops {
  Hop of[256] = {};

  __device__ constexpr TagHops() {
    for (u32 tag = 0; tag < 256; ++tag) of[tag] = hop_of_tag(tag);
  }
};

__device__ constexpr TagHops TAG_HOPS;

struct Snappy {
  static constexpr bool HAS_PAIRS = false;
  static constexpr u32 LAST_MATCH_START = 0, LAST_MATCH_END = 0;

  __device__ static Hop hop(u32 tag, u32 second, const Input&, u32) {
    Hop found = {__ldg(&TAG_HOPS.of[tag].bits)};
    if (tag == 4 * LENGTH_FOLLOWS) found.bits += second * Hop::LITERAL_BYTE;
    return found;
  }

  __device__ static Element read_short(u64 head, const Input& input, u32 at) {
    const Hop own = hop(head & 255, head >> 8 & 255, input, at);
    const u32 tag = head & 255, kind = tag % 4, size = own.size(), length = own.length();
    // The bytes after the tag, and for a near match also the tag's top three bits.
    const u32 offset = (u32(head >> 8) & ~0u >> (40 - 8 * size) % 32) | (kind == NEAR_MATCH ? tag >> 5 << 8 : 0);
    return {size, at + size - length, kind == LITERAL ? length : 0, kind == LITERAL ? 0 : length, offset};
  }

  __device__ static Element read(const Input& input, u32 at) {
    const u32 head = input.four_bytes(at), after_tag = input.four_bytes(at + 1), code = head >> 2 & 63, left = input.end - at;
    if ((head & 3) != LITERAL || code <= LENGTH_FOLLOWS) {
      const Element element = read_short(u64(after_tag) << 8 | (head & 255), input, at);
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
