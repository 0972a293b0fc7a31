// The expectation of a polynomial over each cell. A block reads its rows word by word, and then
// each thread sums one row.
#include "moments/input.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK)
expect(const double* __restrict__ moments, u64 count, u32 degrees, Input polynomials, i64 term_stride, u32 terms,
       double* __restrict__ results) {
  extern __shared__ double products[];
  const u64 first = u64(blockIdx.x) * BLOCK;
  const u32 rows = least<u64>(count - first, BLOCK), pitch = terms | 1;
#pragma unroll 4
  for (u32 at = threadIdx.x; at < rows * terms; at += BLOCK) {
    const u32 row = at / terms, k = at % terms;
    products[row * pitch + k] = moments[(first + row) * degrees + k] * polynomials.at(first + row, k * term_stride);
  }
  __syncthreads();
  if (threadIdx.x >= rows) return;
  double sum = 0;
  for (u32 k = 0; k < terms; ++k) sum += products[threadIdx.x * pitch + k];
  results[first + threadIdx.x] = sum * OVER_TWO_PI;
}
