"""One row's eta(z) = a + b z + b h(z) + w(a + b z), cell by cell from left to right."""

from __future__ import annotations

import math
from typing import NamedTuple

from tailrace.kernels.moments.cpu.lanes import fma
from tailrace.kernels.moments.cpu.panel import Cubic, about, stretched
from tailrace.kernels.moments.cpu.special import lesser
from tailrace.kernels.moments.cpu.sums import Floats
from tailrace.kernels.moments.model.limits import FARTHEST_CROSSING
from tailrace.kernels.moments.model.splines import CUBIC, LOWER, ORIGIN, UPPER
from tailrace.kernels.runtime.jit import subroutine


class Row(NamedTuple):
    warp: Floats
    link: Floats
    a: float
    b: float


class Place(NamedTuple):
    """A cell: its piece of each spline, and its right end."""

    warp: int
    link: int
    right: float


@subroutine
def cubic_of(pieces: Floats, i: int) -> Cubic:
    return pieces[i, CUBIC], pieces[i, CUBIC + 1], pieces[i, CUBIC + 2], pieces[i, CUBIC + 3]


@subroutine
def _link_end(row: Row, link: int) -> float:
    if row.b == 0:
        return math.inf
    z: float = (row.link[link, UPPER if row.b > 0 else LOWER] - row.a) / row.b
    return math.copysign(math.inf, z) if abs(z) > FARTHEST_CROSSING else z


@subroutine
def enter(row: Row, place: Place, z: float) -> Place:
    """Moves on from `place` to the cell that starts at or contains z, which is not +infinity."""
    warp, link, _ = place
    while row.warp[warp, UPPER] <= z:
        warp += 1
    while _link_end(row, link) <= z:
        link += 1 if row.b > 0 else -1
    return Place(warp, link, lesser(row.warp[warp, UPPER], _link_end(row, link)))


@subroutine
def leftmost(row: Row) -> Place:
    """Returns the place before the row's first cell, from which to `enter`."""
    link = len(row.link) - 1 if row.b < 0 else 0
    while row.b == 0 and row.link[link, UPPER] <= row.a:
        link += 1
    return Place(0, link, -math.inf)


@subroutine
def splines_about(row: Row, place: Place, z: float) -> tuple[Cubic, Cubic]:
    """Returns the cubics of h about z, and of w about a + b z."""
    u = fma(row.b, z, row.a - row.link[place.link, ORIGIN])
    h = about(cubic_of(row.warp, place.warp), z - row.warp[place.warp, ORIGIN])
    return h, about(cubic_of(row.link, place.link), u)


@subroutine
def eta_about(row: Row, place: Place, z: float) -> Cubic:
    (h, link), b = splines_about(row, place, z), row.b
    w = stretched(link, b)
    return (
        fma(b, h[0], fma(b, z, row.a)) + w[0],
        fma(b, h[1], b) + w[1],
        fma(b, h[2], w[2]),
        fma(b, h[3], w[3]),
    )
