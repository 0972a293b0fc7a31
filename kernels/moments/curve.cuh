// A cell's eta for `march`. Its terms can cancel almost entirely, so it is recentred by Horner's rule
// with each rounding error carried along.
#pragma once
#include "moments/march.cuh"

__device__ inline Precise multiply_add(Precise a, double z, Precise c) {
  const double product = a.high * z;
  const Precise sum = exact_sum(product, c.high);
  return {sum.high, fma(a.low, z, fma(a.high, z, -product)) + (sum.low + c.low)};
}

struct CompensatedCurve {
  Cubic eta;
  double z, end;

  __device__ static bool can_follow(const Cubic& eta, double from, double to) {
    const Cubic sizes{fabs(eta.c0), fabs(eta.c1), fabs(eta.c2), fabs(eta.c3)};
    return sizes.at(greater(greater(-from, to), 1)) <= COMPENSATED_SIZE;
  }

  __device__ void begin(double start, double leg_end) {
    z = start;
    end = leg_end;
  }

  __device__ Panel ahead(double stride) const {
    const double left_over = end - z;
    return over(fabs(left_over) <= stride ? left_over : (z + copysign(stride, left_over)) - z);
  }

  __device__ Panel over(double step) const {
    const Precise c3{eta.c3, 0}, b2 = multiply_add(c3, z, {eta.c2, 0}), a2 = multiply_add(c3, z, b2);
    const Precise b1 = multiply_add(b2, z, {eta.c1, 0}), e1 = multiply_add(a2, z, b1);
    const Precise b0 = multiply_add(b1, z, {eta.c0, 0}), e0 = exact_sum(b0.high, b0.low);
    const Cubic entry{e0.high, e1.high + e1.low, fma(eta.c3, z, a2.high) + a2.low, eta.c3};
    return Panel({z, 0}, step, entry.stretched(step), e0.low);
  }

  __device__ bool advance(const Panel& panel) {
    const bool is_last = panel.step == end - z;
    z += panel.step;
    return !is_last;
  }
};

// Finds a start near the integrand's highest point, by a few Gauss-Newton steps. Once the largest
// part is summed, the rest is cheap to integrate or to skip.
template <typename Sum>
__device__ inline Outset find_outset(const Cubic& cubic, double from, double to) {
  const auto inside = [&](double z) { return lesser(greater(z, from), to); };
  double z = inside(0), gradient, curvature;
#pragma unroll 1
  for (int round = 0; round < OUTSET_ROUNDS; ++round) {
    const double eta = cubic.at(z), felt = Sum::damping(eta), slope = felt == eta ? cubic.slope_at(z) : 0;
    gradient = fma(felt, slope, z);
    curvature = fma(slope, slope, 1.0);
    const double next = inside(z - gradient / curvature), move = next - z;
    z = next;
    gradient = fma(curvature, move, gradient);
    if (move * move * curvature < 0.1) break;
  }
  const double stride = 2 * FIRST_RISE / (fabs(gradient) + sqrt(fma(gradient, gradient, 2 * FIRST_RISE * curvature)));
  return {z, greater(stride, fabs(z) * 0x1p-50)};
}
