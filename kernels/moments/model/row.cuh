// One row's eta(z) = a + b z + b h(z) + w(a + b z), cell by cell from left to right.
#pragma once
#include "moments/panel.cuh"

// One cubic of a spline. `splines.py` makes the tables of these, and explains the fields.
struct Piece {
  double lower, upper, origin, jump;
  Cubic cubic;
};

struct Splines {
  const Piece *warp, *link;
  u32 link_pieces;

  __device__ Splines(const Piece* pieces, u32 warp_pieces, u32 link_pieces)
      : warp(pieces), link(pieces + warp_pieces), link_pieces(link_pieces) {}
};

__device__ inline double infinity() { return __longlong_as_double(0x7FF0000000000000); }

struct Row {
  double a, b;
  const Piece *warp, *link;
  double link_end;  // the z at which `link` gives way to its neighbour

  __device__ Row(const Splines& splines, double a, double b)
      : a(a), b(b), warp(splines.warp), link(splines.link + (b < 0 ? splines.link_pieces - 1 : 0)) {
    while (b == 0 && link->upper <= a) ++link;
    find_link_end();
  }

  __device__ void find_link_end() {
    const double z = b == 0 ? infinity() : ((b > 0 ? link->upper : link->lower) - a) / b;
    link_end = fabs(z) > FARTHEST_CROSSING ? copysign(infinity(), z) : z;
  }

  // Moves on to the cell that starts at or contains z, which is not +infinity.
  __device__ void enter(double z) {
    while (warp->upper <= z) ++warp;
    while (link_end <= z) {
      link += b > 0 ? 1 : -1;
      find_link_end();
    }
  }

  __device__ double right() const { return lesser(warp->upper, link_end); }

  __device__ Cubic warp_about(double z) const { return warp->cubic.about(z - warp->origin); }
  __device__ Cubic link_about(double z) const { return link->cubic.about(fma(b, z, a - link->origin)); }

  __device__ Cubic eta_about(double z) const {
    const Cubic h = warp_about(z), w = link_about(z).stretched(b);
    return {fma(b, h.c0, fma(b, z, a)) + w.c0, fma(b, h.c1, b) + w.c1, fma(b, h.c2, w.c2), fma(b, h.c3, w.c3)};
  }
};
