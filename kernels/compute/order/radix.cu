// One pass of a stable radix sort of keys and their rows: count each tile's digits, scan the counts,
// and move every pair to its place. A block has a thread for each value of a digit.
#include "runtime/scan.cuh"

constexpr u32 WARPS = BLOCK / WARP, ROUNDS = TILE / BLOCK;

struct Pass {
  u64 count, shift, mask;

  template <typename Key>
  __device__ u32 digit(Key key) const { return u32(key >> shift) & u32(mask); }
};

// `counts` has a row for each digit, and in it an entry for each tile.
template <typename Key>
__device__ void count_digits(Pass pass, const Key* __restrict__ keys, u32* counts) {
  __shared__ u32 seen[BLOCK];
  seen[threadIdx.x] = 0;
  __syncthreads();
  const u64 first = u64(blockIdx.x) * TILE + threadIdx.x;
  Key mine[ROUNDS];
#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) mine[round] = keys[least(first + round * BLOCK, pass.count - 1)];
#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) {
    if (first + round * BLOCK < pass.count) atomicAdd(seen + pass.digit(mine[round]), 1u);
  }
  __syncthreads();
  if (threadIdx.x <= pass.mask) counts[u64(threadIdx.x) * gridDim.x + blockIdx.x] = seen[threadIdx.x];
}

// Each warp takes a digit, and replaces each of its counts by the sum of those before it.
extern "C" __global__ void scan_digits(u32* counts, u32 digits, u32 tiles, u32* totals) {
  constexpr u32 SHARE = 16;
  const u32 digit = global_thread() / WARP;
  if (digit >= digits) return;
  u32* row = counts + u64(digit) * tiles;
  u32 running = 0;
  for (u32 start = 0; start < tiles; start += WARP * SHARE) {
    const u32 first = start + threadIdx.x % WARP * SHARE;
    u32 mine[SHARE], sum = 0;
#pragma unroll
    for (u32 k = 0; k < SHARE; ++k) sum += mine[k] = first + k < tiles ? row[first + k] : 0;
    const u32 inclusive = warp_inclusive_sum(sum);
    u32 before = running + inclusive - sum;
#pragma unroll
    for (u32 k = 0; k < SHARE; ++k) {
      if (first + k < tiles) row[first + k] = before;
      before += mine[k];
    }
    running += __shfl_sync(WHOLE_WARP, inclusive, WARP - 1);
  }
  if (threadIdx.x % WARP == 0) totals[digit] = running;
}

// A tile is first sorted in shared memory, so that the pairs of one digit are written side by side.
// Without `rows`, they are 0, 1, 2 and so on.
template <typename Key>
__device__ void move_pairs(Pass pass, const Key* __restrict__ keys, const u32* __restrict__ rows, const u32* counts,
                           const u32* totals, Key* keys_out, u32* rows_out) {
  __shared__ u32 before[WARPS][BLOCK], targets[BLOCK];
  __shared__ Key staged[TILE];
  const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const u64 origin = u64(blockIdx.x) * TILE;
  const u32 size = least<u64>(TILE, pass.count - origin), first = warp * WARP * ROUNDS + lane;
  Key mine[ROUNDS];
#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) mine[round] = keys[origin + least(first + round * WARP, size - 1)];
  for (u32 other = 0; other < WARPS; ++other) before[other][threadIdx.x] = 0;
  __syncthreads();

  // Each key's place among those of its warp that have its digit.
  u32 places[ROUNDS];
#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) {
    if (first - lane + round * WARP >= size) continue;
    const bool is_inside = first + round * WARP < size;
    const u32 digit = is_inside ? pass.digit(mine[round]) : BLOCK;
    const u32 peers = __match_any_sync(WHOLE_WARP, digit), earlier = __popc(peers & ((1u << lane) - 1));
    const u32 seen = is_inside && !earlier ? atomicAdd(&before[warp][digit], u32(__popc(peers))) : 0;
    places[round] = __shfl_sync(WHOLE_WARP, seen, __ffs(peers) - 1) + earlier;
  }
  __syncthreads();

  const bool is_digit = threadIdx.x <= pass.mask;
  u32 in_tile = 0, unused;
  for (u32 other = 0; other < WARPS; ++other) in_tile += before[other][threadIdx.x];
  u32 start = block_exclusive_sum<BLOCK>(in_tile, unused);
  const u32 lower = block_exclusive_sum<BLOCK>(is_digit ? totals[threadIdx.x] : 0u, unused);
  if (is_digit) targets[threadIdx.x] = lower + counts[u64(threadIdx.x) * gridDim.x + blockIdx.x] - start;
  for (u32 other = 0; other < WARPS; ++other) {
    const u32 count = before[other][threadIdx.x];
    before[other][threadIdx.x] = start;
    start += count;
  }
  __syncthreads();

#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) {
    if (first + round * WARP < size) staged[places[round] += before[warp][pass.digit(mine[round])]] = mine[round];
  }
  __syncthreads();
  u32 to[ROUNDS];
#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) {
    const u32 at = round * BLOCK + threadIdx.x;
    if (at < size) keys_out[to[round] = targets[pass.digit(staged[at])] + at] = staged[at];
  }
  __syncthreads();
#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) {
    const u32 at = first + round * WARP;
    if (at < size) staged[places[round]] = rows ? rows[origin + at] : u32(origin + at);
  }
  __syncthreads();
#pragma unroll
  for (u32 round = 0; round < ROUNDS; ++round) {
    if (round * BLOCK + threadIdx.x < size) rows_out[to[round]] = staged[round * BLOCK + threadIdx.x];
  }
}

extern "C" __global__ void count_digits_4(Pass pass, const u32* keys, u32* counts) { count_digits(pass, keys, counts); }

extern "C" __global__ void count_digits_8(Pass pass, const u64* keys, u32* counts) { count_digits(pass, keys, counts); }

extern "C" __global__ void __launch_bounds__(BLOCK) move_pairs_4(Pass pass, const u32* keys, const u32* rows, const u32* counts,
                                                                 const u32* totals, u32* keys_out, u32* rows_out) {
  move_pairs(pass, keys, rows, counts, totals, keys_out, rows_out);
}

extern "C" __global__ void __launch_bounds__(BLOCK) move_pairs_8(Pass pass, const u64* keys, const u32* rows, const u32* counts,
                                                                 const u32* totals, u64* keys_out, u32* rows_out) {
  move_pairs(pass, keys, rows, counts, totals, keys_out, rows_out);
}
