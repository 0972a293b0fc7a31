// Sums over rows that do not depend on the rows' order. `limits.py` has the format.
//
// Each lane of a warp adds its row's terms, all in the same order. A tile in shared memory holds 32
// terms of the 32 rows. Then each lane takes one term, rounds and sums it over the rows, and adds the
// two integers to the totals.
#pragma once
#include "runtime/types.cuh"

using TermTile = double[WARP][WARP + 1];

struct ExactSums {
  TermTile& tile;
  u64 *coarse, *fine;
  u32 staged = 0;

  __device__ void add(double term) {
    tile[staged][threadIdx.x % WARP] = term;
    if (++staged == WARP) flush();
  }

  __device__ void flush() {
    const u32 lane = threadIdx.x % WARP;
    __syncwarp();
    if (lane < staged) {
      double high = 0, low = 0;
#pragma unroll 8
      for (u32 row = 0; row < WARP; ++row) {
        const double term = tile[lane][row], rounded = (term + COARSE_ROUNDER) - COARSE_ROUNDER;
        high += rounded;
        low += ((term - rounded) + FINE_ROUNDER) - FINE_ROUNDER;
      }
      if (high != 0) atomicAdd(coarse + lane, u64(i64(high * double(1ull << COARSE_BITS))));
      if (low != 0) atomicAdd(fine + lane, u64(i64(low * double(1ull << FINE_BITS))));
    }
    __syncwarp();
    coarse += staged;
    fine += staged;
    staged = 0;
  }
};
