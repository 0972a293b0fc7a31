// One tile of a block's output, written by one thread block.
//
// Each byte has a link in shared memory: the place in the tile of the byte that it copies. A link
// below the tile is to earlier output, and one past it is to a literal.
// 1. Each run of literals and each match links its first byte.
// 2. The other bytes count on from the start of their run.
// 3. Each byte follows links until one leaves the tile. None of this needs the tiles before.
// 4. Once those are written, each byte is fetched. Only this step is serial within a stream.
#pragma once
#include "decode/codecs/zstd_blocks.cuh"

namespace zstd {

// A thread loads BATCH bytes before it stores any. Links are padded to a whole sweep of such batches.
constexpr u32 SWEEP = BATCH * TILE_THREADS;
static_assert(TILE % SWEEP == 0);
// Output further below a tile than this is fetched while the tiles in between are still at work.
constexpr i32 NEAR = NEAR_TILES * TILE;
constexpr i32 ANY_LITERAL = 1 << 30;  // the link of padding, and of a damaged match

struct Tile {
  const Block* block;
  u8* target;
  const u8* linked_literals;  // such that a link past the tile is an index
  i32 last_literal;           // as a link
  i32 start, size;            // within the block
  i32 stream_position;
  u32 first_sequence, last_sequence;

  __device__ static Tile of(const Block& block, u32 number) {
    const i32 start = number * TILE;
    const u32 stored = block.literal_form == REPEATED_BYTE ? 1 : greatest(block.literal_count, 1u);
    return {&block,
            block.target + start,
            block.literals - TILE,
            i32(TILE + stored - 1),
            start,
            least<i32>(block.size - start, TILE),
            i32(block.stream_position + start),
            block.tile_sequences[number],
            block.tile_sequences[number + 1]};
  }

  // Every 32nd byte counts as a start, so that no byte has to search far for its run.
  __device__ void mark_run(i32* links, u32* run_starts, i32 from, i32 to, i32 distance) const {
    from = greatest(from, 0);
    to = least<i32>(to, TILE);
    if (from >= to) return;
    atomicOr(run_starts + u32(from) / 32, 1u << u32(from) % 32);
#pragma unroll 1
    for (; from < to; from = (from | 31) + 1) links[from] = from + distance;
  }

  __device__ void mark_runs(i32* links, u32* run_starts) const {
    const Sequence* sequences = block->sequences;
    const u32 count = block->sequence_count, frame_position = block->frame_position + start;
    const Recent recent = block->before;
    const auto load = [&](u32 k) { return k < count ? sequences[k] : Sequence{}; };
    u32 k = first_sequence + threadIdx.x;
    for (Sequence before = load(k - 1), own = load(k); k <= last_sequence; k += TILE_THREADS) {
      const i32 from = (k ? before.end() : 0) - start, first_literal = before.literals_end();
      const i32 match = k < count ? from + own.literals_end() - first_literal : size, end = own.end() - start;
      const u32 offset = recent.resolve(own.offset());
      if (k + TILE_THREADS <= last_sequence) before = load(k + TILE_THREADS - 1), own = load(k + TILE_THREADS);
      mark_run(links, run_starts, from, match, TILE + first_literal - from);
      const bool is_sound = k < count && offset - 1 < frame_position + match;
      if (!is_sound && k < count) block->set_fault();
      const i32 padded = (size + SWEEP - 1) / SWEEP * SWEEP;
      mark_run(links, run_starts, match, k < count ? end : padded, is_sound ? -offset : ANY_LITERAL);
    }
  }

  __device__ void spread_links(i32* links, const u32* run_starts) const {
    const u32 lane = threadIdx.x % WARP, up_to_lane = ~0u >> (31 - lane);
    for (i32 sweep = 0; sweep < size; sweep += SWEEP) {
      i32* mine = links + sweep + threadIdx.x;
      const u32* starts = run_starts + sweep / 32 + threadIdx.x / 32;
      i32 into_run[BATCH], found[BATCH];
#pragma unroll
      for (i32 k = 0; k < BATCH; ++k) {
        into_run[k] = lane - highest_bit((starts[k * TILE_THREADS / 32] | 1) & up_to_lane);
        found[k] = (mine - into_run[k])[k * TILE_THREADS] + into_run[k];
      }
#pragma unroll
      for (i32 k = 0; k < BATCH; ++k) {
        if (into_run[k]) mine[k * TILE_THREADS] = found[k];
      }
    }
  }

