// Averaging over the scores, which are normal or lie on a grid: to calibrate, and then for F's derivatives.
// Those are divided by phi(q), so that they stay near 1 however rare the outcome is.
#pragma once
#include "fit/cell.cuh"
#include "moments/model/solve.cuh"

// 2^x, and as good as 0 far below.
__device__ inline double bounded_two_to(double x) { return two_to(lesser(greater(x, -1000), 1000)); }

__device__ inline void add_powers(double (&moments)[MOMENT_COUNT], double x, double term) {
#pragma unroll
  for (int k = 0; k < MOMENT_COUNT; ++k, term *= x) moments[k] += term;
}

// For `march`: each panel is a cell of its own, whose moments are used at once.
struct PanelMoments {
  const Point& point;
  Derivatives& sums;
  double a, b, q;
  bool is_second_order;
  float log_mass;

  // One more pair than the density needs, for the polynomials that multiply it.
  __device__ int pairs_for(const Panel& panel) const {
    const int pairs = PowerSums<0>::envelope(panel).pairs_beside(log_mass, 0);
    return pairs + (pairs > 0);
  }

  __device__ void add(const RowPanel& panel, int pairs) {
    double moments[MOMENT_COUNT] = {};
    const double radius = 0.5 * panel.step, scale = PHI_AT_0 * panel.step;
    const auto density = [&](double t, double log_weight) {
      const double z = fma(radius, t, panel.centre), eta = panel.eta.at(t);
      return scale * bounded_two_to(fma(-0.5 * LOG2_E, fma(z, z, fma(eta, eta, -q * q)), log_weight));
    };
    for_each_pair(pairs, [&](double t, double log_weight) {
      const double right = density(t, log_weight), left = density(-t, log_weight), x = radius * t;
      double even = right + left, odd = (right - left) * x;
#pragma unroll
      for (int k = 0; k < MOMENT_COUNT; k += 2, even *= x * x, odd *= x * x) {
        moments[k] += even;
        moments[k + 1] += odd;
      }
    });
    add_cell(point, {a, b, panel.centre, panel.warp, panel.link}, moments, 1, is_second_order, sums);
  }
};

struct Scores {
  const Point& point;

  __device__ double leeway(double q, double b) const {
    if (!point.grid_nodes) return 0;
    return fabs(b) * (fabs(q) + greater(-point.grid[0].score, point.grid[point.grid_nodes - 1].score));
  }

  // `solve` measures steps against sqrt(1 + b^2), but on a grid F bends over a distance of 1.
  __device__ double tolerance(double b) const { return CALIBRATION_TOLERANCE / (point.grid_nodes ? 1 + fabs(b) : 1); }

  __device__ bool add_to(TailSums& sums, const Splines& splines, double reach) const {
    if (!point.grid_nodes) return NormalScores().add_to(sums, splines, reach);
    Row row(splines, sums.a, sums.b);
    for (const GridNode* node = point.grid; node < point.grid + point.grid_nodes; ++node) {
      row.enter(node->score);
      const Cubic w = row.link_about(node->score);
      const double eta = sums.side * row.eta_about(node->score).c0, eta_a = 1 + w.c1;
      const double weight = node->probability * (1 / PHI_AT_0);
      const ProbitNode probit(0, eta, 0);
      sums.tail = fma(weight, probit.value, sums.tail);
      sums.by_a = fma(weight * probit.density, eta_a, sums.by_a);
      sums.by_a_twice = fma(weight * probit.density, fma(-sums.side * eta * eta_a, eta_a, 2 * w.c2), sums.by_a_twice);
    }
    return true;
  }

  __device__ bool differentiate(double q, double a, double b, bool is_second_order, Derivatives& sums) const {
    Row row(point.splines(), a, b);
    if (!point.grid_nodes) {
      const double reach = sqrt(fma(q, q, 2 * TAIL_DEPTH));
      RowCurve curve{row, 1};
      PanelMoments panels{point, sums, a, b, q, is_second_order, -0.5f * (float(q * q) + rough_log(fma(b, b, 1.0)))};
      return march(curve, panels, -reach, reach, {-reach, FIRST_STRIDE});
    }
    for (const GridNode *node = point.grid, *end = node + point.grid_nodes; node < end;) {
      const double centre = node->score;
      row.enter(centre);
      const Cubic cubic = row.eta_about(centre);
      double moments[MOMENT_COUNT] = {};
      do {
        const double x = node->score - centre, eta = cubic.at(x);
        add_powers(moments, x, node->probability * bounded_two_to(-0.5 * LOG2_E * fma(eta, eta, -q * q)));
      } while (++node < end && node->score < row.right());
      add_cell(point, {a, b, centre, row.warp, row.link}, moments, 1, is_second_order, sums);
    }
    return true;
  }
};
