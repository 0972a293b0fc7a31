// Tiles of a few long streams. Fetching one tile after another would leave most of the GPU idle, so
// a whole window of a stream's tiles follows its links together, in global memory.
//
// A window has a word for each byte: an earlier place in the window, or the byte's complement.
#pragma once
#include "decode/codecs/zstd_tiles.cuh"

namespace zstd {

// The tile is at `place` in the window, and all output below the window is written.
__device__ inline void link_in_window(const Tile tile, i32* window, i32 place) {
  const i32* links = tile.block->sequence_count ? tile.link() : nullptr;
#pragma unroll 8
  for (i32 i = threadIdx.x; i < tile.size; i += TILE_THREADS) {
    const i32 link = links ? links[i] : tile.own_literal(i);
    window[place + i] = -place <= link && link < 0 ? place + link : ~i32(tile.linked(link));
  }
}

// Writes one sweep of a tile. As within a tile, links are shortened while others read them. That is
// quick if the bytes below are done or being followed too, so a thread block takes no more than this.
__device__ inline void follow_in_window(const Tile tile, volatile i32* window, i32 place, u32 sweep) {
  const i32 first = sweep * SWEEP + threadIdx.x, left = tile.size - first;
  volatile i32* mine = window + place + first;
  i32 found[BATCH];
#pragma unroll
  for (i32 k = 0; k < BATCH; ++k) found[k] = k * i32(TILE_THREADS) < left ? mine[k * TILE_THREADS] : -1;
  for (bool is_open = true; is_open;) {
    is_open = false;
    i32 next[BATCH];
#pragma unroll
    for (i32 k = 0; k < BATCH; ++k) next[k] = found[k] >= 0 ? window[found[k]] : -1;
#pragma unroll
    for (i32 k = 0; k < BATCH; ++k) {
      if (found[k] >= 0) mine[k * TILE_THREADS] = found[k] = next[k];
      is_open |= found[k] >= 0;
    }
  }
#pragma unroll
  for (i32 k = 0; k < BATCH; ++k) {
    if (k * i32(TILE_THREADS) < left) tile.target[first + k * TILE_THREADS] = ~found[k];
  }
}

}  // namespace zstd
