// The known method: a warp per cell and 384 Gauss-Legendre nodes, with the node table in global memory.
// An affine cell takes a difference of normal CDFs and the upward recurrence instead.
__device__ inline void affine_moments(const double* c, double* moments) {
  const double precision = 1 + c[3] * c[3], mean = -c[2] * c[3] / precision, root = sqrt(0.5 * precision);
  const double height = exp(-0.5 * c[2] * c[2] / precision);
  double edges[2], cdfs[2];
  for (int side = 0; side < 2; ++side) {
    const double x = (c[side] - mean) * root;
    edges[side] = height * exp(-x * x);
    cdfs[side] = 0.5 * erfc(-x);
  }
  double before = 0, moment = height * (cdfs[1] - cdfs[0]) * 1.772453850905516 / root;
  for (int k = 0; k <= MAX_DEGREE; ++k) {
    moments[k] = moment;
    const double next = mean * moment + (k * before + edges[0] - edges[1]) / precision;
    before = moment;
    moment = next;
    for (int side = 0; side < 2; ++side) edges[side] *= isfinite(c[side]) ? c[side] : 0;
  }
}

extern "C" __global__ void baseline(const double* cells, const double* nodes, const double* weights,
                                    long long count, double* moments) {
  const long long cell = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (cell >= count) return;
  const double* c = cells + 6 * cell;
  if (c[4] == 0 && c[5] == 0) {
    if (threadIdx.x % 32 == 0) affine_moments(c, moments + cell * (MAX_DEGREE + 1));
    return;
  }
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