  // In each round a link becomes the one that it leads to, so a chain of n takes about log n rounds.
  __device__ void follow_links(i32* links) const {
    for (i32 sweep = 0; sweep < size; sweep += SWEEP) {
      i32* mine = links + sweep + threadIdx.x;
      u32 found[BATCH], lowest = ~0u;  // unsigned, so that only links within the tile are low
#pragma unroll
      for (i32 k = 0; k < BATCH; ++k) lowest = least(lowest, found[k] = mine[k * TILE_THREADS]);
      while (__syncthreads_or(lowest < TILE)) {
        lowest = ~0u;
#pragma unroll
        for (i32 k = 0; k < BATCH; ++k) {
          if (found[k] < TILE) found[k] = links[found[k]];
        }
        __syncthreads();
#pragma unroll
        for (i32 k = 0; k < BATCH; ++k) {
          mine[k * TILE_THREADS] = found[k];
          lowest = least(lowest, found[k]);
        }
      }
    }
  }

  // Steps 1 to 3, for a block that has sequences. A thread may then read the links of its own bytes.
  __device__ const i32* link() const {
    extern __shared__ i32 links[];
    __shared__ u32 run_starts[TILE / 32];
    for (u32 k = threadIdx.x; k < TILE / 32; k += TILE_THREADS) run_starts[k] = 0;
    __syncthreads();
    mark_runs(links, run_starts);
    __syncthreads();
    spread_links(links, run_starts);
    __syncthreads();
    follow_links(links);
    return links;
  }

  // The link of a byte in a block that has none.
  __device__ i32 own_literal(i32 i) const { return TILE + start + i; }

  // `load` gives the byte at a place in the tile, or a negative number to leave it.
  template <typename Load>
  __device__ void write(Load load) const {
    for (i32 first = threadIdx.x; first < size; first += SWEEP) {
      i32 bytes[BATCH];
#pragma unroll
      for (i32 k = 0; k < BATCH; ++k) bytes[k] = load(first + k * i32(TILE_THREADS));
      u8* mine = target + first;
      const i32 left = size - first;
#pragma unroll
      for (i32 k = 0; k < BATCH; ++k) {
        if (k * i32(TILE_THREADS) < left && bytes[k] >= 0) mine[k * TILE_THREADS] = bytes[k];
      }
    }
  }

  __device__ u8 linked(i32 link) const { return (link < 0 ? target : linked_literals)[least(link, last_literal)]; }
};

// Waits until so many bytes of the stream are written and visible. Says whether `hoped` are, too.
__device__ inline bool await(const volatile i32* written, i32 count, i32 hoped = 0) {
  i32 found = 0;
  if (threadIdx.x == 0) {
    while ((found = *written) < count) {
#ifdef __CUDA_ARCH__
      if (count - found > NEAR) __nanosleep(1000);
#endif
    }
    __threadfence();
  }
  return __syncthreads_or(threadIdx.x == 0 && found >= hoped);
}

// Writes one tile. The stream's earlier tiles must have been started.
__device__ inline void write_tile(const Tile tile, volatile i32* written) {
  const i32 position = tile.stream_position;
  if (tile.block->sequence_count) {
    const i32* links = tile.link();
    if (await(written, position - NEAR, position)) {
      tile.write([&](i32 i) { return tile.linked(links[i]); });
    } else {
      const auto is_near = [&](i32 i) { return u32(links[i]) >= u32(-NEAR); };
      tile.write([&](i32 i) { return is_near(i) ? u8(0) : tile.linked(links[i]); });
      await(written, position);
      tile.write([&](i32 i) { return is_near(i) ? tile.target[links[i]] : -1; });
    }
  } else {
    tile.write([&](i32 i) { return tile.linked_literals[least(tile.own_literal(i), tile.last_literal)]; });
    await(written, position);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    *written = position + tile.size;
  }
}

}  // namespace zstd
