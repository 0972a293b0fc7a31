// The derivatives of F that one cell adds, from its moments about its own centre.
//
// The variables are a, b, the score warp's coefficients and the link deviation's. On a cell, eta and
// its derivatives in them are cubics in x = z - centre, and only four coefficients of each spline count:
//   F_r = <eta_r>        F_rs = <eta_rs - eta eta_r eta_s>
// Moments about 0 would cancel, and lose 1e-4 of F_rs at b = 30. The splines have two continuous
// derivatives, so the edges that move with a and b add nothing.
#pragma once
#include "fit/point.cuh"

constexpr int MOMENT_COUNT = 10;

struct Cell {
  double a, b, centre;
  const Piece *warp, *link;
};

// A gradient, and the lower triangle of a symmetric matrix.
struct Derivatives {
  double first[MOST_VARIABLES], triangle[MOST_VARIABLES * (MOST_VARIABLES + 1) / 2];

  __device__ double* row(int r) { return triangle + r * (r + 1) / 2; }
};

__device__ inline double dot(const Cubic& p, const double* moments) {
  return fma(p.c0, moments[0], fma(p.c1, moments[1], fma(p.c2, moments[2], p.c3 * moments[3])));
}

// Multiplies a polynomial in x, of degree 2 or less, by z = centre + x.
__device__ inline Cubic times_z(const Cubic& p, double centre) {
  return {centre * p.c0, fma(centre, p.c1, p.c0), fma(centre, p.c2, p.c1), p.c2};
}

// The derivative in u of a cubic in u - u(centre), as a polynomial in x.
__device__ inline Cubic slope_in_u(const Cubic& p, double b) { return {p.c1, 2 * p.c2 * b, 3 * p.c3 * b * b, 0}; }

// With `curvature` 1 it adds F_r and F_rs. With 0 and the moments of a point, it adds eta_r and eta_rs there.
__device__ __noinline__ void add_cell(const Point& point, const Cell cell, const double (&given)[MOMENT_COUNT],
                                      double curvature, bool is_second_order, Derivatives& sums) {
  constexpr int ACTIVE = 10;
  const double b = cell.b, centre = cell.centre, u = fma(b, centre, cell.a);
  const BasisPiece &warps = point.bases[cell.warp - point.pieces], &links = point.bases[cell.link - point.pieces];
  const Cubic h = cell.warp->cubic.about(centre - cell.warp->origin), w = cell.link->cubic.about(u - cell.link->origin);
  const int first_warp = 2 + int(warps.first), first_link = 2 + point.warp_width + int(links.first);
  const auto variable = [&](int r) { return r < 2 ? r : r < 6 ? first_warp + r - 2 : first_link + r - 6; };
  const auto is_present = [&](int r) { return r < 2 || (r < 6 ? point.warp_width : point.link_width); };
  const double moments[] = {given[0], given[1], given[2], given[3]};

  Cubic by[ACTIVE];
  double with_a[ACTIVE] = {}, with_b[ACTIVE] = {};  // <eta_ra> and <eta_rb>
  by[0] = slope_in_u(w, b);
  by[0].c0 += 1;
  const Cubic scaled = times_z(by[0], centre), bend{2 * w.c2, 6 * w.c3 * b, 0, 0};
  by[1] = {scaled.c0 + h.c0, scaled.c1 + h.c1, scaled.c2 + h.c2, scaled.c3 + h.c3};
  with_a[0] = dot(bend, moments);
  with_a[1] = dot(times_z(bend, centre), moments);
  with_b[1] = dot(times_z(times_z(bend, centre), centre), moments);
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const Cubic warp = warps.functions[j].about(centre - warps.origin), link = links.functions[j].about(u - links.origin);
    by[2 + j] = {b * warp.c0, b * warp.c1, b * warp.c2, b * warp.c3};
    by[6 + j] = link.stretched(b);
    with_b[2 + j] = dot(warp, moments);
    with_a[6 + j] = dot(slope_in_u(link, b), moments);
    with_b[6 + j] = dot(times_z(slope_in_u(link, b), centre), moments);
  }
#pragma unroll
  for (int r = 0; r < ACTIVE; ++r) {
    if (is_present(r)) sums.first[variable(r)] += dot(by[r], moments);
  }
  if (!is_second_order) return;

  const Cubic bent = w.stretched(b);
  const Cubic eta{fma(b, h.c0, u) + bent.c0, fma(b, h.c1, b) + bent.c1, fma(b, h.c2, bent.c2), fma(b, h.c3, bent.c3)};
  double of_eta[7];  // -<eta x^k>
#pragma unroll
  for (int k = 0; k < 7; ++k) of_eta[k] = -curvature * dot(eta, given + k);
#pragma unroll
  for (int r = 0; r < ACTIVE; ++r) {
    if (!is_present(r)) continue;
    const double of_both[] = {dot(by[r], of_eta), dot(by[r], of_eta + 1), dot(by[r], of_eta + 2), dot(by[r], of_eta + 3)};
    double* row = sums.row(variable(r));
#pragma unroll
    for (int s = 0; s <= r; ++s) {
      if (is_present(s)) row[variable(s)] += dot(by[s], of_both) + (s == 0 ? with_a[r] : s == 1 ? with_b[r] : 0);
    }
  }
}
