// One tile of a block's output, written by one thread block.
//
// Each byte has a link in shared memory: the distance to the byte that it copies. A link that leads
// below the tile is to earlier output, and one that leads past it is to a literal.
// 1. Each run of literals and each match puts its link at its first byte.
// 2. The other bytes take the link of their run.
// 3. Each byte follows links until one leaves the tile. None of this needs the tiles before.
// 4. Once those are written, each byte is fetched. Only this step is serial within a stream.
#pragma once
#include "decode/codecs/zstd_blocks.cuh"

namespace zstd {

// Output that is this far below a tile is fetched while the tiles in between are still at work.
constexpr i32 NEAR = NEAR_TILES * TILE;
constexpr u32 BATCH = 8;
static_assert(TILE % (BATCH * TILE_THREADS) == 0);

struct Tile {
  const Block& block;
  u32 number;
  i32 start, size;  // within the block
  i32* links;
  u32* run_starts;  // a bit for each byte

  // Every 32nd byte counts as a start, so that no byte has to search far for its run.
  __device__ void mark_run(i32 from, i32 to, i32 link) const {
    from = greatest(from - start, 0);
    to = least(to - start, size);
    if (from >= to) return;
    atomicOr(run_starts + from / 32, 1u << from % 32);
    for (; from < to; from = (from | 31) + 1) links[from] = link;
  }

  __device__ void mark_runs() const {
    const Sequence* sequences = block.sequences;
    const u32 count = block.sequence_count, last = block.tile_sequences[number + 1];
    const u32 frame_position = block.frame_position;
    const Recent recent = block.before;
    for (u32 k = block.tile_sequences[number] + threadIdx.x; k <= last; k += TILE_THREADS) {
      const Sequence before = k ? sequences[k - 1] : Sequence{}, own = sequences[least(k, count - 1)];
      const i32 from = k ? before.last_byte + 1 : 0, first_literal = before.literals_end;
      const i32 match = k < count ? from + i32(own.literals_end) - first_literal : MAX_BLOCK;
      mark_run(from, match, TILE + first_literal - (from - start));
      if (k == count) break;
      const u32 offset = recent.resolve(own.offset);
      const bool is_sound = offset && offset <= frame_position + match;
      if (!is_sound) block.set_fault();
      mark_run(match, own.last_byte + 1, is_sound ? -offset : NOWHERE);
    }
  }

  __device__ void spread_links() const {
    const u32 lane = threadIdx.x % WARP, up_to_lane = ~0u >> (31 - lane);
#pragma unroll 4
    for (i32 i = threadIdx.x; i < size; i += TILE_THREADS) {
      const u32 first = highest_bit((run_starts[u32(i) / 32] | 1) & up_to_lane);
      if (first != lane) links[i] = links[i - lane + first];
    }
  }

  // Threads shorten their links while others read them. That needs no barrier, as the old link and
  // the new lead to the same byte, and it makes a chain of n links take about log n steps.
  __device__ void follow_links() const {
    volatile i32* shared = links;
    for (i32 i = threadIdx.x; i < size; i += TILE_THREADS) {
      for (i32 source = i + shared[i]; u32(source) < TILE;) {
        source += shared[source];
        shared[i] = source - i;
      }
    }
  }

  // Writes the bytes whose sources are near, or the others.
  template <bool IS_NEAR>
  __device__ void fetch() const {
    u8* target = block.target + start;
    const u8* literals = block.literals - TILE;
    const bool is_repeated = block.literal_form == REPEATED_BYTE;
    for (i32 first = threadIdx.x; first < size; first += BATCH * TILE_THREADS) {
      i32 bytes[BATCH];
#pragma unroll
      for (u32 k = 0; k < BATCH; ++k) {
        const i32 i = first + k * TILE_THREADS, source = i < size ? i + links[i] : NOWHERE;
        const bool is_near = -NEAR <= source && source < 0;
        const u8* from = IS_NEAR || source < 0 ? target + source : literals + (is_repeated ? TILE : source);
        bytes[k] = (IS_NEAR ? is_near : !is_near && source < NOWHERE) ? *from : -1;
      }
#pragma unroll
      for (u32 k = 0; k < BATCH; ++k) {
        if (bytes[k] >= 0) target[first + k * TILE_THREADS] = bytes[k];
      }
    }
  }

  __device__ void copy_literals() const {
    u8* target = block.target + start;
    const u8* literals = block.literals;
    const u32 stride = block.literal_form != REPEATED_BYTE;
#pragma unroll 8
    for (i32 i = threadIdx.x; i < size; i += TILE_THREADS) target[i] = __ldg(literals + (start + i) * stride);
  }

  static constexpr i32 NOWHERE = 1 << 30;  // the link of a damaged match, which is not written
};

// Waits until so many bytes of the stream are written, and visible to all threads.
__device__ inline void await(const volatile i32* written, i32 count) {
  if (threadIdx.x == 0) {
    for (i32 missing; (missing = count - *written) > 0;) {
#ifdef __CUDA_ARCH__
      if (missing > NEAR) __nanosleep(1000);
#endif
    }
    __threadfence();
  }
  __syncthreads();
}

// The stream's earlier tiles must have been started.
__device__ inline void write_tile(const Block& block, u32 number, volatile i32* written) {
  extern __shared__ i32 links[];
  __shared__ u32 run_starts[TILE / 32];
  const i32 start = number * TILE, position = block.stream_position + start;
  const Tile tile{block, number, start, least<i32>(block.size - start, TILE), links, run_starts};
  if (block.sequence_count) {
    for (u32 k = threadIdx.x; k < TILE / 32; k += TILE_THREADS) run_starts[k] = 0;
    __syncthreads();
    tile.mark_runs();
    __syncthreads();
    tile.spread_links();
    __syncthreads();
    tile.follow_links();
    await(written, position - NEAR);
    tile.fetch<false>();
    if (NEAR) {
      await(written, position);
      tile.fetch<true>();
    }
  } else {
    tile.copy_literals();
    await(written, position);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    *written = position + tile.size;
  }
}

}  // namespace zstd
