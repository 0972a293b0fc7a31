// Turning lengths into Arrow offsets in three steps: sum each tile, scan the sums, scan within each
// tile. The host reads the total after the second step, to choose between 32- and 64-bit offsets.
#include "runtime/scan.cuh"

constexpr u32 ROUNDS = TILE / BLOCK;

__device__ inline void sum_tile(const u32* lengths, u64 count, u64* sums) {
  u64 mine = 0, total;
  for (u32 round = 0; round < ROUNDS; ++round) {
    const u64 i = u64(blockIdx.x) * TILE + round * BLOCK + threadIdx.x;
    if (i < count) mine += lengths[i];
  }
  block_exclusive_sum<BLOCK>(mine, total);
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

extern "C" __global__ void sum_tiles(const u32* lengths, u64 count, u64* sums) { sum_tile(lengths, count, sums); }

struct Arrays {
  struct {
    u64* sums;
    u64 tiles;
  } each[ARRAYS];
};

// Replaces each sum by the sum of those before it, with one block for each array. Each warp takes a
// share, and its lanes take neighbours so that loads and stores coalesce.
extern "C" __global__ void scan_sums(Arrays arrays, u64* totals) {
  constexpr u32 AT_ONCE = 8;
  const auto [sums, tiles] = arrays.each[blockIdx.x];
  const u64 share = (tiles + BLOCK - 1) / BLOCK * WARP, lane = threadIdx.x % WARP;
  const u64 first = threadIdx.x / WARP * share, end = least(first + share, tiles);
  u64 mine = 0, total;
#pragma unroll 8
  for (u64 i = first + lane; i < end; i += WARP) mine += sums[i];
  u64 running = __shfl_sync(WHOLE_WARP, block_exclusive_sum<BLOCK>(mine, total), 0);
  for (u64 at = first; at < end; at += AT_ONCE * WARP) {
    u64 rows[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) rows[k] = at + k * WARP + lane < end ? sums[at + k * WARP + lane] : 0;
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) {
      const u64 through = warp_inclusive_sum(rows[k]);
      if (at + k * WARP + lane < end) sums[at + k * WARP + lane] = running + through - rows[k];
      running += __shfl_sync(WHOLE_WARP, through, WARP - 1);
    }
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// A thread sums ROUNDS neighbours; shared memory turns that into coalesced loads and stores.
template <typename Offset>
__device__ void write_offsets(const u32* lengths, u64 count, const u64* sums, Offset* offsets) {
  __shared__ Offset staged[TILE + TILE / ROUNDS];
  const auto slot = [](u32 i) { return i + i / ROUNDS; };  // padded against bank conflicts
  const u64 origin = u64(blockIdx.x) * TILE;
  for (u32 i = threadIdx.x; i < TILE; i += BLOCK) {
    staged[slot(i)] = origin + i < count ? lengths[origin + i] : 0;
  }
  __syncthreads();
  Offset* mine = staged + slot(threadIdx.x * ROUNDS);
  Offset sum = 0, total;
  for (u32 i = 0; i < ROUNDS; ++i) sum += mine[i];
  Offset running = (sums ? sums[blockIdx.x] : 0) + block_exclusive_sum<BLOCK>(sum, total);
  for (u32 i = 0; i < ROUNDS; ++i) {
    const Offset length = mine[i];
    mine[i] = running;
    running += length;
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < TILE && origin + i <= count; i += BLOCK) {
    offsets[origin + i] = staged[slot(i)];
  }
}

extern "C" __global__ void write_offsets_4(const u32* lengths, u64 count, const u64* sums, u32* out) {
  write_offsets(lengths, count, sums, out);
}

extern "C" __global__ void write_offsets_8(const u32* lengths, u64 count, const u64* sums, u64* out) {
  write_offsets(lengths, count, sums, out);
}

// Does all three steps for an input of one tile. The offsets are useless if the total needs 64
// bits.
extern "C" __global__ void write_few_offsets(const u32* lengths, u64 count, u32* out, u64* total) {
  sum_tile(lengths, count, total);
  write_offsets(lengths, count, static_cast<const u64*>(nullptr), out);
}
