// One row's index e = eta(z), and its derivatives in q, b and the splines' coefficients.
//
// The intercept a depends on all of those, through F = Phi(q). With kappa = e_a / F_a, the gradient is
//   t_q = kappa phi(q)        t_r = e_r - kappa F_r
// and the Hessian is C = e_rs - kappa F_rs, carried from a to q by a's own gradient.
#pragma once
#include "fit/scores.cuh"

struct Index {
  double a = 0, e = 0;
  u8 outcome = SOLVED;
  Derivatives derivatives;

  __device__ Index(const Point& point, double q, double b, double z, double shift, bool is_second_order) {
    const int variables = point.variables();
    double* t = derivatives.first;
    for (int r = 0; r < variables; ++r) t[r] = 0;
    for (int k = 0; is_second_order && k < variables * (variables + 1) / 2; ++k) derivatives.triangle[k] = 0;
    if (variables == 2 && !point.grid_nodes) {
      rigid(q, b, z);
      return;
    }
    const Scores scores{point};
    double answer[3] = {};
    outcome = solve({point.splines(), 0, point.warp_bound, point.link_bound}, scores, q, b, shift, scores.tolerance(b), answer);
    a = answer[0];
    if (outcome == SOLVED && !scores.differentiate(q, a, b, is_second_order, derivatives)) outcome = NO_ROOT;
    if (outcome != SOLVED) return;

    Row row(point.splines(), a, b);
    row.enter(z);
    e = row.eta_about(z).c0;
    const double per_a = 1 / t[0], kappa = (1 + row.link_about(z).c1) * per_a;
    double a_by[MOST_VARIABLES];
    for (int r = 0; r < variables; ++r) {
      a_by[r] = r ? -t[r] * per_a : per_a;
      t[r] *= -kappa;
    }
    for (int k = 0; is_second_order && k < variables * (variables + 1) / 2; ++k) derivatives.triangle[k] *= -kappa;
    const double at_score[MOMENT_COUNT] = {1};
    add_cell(point, {a, b, z, row.warp, row.link}, at_score, 0, is_second_order, derivatives);
    t[0] = kappa;
    if (is_second_order) {
      eliminate_intercept(variables, a_by);
      derivatives.triangle[0] -= kappa * q;
    }
  }

  // With no spline and normal scores, a = q sqrt(1 + b^2).
  __device__ void rigid(double q, double b, double z) {
    const double scale = sqrt(fma(b, b, 1.0));
    a = q * scale;
    e = fma(b, z, a);
    derivatives.first[0] = scale;
    derivatives.first[1] = z + q * b / scale;
    derivatives.row(1)[0] = b / scale;
    derivatives.row(1)[1] = q / (scale * scale * scale);
  }

  // C becomes J' C J, where J is the identity with a's gradient for its first row.
  __device__ void eliminate_intercept(int variables, const double* a_by) {
    double with_a[MOST_VARIABLES];
    const double half = 0.5 * derivatives.triangle[0];
    for (int r = 0; r < variables; ++r) {
      double* row = derivatives.row(r);
      with_a[r] = fma(half, a_by[r], r ? row[0] : 0);
      row[0] = 0;
      for (int s = 0; s <= r; ++s) row[s] = fma(a_by[r], with_a[s], fma(with_a[r], a_by[s], row[s]));
    }
  }
};
