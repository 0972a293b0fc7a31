// LZ4, with a warp for each stream. Its matches reach back across any edge, so it cannot be split.
#include "decode/codecs/lz_decode.cuh"

// An element is a token with two lengths, the literal, and the match's offset. A length of 15 goes
// on in further bytes, up to the first that is not 255. The last element ends after its literal.
struct Lz4 {
  static constexpr bool HAS_PAIRS = true;
  static constexpr u32 LAST_MATCH_START = 12, LAST_MATCH_END = 5;
  static constexpr u32 GOES_ON = 15, SHORTEST_MATCH = 4;

  __device__ static Hop hop(u32 first, u32 second, const Input& input, u32 at) {
    const Element element = read_short(first | second << 8, input, at);
    return element.size ? Hop::over(element) : Hop{0};
  }

  __device__ static Element read_short(u32 head, const Input& input, u32 at) {
    const u32 literal_code = head >> 4 & 15, match_code = head & 15;
    const u32 more_literal = literal_code == GOES_ON ? head >> 8 & 255 : 0, literal_length = literal_code + more_literal;
    const u32 literal_start = at + 1 + (literal_code == GOES_ON), literal_end = literal_start + literal_length;
    const u8* after = input.bytes + least(literal_end, input.end);
    const u32 more_match = match_code == GOES_ON ? after[2] : 0;
    const u32 size = more_literal == 255 || more_match == 255 ? 0 : literal_end + 2 + (match_code == GOES_ON) - at;
    return {size, literal_start, literal_length, SHORTEST_MATCH + match_code + more_match, u32(after[0] | after[1] << 8)};
  }

  // Moves `at` past the length's further bytes. Returns whether they end, with a possible length.
  __device__ static bool read_length(const Input& input, u32& at, u32& length) {
    for (bool goes_on = length == GOES_ON; goes_on; ++at) {
      if (at >= input.end || length > MAX_STREAM_BYTES) return false;
      length += input.bytes[at];
      goes_on = input.bytes[at] == 255;
    }
    return length <= MAX_STREAM_BYTES - SHORTEST_MATCH;
  }

  __device__ static Element read(const Input& input, u32 start) {
    u32 at = start + 1, literal_length = input.bytes[start] >> 4, match_length = input.bytes[start] & 15;
    if (!read_length(input, at, literal_length) || literal_length > input.end - at) return {};
    const u32 literal_start = at;
    at += literal_length;
    if (at == input.end) return {at - start, literal_start, literal_length};
    const u32 offset = input.four_bytes(at) & 0xFFFF;
    at += 2;
    if (at > input.end || !read_length(input, at, match_length)) return {};
    return {at - start, literal_start, literal_length, SHORTEST_MATCH + match_length, offset};
  }
};

__device__ __noinline__ bool decode_block(const u8* source, u32 size, u8* target, u32 decoded_size) {
  const Input input(source, size);
  return decode<Lz4>(input, {in_global(target), decoded_size, 0, decoded_size}, {input.start, 0});
}

// Hadoop puts a block's decoded and stored sizes before it, highest byte first, and may repeat that.
__device__ inline bool decode_frames(const Stream& stream) {
  const Input input(stream.source, stream.size);
  const auto size_at = [&](u32 at) { return __byte_perm(input.four_bytes(at), 0, 0x0123); };
  Place place = {input.start, 0};
  while (input.end - place.in >= 8) {
    const u32 decoded_size = size_at(place.in), size = size_at(place.in + 4), block = place.in + 8;
    if (size > input.end - block || decoded_size > stream.decoded_size - place.out) return false;
    if (!size || !decode_block(input.bytes + block, size, stream.target + place.out, decoded_size)) return false;
    place = {block + size, place.out + decoded_size};
  }
  return place.in == input.end && place.out == stream.decoded_size;
}

extern "C" __global__ void __launch_bounds__(WARP) decode_lz4(const Stream* streams, u32 tries_frames) {
  const Stream stream = streams[blockIdx.x];
  if (tries_frames && decode_frames(stream)) return;
  if (!decode_block(stream.source, stream.size, stream.target, stream.decoded_size)) report_damage(stream);
}
