// The known method for finite cells: a warp per cell and 384 Gauss-Legendre nodes, with the node
// table in global memory.
extern "C" __global__ void baseline(const double* cells, const double* nodes, const double* weights,
                                    long long count, double* moments) {
  const long long cell = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (cell >= count) return;
  const double* c = cells + 6 * cell;
  const double centre = 0.5 * (c[0] + c[1]), radius = 0.5 * (c[1] - c[0]);
  double sums[MAX_DEGREE + 1] = {};
  for (int node = threadIdx.x % 32; node < 384; node += 32) {
    const double z = centre + radius * nodes[node], eta = ((c[5] * z + c[4]) * z + c[3]) * z + c[2];
    double term = weights[node] * exp(-0.5 * (z * z + eta * eta));
#pragma unroll
    for (int k = 0; k <= MAX_DEGREE; ++k, term *= z) sums[k] += term;
  }
#pragma unroll
  for (int k = 0; k <= MAX_DEGREE; ++k) {
    for (int distance = 16; distance; distance /= 2) sums[k] += __shfl_down_sync(~0u, sums[k], distance);
    if (threadIdx.x % 32 == 0) moments[cell * (MAX_DEGREE + 1) + k] = radius * sums[k];
  }
}
