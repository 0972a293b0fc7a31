// What surrounds the library's decoding of gzip (RFC 1952) and zlib (RFC 1950) streams.
#include "decode/codecs/gzip_deflate.cuh"

struct Stream {
  const u8* source;
  u64 size;
  u8* target;
  u64 decoded_size;
  u32* faults;
};

// A Deflate stream with some output, between a header and a checksum.
struct Member {
  u64 stream;
  const u8* source;
  u64 size;
  u8* target;
  u64 decoded_size;
  u64 checksum;
  u64 is_zlib;  // so the checksum is Adler-32, and not CRC-32
};

__device__ inline u32 little_endian(const u8* at, u32 size) {
  u32 value = 0;
  for (u32 k = 0; k < size; ++k) value |= u32(at[k]) << 8 * k;
  return value;
}

__device__ inline u32 crc_of(const u8* at, const u8* end) {
  u32 crc = ~0u;
  while (at < end) {
    crc ^= *at++;
    for (u32 bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
  }
  return ~crc;
}

// This function and the next return the byte after the header, or null if it is damaged.
__device__ inline const u8* skip_gzip_header(const u8* start, const u8* end) {
  constexpr u32 HAS_CRC = 2, HAS_EXTRA = 4, HAS_NAME = 8, HAS_COMMENT = 16, RESERVED = 0xE0;
  if (end - start < 10 || little_endian(start, 3) != 0x088B1F || start[3] & RESERVED) return nullptr;
  const u8* at = start + 10;
  if (start[3] & HAS_EXTRA) {
    if (end - at < 2 || end - at < 2 + little_endian(at, 2)) return nullptr;
    at += 2 + little_endian(at, 2);
  }
  for (u32 text = HAS_NAME; text <= HAS_COMMENT; text *= 2) {
    if (!(start[3] & text)) continue;
    while (at < end && *at) ++at;
    if (at++ == end) return nullptr;
  }
  if (!(start[3] & HAS_CRC)) return at;
  return end - at >= 2 && little_endian(at, 2) == (crc_of(start, at) & 0xFFFF) ? at + 2 : nullptr;
}

__device__ inline const u8* skip_zlib_header(const u8* at, const u8* end) {
  constexpr u32 DEFLATE = 8, LARGEST_WINDOW = 7, NEEDS_DICTIONARY = 32;
  if (end - at < 2 || at[0] % 16 != DEFLATE || at[0] / 16 > LARGEST_WINDOW) return nullptr;
  return (at[0] * 256 + at[1]) % 31 || at[1] & NEEDS_DICTIONARY ? nullptr : at + 2;
}

// Fills in the member that starts at `at`, and gives the byte after it, or null.
__device__ inline const u8* check_member(const u8* at, const u8* end, u64 room, Member& member) {
  __shared__ DeflateTables tables;
  member.is_zlib = *at != 0x1F;
  member.source = member.is_zlib ? skip_zlib_header(at, end) : skip_gzip_header(at, end);
  const u32 trailer_size = member.is_zlib ? 4 : 8;
  if (!member.source || end - member.source < trailer_size) return nullptr;
  DeflateCheck check(tables, member.source, end - trailer_size, room);
  const u8* trailer = check.run();
  if (!trailer) return nullptr;
  member.size = trailer - member.source;
  member.decoded_size = check.decoded;
  member.checksum = little_endian(trailer, 4);
  if (member.is_zlib) {
    member.checksum = __byte_perm(member.checksum, 0, 0x0123);
  } else if (little_endian(trailer + 4, 4) != check.decoded) {
    return nullptr;
  }
  // The CRC of nothing is 0, and its Adler-32 is 1.
  return check.decoded || member.checksum == member.is_zlib ? trailer + trailer_size : nullptr;
}

// Each stream gets a block of one warp. `counts` gets the number of members found, which may be
// more than `capacity`, and then a word for each stream that is 1 if the stream is sound.
extern "C" __global__ void __launch_bounds__(WARP)
    find_members(const Stream* streams, u64* counts, Member* members, u64 capacity) {
  const Stream stream = streams[blockIdx.x];
  const u8 *at = stream.source, *end = at + stream.size;
  u64 decoded = 0;
  while (at && at < end) {
    Member member{blockIdx.x, nullptr, 0, stream.target + decoded};
    at = check_member(at, end, stream.decoded_size - decoded, member);
    decoded += member.decoded_size;
    if (at && member.decoded_size && threadIdx.x == 0) {
      const u64 place = atomicAdd(counts, 1ull);
      if (place < capacity) members[place] = member;
    }
  }
  if (threadIdx.x != 0) return;
  const bool is_sound = at && decoded == stream.decoded_size;
  counts[1 + blockIdx.x] = is_sound;
  if (!is_sound) atomicOr(stream.faults, DAMAGED);
}

struct Copy {
  const u8* source;
  u32* target;
  u64 size;
};

// Each copy gets a block, and is rounded up to whole words.
extern "C" __global__ void copy_to_aligned(const Copy* copies) {
  const Copy copy = copies[blockIdx.x];
  const u32 skipped = reinterpret_cast<u64>(copy.source) % 4;
  const u32* words = reinterpret_cast<const u32*>(copy.source - skipped);
#pragma unroll 4
  for (u64 k = threadIdx.x; 4 * k < copy.size; k += blockDim.x) {
    copy.target[k] = __funnelshift_r(__ldg(words + k), __ldg(words + k + 1), 8 * skipped);
  }
}

struct Summed {
  const u8* data;
  u64 size;
  u64 expected;
  u32* faults;
};

// Each span gets a block. Adler-32 is the sum of the bytes, and the sum of all those running sums.
extern "C" __global__ void verify_adler(const Summed* spans) {
  constexpr u64 PRIME = 65521;
  const Summed span = spans[blockIdx.x];
  u64 plain = 0, running = 0;
#pragma unroll 4
  for (u32 k = threadIdx.x; k < span.size; k += BLOCK) {
    plain += span.data[k];
    running += u32(span.size - k) % u32(PRIME) * span.data[k];
  }
  block_exclusive_sum<BLOCK>(u64(plain), plain);
  block_exclusive_sum<BLOCK>(u64(running), running);
  const u64 found = (span.size + running) % PRIME << 16 | (1 + plain) % PRIME;
  if (threadIdx.x == 0 && found != span.expected) atomicOr(span.faults, DAMAGED);
}
