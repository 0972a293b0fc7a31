// The integrands. Each says what bounds it on a panel, and adds a panel to its scaled sums.
#pragma once
#include "moments/panel.cuh"

// The integrals of z^k exp(-q), for k up to DEGREE.
template <int DEGREE>
struct PowerSums {
  static constexpr int COUNT = DEGREE + 1;
  double sums[COUNT] = {};
  double spread = 0;  // the integral of |z| exp(-q)

  // The part of eta that makes the integrand small.
  __device__ static double damping(double eta) { return eta; }

  __device__ static Envelope<DEGREE> envelope(const Panel& panel) {
    return {panel, Exponent(panel.centre, 0.5 * panel.step, panel.eta), panel.eta.c0, panel.clearance};
  }

  // By Jensen's inequality, A_k >= A_0 (A_1 / A_0)^k.
  __device__ int pairs_for(const Panel& panel) const {
    const float log_mass = rough_log(sums[0]);
    return envelope(panel).pairs_beside(log_mass - float(LOG_SCALE), rough_log(spread) - log_mass);
  }

  __device__ void add(const Panel& panel, int pairs) {
    const double half_step = 0.5 * panel.step;
    Exponent exponent(panel.centre, half_step, panel.eta);
    double(&d)[6] = exponent.d;
#pragma unroll
    for (int j = 0; j < 6; ++j) d[j] *= -LOG2_E;
    const double scale = fabs(panel.step) * scaled_density(panel);
    for_each_pair(pairs, [&](double t, double log_weight) {
      const double u = t * t, odd = fma(fma(d[4], u, d[2]), u, d[0]);
      const double even = fma(fma(fma(d[5], u, d[3]), u, d[1]), u, log_weight);
      add_node(fma(half_step, t, panel.centre), scale * two_to(fma(odd, t, even)));
      add_node(fma(half_step, -t, panel.centre), scale * two_to(fma(odd, -t, even)));
    });
  }

  // exp(-q) at the centre. Whole multiples of log 2 leave q first, so that a large q costs no digits.
  __device__ static double scaled_density(const Panel& panel) {
    const double q = half_square_sum(panel.centre, panel.eta.c0), halvings = rint(q * LOG2_E);
    const double rest = fma(halvings, LOG_2_LOW, fma(halvings, LOG_2, -q)) - panel.q_low;
    return q < LARGEST_Q ? two_to(rest * LOG2_E, SCALE_BITS - int(halvings)) : 0;
  }

  __device__ void add_node(double z, double term) {
    const double powers[] = {z, z * z, z * z * z};
    sums[0] += term;
    spread = fma(term, fabs(z), spread);
#pragma unroll
    for (int k = 1; k <= DEGREE; ++k) {
      sums[k] = fma(term, powers[(k - 1) % 3], sums[k]);
      if (k % 3 == 0) term *= powers[2];
    }
  }
};

// A node's weight times exp(-q), and times exp(-z^2 / 2) Phi(eta).
struct ProbitNode {
  double density, value;

  __device__ ProbitNode(double z, double eta, double log_weight) {
    const double log_normal = fma(-0.5 * LOG2_E * z, z, log_weight);
    density = scaled_two_to(fma(-0.5 * LOG2_E * eta, eta, log_normal));
    const double tail = density * scaled_tail(fabs(eta));
    value = eta > 0 ? scaled_two_to(log_normal) - tail : tail;
  }
};

// The integral of phi(z) Phi(eta).
struct ValueSum {
  static constexpr int COUNT = 1;
  double sums[COUNT] = {};

  __device__ static double damping(double eta) { return lesser(eta, 0); }

  // Where Phi is 1 throughout, eta's shape is of no account.
  __device__ static Cubic felt(const Panel& panel) {
    return panel.clearance >= SATURATED_ETA && panel.eta.c0 > 0 ? Cubic{REACH, 0, 0, 0} : panel.eta;
  }

  // |Phi(x + d)| / Phi(x) lies within exp(+-(slope |d| + |d|^2 / 2)), for any slope >= phi(x) / Phi(x).
  __device__ static Envelope<0> envelope(const Panel& panel) {
    const Cubic eta = felt(panel);
    const Cubic most{0.8 - damping(eta.c0), fabs(eta.c1), fabs(eta.c2), fabs(eta.c3)};
    return {panel, Exponent(fabs(panel.centre), panel.radius(), most), damping(eta.c0), eta.c0 < 0 ? panel.clearance : 0};
  }

  __device__ int pairs_for(const Panel& panel) const {
    return envelope(panel).pairs_beside(rough_log(sums[0]) - float(LOG_SCALE), 0);
  }

  __device__ void add(const Panel& panel, int pairs) {
    const Cubic eta = felt(panel);
    double sum = 0;
    for_each_pair(pairs, [&](double t, double log_weight) {
      sum += ProbitNode(fma(0.5 * panel.step, t, panel.centre), eta.at(t), log_weight).value +
             ProbitNode(fma(0.5 * panel.step, -t, panel.centre), eta.at(-t), log_weight).value;
    });
    sums[0] = fma(sum * PHI_AT_0, fabs(panel.step), sums[0]);
  }
};
