// A panel of a cell, and how many Gauss-Legendre nodes it takes. docs/moments.md derives the bound.
// Compiled without contraction: the error-free sums rely on each rounding.
#pragma once
#include "moments/special.cuh"

struct Cubic {
  double c0, c1, c2, c3;

  __device__ double at(double x) const { return fma(fma(fma(c3, x, c2), x, c1), x, c0); }
  __device__ double slope_at(double x) const { return fma(fma(3 * c3, x, 2 * c2), x, c1); }
  __device__ Cubic about(double x) const { return {at(x), slope_at(x), fma(3 * c3, x, c2), c3}; }
  __device__ Cubic stretched(double by) const { return {c0, c1 * by, c2 * by * by, c3 * by * by * by}; }
};

// A number to about 32 digits.
struct Precise {
  double high, low;
};

__device__ inline Precise exact_sum(double a, double b) {
  const double sum = a + b, part = sum - a;
  return {sum, (a - (sum - part)) + (b - part)};
}

// On a panel z = centre + step t / 2 and eta = eta.at(t), for t in [-1, 1]. It is made from the end
// where a march enters it, so `step` has the march's sign.
struct Panel {
  double step, centre;
  Cubic eta;
  double q_low;      // what rounding `centre` and `eta.c0` took from q
  double clearance;  // a lower bound on |eta|

  Panel() = default;

  // At z + step s, for s in [0, 1], eta is `entry.at(s) + eta_low`.
  __device__ Panel(Precise z, double step, const Cubic& entry, double eta_low) : step(step) {
    const double s1 = 0.5 * entry.c1, s2 = 0.25 * entry.c2, s3 = 0.125 * entry.c3;
    const double rise = s1 + s2 + s3, e2 = fma(3.0, s3, s2);
    centre = fma(0.5, step, z.high);
    eta = {entry.c0 + rise, s1 + s2 + e2, e2, s3};
    q_low = fma(centre, fma(0.5, step, z.high - centre) + z.low, eta.c0 * (entry.c0 - eta.c0 + rise + eta_low));

    // A cubic lies between its Bernstein coefficients. Each term gives up more than its rounding.
    const double sign = copysign(1.0, entry.c0), b0 = fabs(entry.c0);
    const auto outward = [&](double term) { return fma(-0x1p-48, fabs(term), sign * term); };
    const double t1 = outward(entry.c1), t2 = outward(entry.c2);
    const double b1 = fma(t1, 1.0 / 3, b0), b2 = fma(t1 + t2, 1.0 / 3, b1), b3 = b0 + t1 + t2 + outward(entry.c3);
    clearance = b1 > 0 && b2 > 0 && b3 > 0 ? lesser(lesser(b0, b1), lesser(b2, b3)) : 0;
  }

  __device__ double radius() const { return 0.5 * fabs(step); }
};

// q(t) - q(0) = d[0] t + ... + d[5] t^6, where z = centre + radius t.
struct Exponent {
  double d[6];

  __device__ Exponent(double centre, double radius, const Cubic& e)
      : d{fma(centre, radius, e.c0 * e.c1),
          fma(e.c0, e.c2, 0.5 * fma(radius, radius, e.c1 * e.c1)),
          fma(e.c0, e.c3, e.c1 * e.c2),
          fma(e.c1, e.c3, 0.5 * e.c2 * e.c2),
          e.c2 * e.c3,
          0.5 * e.c3 * e.c3} {}
};

__device__ inline double half_square_sum(double z, double eta) { return 0.5 * fma(z, z, eta * eta); }

// What the bound needs to know of an integrand z^k f(t), k <= DEGREE. For complex |t| <= r,
// |log |f(t) / f(0)|| <= variation(r) and |f(0)| <= exp(-q_centre); on the panel,
// f <= exp(-(z^2 + clearance^2) / 2). Floats suffice, and an overflow reads as "too wide".
template <int DEGREE>
struct Envelope {
  float d[6], q_centre;
  double distance, radius, clearance;

  __device__ Envelope(const Panel& panel, const Exponent& exponent, double eta_centre, double clearance)
      : q_centre(half_square_sum(panel.centre, eta_centre)),
        distance(fabs(panel.centre)),
        radius(panel.radius()),
        clearance(clearance) {
#pragma unroll
    for (int j = 0; j < 6; ++j) d[j] = fabsf(float(exponent.d[j]));
  }

  __device__ float variation(float reach) const {
    return reach * fmaf(fmaf(fmaf(fmaf(fmaf(d[5], reach, d[4]), reach, d[3]), reach, d[2]), reach, d[1]), reach, d[0]);
  }

  __device__ float log_farthest(double reach) const { return DEGREE ? rough_log(fma(reach, radius, distance)) : 0; }

  // `shared(log_z, variation)` is the log of the panel's radius times its integrand's bound, over the
  // error that the rest of the cell allows it.
  template <typename Shared>
  __device__ int pairs(Shared shared) const {
    const float own_slack = variation(1) - DEGREE * log_farthest(1) + rough_log(DEGREE + 1.0) - float(LOG_OWN_TOLERANCE);
    float fewest = MAX_PAIRS + 1;
#pragma unroll
    for (u32 i = 0; i < sizeof SEMI_AXES / 8; ++i) {
      const float log_z = log_farthest(SEMI_AXES[i]), growth = variation(SEMI_AXES[i]);
      const float excess = fminf(growth + DEGREE * log_z + own_slack, shared(log_z, growth));
      fewest = fminf(fewest, fmaf(excess + float(LOG_GAUSS_FACTORS[i]), float(PAIRS_PER_LOG[i]), 0.5f));
    }
    return int(ceilf(fmaxf(fewest, 1.0f)));
  }

  // Returns the pairs of nodes for a panel that stands alone: over MAX_PAIRS if it must be split.
  __device__ int pairs_alone() const {
    return pairs([](float, float) { return 1e30f; });
  }

  // Returns the pairs of nodes where the rest of the cell has
  // A_k >= exp(log_mass + k log_distance), or 0 if the panel adds nothing to that.
  __device__ int pairs_beside(float log_mass, float log_distance) const {
    const float log_radius = rough_log(radius), allowed = log_mass + float(LOG_SHARED_TOLERANCE);
    const auto excess = [&](float log_z, float log_f) {
      return log_radius + log_f + DEGREE * fmaxf(log_z - log_distance, 0.0f) - allowed;
    };
    const auto is_negligible = [&](float log_z, float log_f) {
      return excess(log_z, log_f) < -1 || log_radius + log_f + DEGREE * fmaxf(log_z, 0.0f) < float(LOG_UNDERFLOW);
    };
    // z^k exp(-z^2 / 2) falls from sqrt(k) on, and that is below 5.
    const double nearest = greater(distance - radius, 0), peak = lesser(greater(nearest, 5), distance + radius);
    if (is_negligible(rough_log(peak), -float(half_square_sum(nearest, clearance))) ||
        is_negligible(log_farthest(1), variation(1) - q_centre)) {
      return 0;
    }
    return pairs([&](float log_z, float growth) { return excess(log_z, growth - q_centre); });
  }
};

// Calls visit(t, log2 of the weight) for the positive nodes of a rule.
template <typename Visit>
__device__ inline void for_each_pair(int pairs, Visit visit) {
  struct __align__(16) Node {
    double t, log_weight;
  };
  const Node* nodes = reinterpret_cast<const Node*>(NODES) + pairs * (pairs - 1) / 2;
#pragma unroll 1
  for (int i = 0; i < pairs; ++i) {
    const Node node = nodes[i];
    visit(node.t, node.log_weight);
  }
}
