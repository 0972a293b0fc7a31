// Solves one row's F(a) = Phi(q). Each iteration marches over the row's cells as they arise.
#pragma once
#include "moments/march.cuh"
#include "moments/model/row.cuh"
#include "moments/sums.cuh"

// A panel of one row, with the splines' pieces that it lies on. Its eta is `side` times the row's.
struct RowPanel : Panel {
  const Piece *warp, *link;
};

struct RowCurve {
  Row row;
  double side, z, end;

  __device__ void begin(double start, double leg_end) {
    z = start;
    end = leg_end;
    row.enter(z);
  }

  __device__ double stop() const { return lesser(row.right(), end); }

  __device__ RowPanel ahead(double stride) const {
    const double step = lesser(z + stride, stop()) - z;
    const Cubic e = row.eta_about(z).stretched(step);
    return {Panel({z, 0}, step, {side * e.c0, side * e.c1, side * e.c2, side * e.c3}, 0), row.warp, row.link};
  }

  __device__ bool advance(const Panel& panel) {
    z = panel.step == stop() - z ? stop() : z + panel.step;
    row.enter(z);
    return z < end;
  }
};

// The smaller tail, which is F if `side` is 1 and 1 - F if it is -1, and the derivatives of F.
// All are scaled, and the tail lacks a factor PHI_AT_0 and the rest its square.
struct TailSums {
  double a, b, side;
  float log_target;
  double tail = 0, by_a = 0, by_b = 0, by_a_twice = 0;

  // One more pair than the tail needs, for the polynomials that multiply the density.
  __device__ int pairs_for(const Panel& panel) const {
    const float log_mass = fmaxf(rough_log(tail) - float(LOG_SCALE), log_target);
    const int pairs = ValueSum::envelope(panel).pairs_beside(log_mass, 0);
    return pairs + (pairs > 0);
  }

  __device__ void add(const RowPanel& panel, int pairs) {
    const double radius = 0.5 * panel.step;
    const Cubic eta = ValueSum::felt(panel);
    const Cubic h = panel.warp->cubic.about(panel.centre - panel.warp->origin);
    const Cubic w = panel.link->cubic.about(fma(b, panel.centre, a - panel.link->origin));
    const auto add_node = [&](double t, double log_weight) {
      const double x = radius * t, z = panel.centre + x, eta_here = eta.at(t);
      const ProbitNode node(z, eta_here, log_weight);
      const double density = node.density * panel.step;
      const double eta_a = 1 + w.slope_at(b * x), eta_aa = fma(6 * w.c3, b * x, 2 * w.c2);
      tail = fma(node.value, panel.step, tail);
      by_a = fma(density, eta_a, by_a);
      by_b = fma(density, fma(z, eta_a, h.at(x)), by_b);
      by_a_twice = fma(density, fma(-side * eta_here * eta_a, eta_a, eta_aa), by_a_twice);
    };
    for_each_pair(pairs, [&](double t, double log_weight) {
      add_node(t, log_weight);
      add_node(-t, log_weight);
    });
  }

  // Where w jumps, a and b also move the edge between two different values of eta.
  __device__ void add_jumps(const Splines& splines) {
    for (const Piece* link = splines.link + 1; link < splines.link + splines.link_pieces; ++link) {
      const double z = (link->lower - a) / b;
      if (link->jump == 0 || !(fabs(z) < REACH)) continue;
      const Piece* warp = splines.warp;
      while (warp->upper <= z) ++warp;
      const double above = fma(b, warp->cubic.at(z - warp->origin), link->lower) + link->cubic.at(link->lower - link->origin);
      const double gain = ProbitNode(z, side * above, 0).value - ProbitNode(z, side * (above - link->jump), 0).value;
      const double rate = side * gain / (fabs(b) * PHI_AT_0);
      by_a += rate;
      by_b += z * rate;
    }
  }
};

struct Model {
  Splines splines;
  u32 has_jumps;
  double warp_bound, link_bound;
};

// What F averages over. Another distribution of scores has the same two members.
struct NormalScores {
  // How far from q sqrt(1 + b^2) the root can lie without the splines.
  __device__ double leeway(double q, double b) const { return 0; }

  __device__ bool add_to(TailSums& sums, const Splines& splines, double reach) const {
    RowCurve curve{Row(splines, sums.a, sums.b), sums.side};
    return march(curve, sums, -reach, reach, {-reach, FIRST_STRIDE});
  }
};

// Halley's method on g(a) = side (log tail - log Phi(-|q|)), which rises, inside a shrinking bracket.
// It starts `shift` away from q sqrt(1 + b^2), and its last step is no longer than `tolerance` allows.
template <typename Scores>
__device__ inline u8 solve(const Model& model, const Scores& scores, double q, double b, double shift, double tolerance,
                           double (&answer)[3]) {
  if (!(isfinite(q) && isfinite(b))) return NON_FINITE_INPUT;
  if (fabs(q) > MAX_Q || fabs(b) > MAX_B) return OUT_OF_RANGE;
  const double side = q > 0 ? -1 : 1, target = ProbitNode(0, -fabs(q), 0).value;
  const double reach = sqrt(fma(q, q, 2 * TAIL_DEPTH)), scale = sqrt(fma(b, b, 1.0));
  // The splines move eta by at most this much, and so the root.
  const double leeway = fma(fabs(b), model.warp_bound, model.link_bound) + scale + scores.leeway(q, b);
  double a = q * scale, low = a - leeway, high = a + leeway, last_move = 4 * leeway, earlier_move = last_move;
  if (fabs(shift) < leeway) a += shift;
  u8 outcome = NO_ROOT;
  for (int iteration = 0; iteration < MAX_ITERATIONS && outcome == NO_ROOT; ++iteration) {
    TailSums sums{a, b, side, rough_log(target) - float(LOG_SCALE)};
    if (!scores.add_to(sums, model.splines, reach)) break;
    if (model.has_jumps) sums.add_jumps(model.splines);
    const double g = side * log(sums.tail * PHI_AT_0 / target), per_tail = PHI_AT_0 / sums.tail;
    const double slope = sums.by_a * per_tail, newton = -g / slope;
    const double bend = fma(sums.by_a_twice, per_tail, -side * slope * slope);
    double next = a + newton / lesser(greater(fma(0.5 * newton, bend / slope, 1.0), 0.5), 2);
    const bool is_steep = slope * scale >= LEAST_SLOPE;
    if (fabs(g) <= tolerance * lesser(100, greater(slope * scale, LEAST_SLOPE)) ||
        (is_steep && fabs(newton) <= 0x1p-52 * fabs(a))) {
      answer[0] = next;
      answer[1] = PHI_AT_0 / (scaled_tail(fabs(q)) * slope);
      answer[2] = -sums.by_b / sums.by_a;
      outcome = is_steep && isfinite(answer[0] + slope + answer[2]) ? SOLVED : FLAT;
    }
    (g < 0 ? low : high) = a;
    if (!(low < next && next < high && fabs(next - a) <= 0.5 * earlier_move)) next = 0.5 * low + 0.5 * high;
    if (!(low < next && next < high)) break;
    earlier_move = last_move;
    last_move = fabs(next - a);
    a = next;
  }
  return outcome;
}
