// Parquet's hybrid of repeated and bit-packed runs, for levels, dictionary codes and bools.
//
// A block encodes one stream, BLOCK tiles at a time. Each tile of TILE numbers becomes one packed
// run or, if that is smaller, repeated runs, the last of which may go on through the next tiles.
#include "parquet/write/leaf.cuh"
#include "runtime/scan.cuh"

constexpr u32 SEGMENT = BLOCK * TILE, TILE_WORDS = TILE / 32;
static_assert(TILE == 8 * WARP, "a lane packs one group of 8");

enum class Source : u64 { DEFINITIONS, REPETITIONS, CODES, BOOLS };

struct Stream {
  const void* data;  // null for DEFINITIONS that are all the largest
  Source source;
  u64 count;
  u64 largest;  // of the levels, or of the whole dictionary's codes
  u8* target;

  __device__ u32 at(u64 i) const {
    if (source == Source::REPETITIONS || source == Source::BOOLS) return static_cast<const u8*>(data)[i];
    const u32 word = static_cast<const u32*>(data)[i];
    return source == Source::CODES ? word : word & ENDED ? word & 0xFF : largest;
  }
};

// Writes a repeated run and returns its size. With a null `out`, it only measures.
__device__ inline u32 put_repeated(u8* out, u32 length, u32 number, u32 width) {
  u32 size = 0;
  for (u32 rest = length << 1; rest; rest >>= 7, ++size) {
    if (out) out[size] = (rest & 127) | (rest > 127) << 7;
  }
  for (u32 shift = 0; shift < width; shift += 8, ++size) {
    if (out) out[size] = number >> shift;
  }
  return size;
}

// Up to SEGMENT numbers of a stream, with a bit for each one that starts a run.
struct Segment {
  const Stream& stream;
  u64 first;
  u32 count, width;
  const u32* starts;

  __device__ u32 next_start(u32 from) const {
    if (from >= count) return count;
    u32 word = from / 32, bits = starts[word] & ~0u << from % 32;
    while (!bits && 32 * ++word < count) bits = starts[word];
    return bits ? 32 * word + __ffs(bits) - 1 : count;
  }

  __device__ u32 put_repeated_runs(u32 tile, u8* out) const {
    u32 size = 0;
    for (u32 word = tile * TILE_WORDS; word < (tile + 1) * TILE_WORDS && 32 * word < count; ++word) {
      for (u32 bits = starts[word]; bits; bits &= bits - 1) {
        const u32 start = 32 * word + __ffs(bits) - 1, length = next_start(start + 1) - start;
        size += put_repeated(out ? out + size : out, length, out ? stream.at(first + start) : 0, width);
      }
    }
    return size;
  }

  __device__ u32 groups(u32 tile) const { return (least(count - tile * TILE, TILE) + 7) / 8; }

  // Writes a tile as one packed run. The whole warp must call it.
  __device__ void put_packed_run(u32 tile, u8* out) const {
    const u32 lane = threadIdx.x % WARP, start = tile * TILE + 8 * lane;
    if (lane == 0) out[0] = groups(tile) << 1 | 1;
    if (start >= count) return;
    u32 numbers[8];
#pragma unroll
    for (u32 k = 0; k < 8; ++k) numbers[k] = start + k < count ? stream.at(first + start + k) : 0;
    out += 1 + lane * width;
    u64 bits = 0;
    u32 filled = 0;
#pragma unroll
    for (u32 k = 0; k < 8; ++k) {
      bits |= u64(numbers[k]) << filled;
      for (filled += width; filled >= 8; filled -= 8, bits >>= 8) *out++ = bits;
    }
  }
};

// Encodes a segment, and returns its size to every thread.
__device__ inline u32 put_segment(const Stream& stream, u64 first, u32 width, u8* out) {
  __shared__ u32 starts[SEGMENT / 32], tile_starts[BLOCK];
  __shared__ bool is_packed[BLOCK];
  const Segment segment = {stream, first, u32(least<u64>(stream.count - first, SEGMENT)), width, starts};
  const u32 tile = threadIdx.x, tiles = (segment.count + TILE - 1) / TILE;
  if (tile < tiles) {
    for (u32 word = 0; word < TILE_WORDS; ++word) starts[tile * TILE_WORDS + word] = 0;
  }
  __syncthreads();
  // A thread compares 8 neighbours, which makes a byte of the bitmap.
  for (u32 start = 8 * threadIdx.x; start < segment.count; start += 8 * BLOCK) {
    u32 before = start ? stream.at(first + start - 1) : 0, bits = !start;
#pragma unroll
    for (u32 k = 0; k < 8; ++k) {
      const u32 number = start + k < segment.count ? stream.at(first + start + k) : before;
      bits |= (number != before) << k;
      before = number;
    }
    reinterpret_cast<u8*>(starts)[start / 8] = bits;
  }
  __syncthreads();
  u32* const own = starts + tile * TILE_WORDS;
  u32 size = tile < tiles ? 1 + segment.groups(tile) * width : 0, runs = 0;
  for (u32 word = 0; word < TILE_WORDS && tile < tiles; ++word) runs += __popc(own[word]);
  is_packed[tile] = runs * (1 + (width + 7) / 8) > size;
  __syncthreads();
  // No repeated run goes into a packed tile, or comes out of one.
  if (tile < tiles && (is_packed[tile] || (tile && is_packed[tile - 1]))) own[0] |= 1;
  __syncthreads();
  if (tile < tiles && !is_packed[tile]) size = segment.put_repeated_runs(tile, nullptr);
  u32 total;
  tile_starts[tile] = block_exclusive_sum<BLOCK>(size, total);
  if (tile < tiles && !is_packed[tile]) segment.put_repeated_runs(tile, out + tile_starts[tile]);
  __syncthreads();
  for (u32 other = threadIdx.x / WARP; other < tiles; other += BLOCK / WARP) {
    if (is_packed[other]) segment.put_packed_run(other, out + tile_starts[other]);
  }
  __syncthreads();
  return total;
}

// Early pages use only a dictionary's early entries, and so need fewer bits.
__device__ inline u32 bits_of_codes(const Stream& stream) {
  __shared__ u32 all;
  if (threadIdx.x == 0) all = 0;
  __syncthreads();
  u32 mine = 0;
#pragma unroll 8
  for (u64 i = threadIdx.x; i < stream.count; i += BLOCK) mine |= static_cast<const u32*>(stream.data)[i];
  atomicOr(&all, mine);
  __syncthreads();
  return all;
}

// Codes begin with their width, and bools with the size of their runs.
extern "C" __global__ void encode_runs(const Stream* streams, u64* sizes) {
  const Stream stream = streams[blockIdx.x];
  const u32 width = 32 - __clz((stream.source == Source::CODES ? bits_of_codes(stream) : stream.largest) | 1);
  if (!stream.data && stream.source == Source::DEFINITIONS) {
    if (threadIdx.x == 0) sizes[blockIdx.x] = put_repeated(stream.target, stream.count, stream.largest, width);
    return;
  }
  u64 size = stream.source == Source::CODES ? 1 : stream.source == Source::BOOLS ? 4 : 0;
  for (u64 first = 0; first < stream.count; first += SEGMENT) {
    size += put_segment(stream, first, width, stream.target + size);
  }
  if (threadIdx.x) return;
  if (stream.source == Source::CODES) stream.target[0] = width;
  if (stream.source == Source::BOOLS) *reinterpret_cast<u32*>(stream.target) = size - 4;
  sizes[blockIdx.x] = size;
}
