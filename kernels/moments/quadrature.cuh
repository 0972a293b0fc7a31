// One cell's moments, by Gauss-Legendre panels whose error is bounded in advance.
//
// A cell is halved until each panel either passes the bound or provably adds nothing. A typical
// cell is a single panel. `cpu.py` is the same method; the constants come from `rule.py`.
// Compiled without contraction: the error-free sums below rely on each rounding.
#pragma once
#include "runtime/types.cuh"

struct Cell {
  double left, right, c0, c1, c2, c3;
};

// A number to about 32 digits.
struct Precise {
  double high, low;
};

__device__ inline Precise exact_sum(double a, double b) {
  const double sum = a + b, part = sum - a;
  return {sum, (a - (sum - part)) + (b - part)};
}

__device__ inline Precise multiply_add(Precise a, Precise z, Precise c) {
  const double product = a.high * z.high;
  const double error = fma(a.high, z.low, fma(a.low, z.high, fma(a.high, z.high, -product)));
  const Precise sum = exact_sum(product, c.high);
  return exact_sum(sum.high, sum.low + error + c.low);
}

// On a panel z = centre + radius t, and q = q_centre + d[0] t + ... + d[5] t^6, for t in [-1, 1].
struct Panel {
  double centre, radius, q_centre, q_least, d[6];

  __device__ Panel(const Cell& cell, double from, double to) {
    // The cubic's terms can cancel almost entirely, so it is recentred in double-double.
    const Precise z = exact_sum(0.5 * from, 0.5 * to), c3{cell.c3, 0};
    const Precise b2 = multiply_add(c3, z, {cell.c2, 0}), b1 = multiply_add(b2, z, {cell.c1, 0});
    const Precise eta = multiply_add(b1, z, {cell.c0, 0}), a2 = multiply_add(c3, z, b2);
    const double h = 0.5 * (to - from);
    const double e0 = eta.high, e1 = multiply_add(a2, z, b1).high * h;
    const double e2 = multiply_add(c3, z, a2).high * h * h, e3 = cell.c3 * h * h * h;
    centre = z.high;
    radius = h;
    q_centre = fma(0.5 * centre, centre, fma(0.5 * e0, e0, fma(centre, z.low, e0 * eta.low)));
    d[0] = fma(centre, h, e0 * e1);
    d[1] = fma(e0, e2, 0.5 * fma(h, h, e1 * e1));
    d[2] = fma(e0, e3, e1 * e2);
    d[3] = fma(e1, e3, 0.5 * e2 * e2);
    d[4] = e2 * e3;
    d[5] = 0.5 * e3 * e3;
    const double z_least = fmax(fabs(centre) - h, 0.0);
    const double eta_least = fmax(fabs(e0) - fabs(e1) - fabs(e2) - fabs(e3), 0.0);
    q_least = 0.5 * fma(z_least, z_least, eta_least * eta_least);
  }

  // The most that q can differ from q_centre for complex |t| <= reach.
  __device__ double variation(double reach) const {
    double sum = 0;
#pragma unroll
    for (int j = 5; j >= 0; --j) sum = (sum + fabs(d[j])) * reach;
    return sum;
  }

  __device__ bool rule_suffices() const {
    const double power_growth = fmin(LOG_SEMI_AXIS, (SEMI_AXIS - 1) * radius / (fabs(centre) + radius));
    return variation(SEMI_AXIS) + variation(1) + MAX_DEGREE * power_growth <= BUDGET;
  }

  __device__ void integrate(double (&sums)[MAX_DEGREE + 1]) const {
    const double root = exp(-0.5 * q_centre), scale = radius * SCALE * root * root;
#pragma unroll 2
    for (int k = 0; k < NODE_PAIRS; ++k) {
      const double t = NODES[k], u = t * t, weight = WEIGHTS[k] * scale;
      const double odd = t * fma(fma(d[4], u, d[2]), u, d[0]), even = u * fma(fma(d[5], u, d[3]), u, d[1]);
      const double z_up = fma(radius, t, centre), z_down = fma(-radius, t, centre);
      double up = weight * exp(-even - odd), down = weight * exp(odd - even);
#pragma unroll
      for (int degree = 0; degree <= MAX_DEGREE; ++degree) {
        sums[degree] += up + down;
        up *= z_up;
        down *= z_down;
      }
    }
  }
};

// The heaviest panel so far: it alone makes A_k at least exp(log_mass + k log_distance).
struct Heaviest {
  double log_mass = 2 * LOG_UNDERFLOW, log_distance = 0;

  __device__ void consider(const Panel& panel) {
    const double outer_quarter = log(0.5 * panel.radius) - panel.q_centre - panel.variation(1);
    if (!(outer_quarter > log_mass)) return;
    log_mass = outer_quarter;
    log_distance = log(fabs(panel.centre) + 0.5 * panel.radius);
  }

  __device__ bool dwarfs(const Panel& panel) const {
    const double log_most = log(2 * panel.radius) - panel.q_least;
    const double log_farthest = log(fabs(panel.centre) + panel.radius);
    return log_most + MAX_DEGREE * fmax(log_farthest, 0.0) < LOG_UNDERFLOW ||
           log_most + MAX_DEGREE * fmax(log_farthest - log_distance, 0.0) < log_mass + LOG_NEGLIGIBLE;
  }
};

// Adds SCALE times the moments to `sums`. False if a peak is too narrow for float64 to resolve.
__device__ inline bool integrate(const Cell& cell, double (&sums)[MAX_DEGREE + 1]) {
  const double from = fmax(cell.left, -REACH), to = fmin(cell.right, REACH);
  if (!(from < to)) return true;
  const auto at = [&](double share) { return share < 1 ? fmin(fma(to - from, share, from), to) : to; };
  // The walk needs no stack: the panel is number `index` of 2^depth, and bit d of `pending` says
  // that the other half at depth d is still to do.
  u64 index = 0, pending = 0;
  u32 depth = 0;
  double step = 1;
  Heaviest heaviest;
  while (true) {
    const Panel panel(cell, at(index * step), at((index + 1) * step));
    if (depth == 0 || !heaviest.dwarfs(panel)) {
      if (!panel.rule_suffices()) {
        if (depth == MAX_HALVINGS) return false;
        pending |= 1ull << ++depth;
        step *= 0.5;
        index = 2 * index + (panel.d[0] < 0);  // the heavier half first, to dwarf more of the rest
        continue;
      }
      panel.integrate(sums);
      if (depth) heaviest.consider(panel);
    }
    if (!pending) return true;
    for (; !(pending >> depth & 1); --depth, step *= 2) index /= 2;
    pending ^= 1ull << depth;
    index ^= 1;
  }
}
