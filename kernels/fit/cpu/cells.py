"""One row's cells, and the derivatives of F that they add. `cell.cuh` explains the algebra."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.fit.point import CUBICS, FIRST, ORIGIN, UPPER, Floats, Point
from tailrace.kernels.moments.model.limits import TAIL_DEPTH
from tailrace.kernels.moments.model.splines import CUBIC
from tailrace.kernels.moments.rule import PHI_AT_0
from tailrace.kernels.runtime.jit import shared_subroutine

Cubic: TypeAlias = tuple[float, float, float, float]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
# Over one panel, z and eta together change by at most this much. The rule then errs by under 1e-12.
_PANEL_WIDTH = 1.5
_ACTIVE = 10


class Scratch(NamedTuple):
    """One thread's memory for the row that it works on."""

    first: Floats  # [variables]
    second: Floats  # [variables, variables], of which the lower triangle counts
    moments: Floats
    of_eta: Floats
    by: Floats  # each active variable's derivative of eta, and then <eta_ra> and <eta_rb>

    @classmethod
    def of(cls, point: Point) -> Scratch:
        size = point.variables
        shapes = [(size,), (size, size), (10,), (7,), (_ACTIVE, 6)]
        return cls(*(np.zeros(shape) for shape in shapes))


class Cell(NamedTuple):
    """The splines about a centre: h in z - centre, and w in u - u(centre)."""

    centre: float
    u: float
    warp: int  # its rows of `Point.bases`
    link: int
    h: Cubic
    w: Cubic
    eta: Cubic


@shared_subroutine
def about(table: Floats, row: int, column: int, x: float) -> Cubic:
    c0, c1 = table[row, column], table[row, column + 1]
    c2, c3 = table[row, column + 2], table[row, column + 3]
    return c0 + x * (c1 + x * (c2 + x * c3)), c1 + x * (2 * c2 + 3 * x * c3), c2 + 3 * x * c3, c3


@shared_subroutine
def piece_of(bases: Floats, piece: int, x: float) -> int:
    """Returns the piece that contains x, searching upwards from `piece`."""
    while bases[piece, UPPER] < x:
        piece += 1
    return piece


@shared_subroutine
def cell_at(point: Point, a: float, b: float, z: float) -> Cell:
    bases, first_link, u = point.bases, len(point.warp.pieces), a + b * z
    warp, link = piece_of(bases, 0, z), piece_of(bases, first_link, u)
    h = about(point.warp.pieces, warp, CUBIC, z - bases[warp, ORIGIN])
    w = about(point.link.pieces, link - first_link, CUBIC, u - bases[link, ORIGIN])
    eta = (
        u + b * h[0] + w[0],
        b * (1 + h[1] + w[1]),
        b * (h[2] + b * w[2]),
        b * (h[3] + b * b * w[3]),
    )
    return Cell(z, u, warp, link, h, w, eta)


@shared_subroutine
def _right_edge(point: Point, a: float, b: float, z: float, edge: float) -> float:
    """Returns the first edge of a cell beyond z, or `edge` if that comes sooner."""
    for piece in range(len(point.warp.pieces) + len(point.link.pieces)):
        knot = point.bases[piece, UPPER]
        crossing = knot if piece < len(point.warp.pieces) else (knot - a) / b
        if z < crossing < edge:
            edge = crossing
    return edge


@shared_subroutine
def _add_node(cell: Cell, x: float, weight: float, exponent: float, moments: Floats) -> None:
    eta = cell.eta[0] + x * (cell.eta[1] + x * (cell.eta[2] + x * cell.eta[3]))
    term = weight * math.exp(0.5 * (exponent - eta * eta))
    for k in range(10):
        moments[k] += term
        term *= x


@shared_subroutine
def differentiate(point: Point, q: float, a: float, b: float, order: int, own: Scratch) -> None:
    """Adds the derivatives of F, divided by phi(q), to `own`."""
    grid, reach, node = point.grid, math.sqrt(q * q + 2 * TAIL_DEPTH), 0
    left, end = (np.nextafter(grid[0, 0], -np.inf), grid[-1, 0]) if len(grid) else (-reach, reach)
    while left < end:
        right = _right_edge(point, a, b, left, end)
        cell = cell_at(point, a, b, 0.5 * (left + right))
        own.moments[:] = 0.0
        while node < len(grid) and grid[node, 0] <= right:
            _add_node(cell, grid[node, 0] - cell.centre, grid[node, 1], q * q, own.moments)
            node += 1
        if not len(grid):
            _integrate(cell, q, reach, 0.5 * (right - left), own.moments)
        add_cell(point, cell, b, 1.0, order, own)
        left = right


@shared_subroutine
def _integrate(cell: Cell, q: float, reach: float, radius: float, moments: Floats) -> None:
    c0, c1, c2, c3 = cell.eta
    steepest = math.hypot(1.0, abs(c1) + radius * (2 * abs(c2) + 3 * radius * abs(c3)))
    start = -radius
    while start < radius:
        # Nothing counts while eta is beyond the reach, so a steep row takes few panels too.
        clearance = abs(c0 + start * (c1 + start * (c2 + start * c3))) - reach
        stop = min(start + max(_PANEL_WIDTH, clearance) / steepest, radius)
        half = 0.5 * (stop - start)
        for k in range(0 if clearance > _PANEL_WIDTH else len(_NODES)):
            x = start + half * (1 + _NODES[k])
            exponent = q * q - (cell.centre + x) ** 2
            _add_node(cell, x, PHI_AT_0 * half * _WEIGHTS[k], exponent, moments)
        start = stop


@shared_subroutine
def _dot(p: Cubic, moments: Floats, at: int) -> float:
    total: float = p[0] * moments[at] + p[1] * moments[at + 1] + p[2] * moments[at + 2]
    return total + p[3] * float(moments[at + 3])


@shared_subroutine
def _times_z(p: Cubic, centre: float) -> Cubic:
    return centre * p[0], centre * p[1] + p[0], centre * p[2] + p[1], p[2]


@shared_subroutine
def _keep(by: Floats, r: int, p: Cubic, with_a: float, with_b: float) -> None:
    by[r, 0], by[r, 1], by[r, 2], by[r, 3] = p
    by[r, 4], by[r, 5] = with_a, with_b


@shared_subroutine
def add_cell(
    point: Point, cell: Cell, b: float, curvature: float, order: int, own: Scratch
) -> None:
    bases, by, m, centre, h, w = point.bases, own.by, own.moments, cell.centre, cell.h, cell.w
    by_a, bend = (1 + w[1], 2 * w[2] * b, 3 * w[3] * b * b, 0.0), (2 * w[2], 6 * w[3] * b, 0.0, 0.0)
    p, z_bend = _times_z(by_a, centre), _times_z(bend, centre)
    _keep(by, 0, by_a, _dot(bend, m, 0), 0.0)
    by_b = p[0] + h[0], p[1] + h[1], p[2] + h[2], p[3] + h[3]
    _keep(by, 1, by_b, _dot(z_bend, m, 0), _dot(_times_z(z_bend, centre), m, 0))
    warps = 4 if point.warp_width else 0
    active = 2 + warps + (4 if point.link_width else 0)
    for j in range(warps):
        p = about(bases, cell.warp, CUBICS + 4 * j, centre - bases[cell.warp, ORIGIN])
        _keep(by, 2 + j, (b * p[0], b * p[1], b * p[2], b * p[3]), 0.0, _dot(p, m, 0))
    for j in range(active - 2 - warps):
        p = about(bases, cell.link, CUBICS + 4 * j, cell.u - bases[cell.link, ORIGIN])
        slope = p[1], 2 * p[2] * b, 3 * p[3] * b * b, 0.0
        p = p[0], p[1] * b, p[2] * b * b, p[3] * b * b * b
        _keep(by, 2 + warps + j, p, _dot(slope, m, 0), _dot(_times_z(slope, centre), m, 0))
    for k in range(7):
        own.of_eta[k] = -curvature * _dot(cell.eta, m, k)
    to_warp = int(bases[cell.warp, FIRST])
    to_link = point.warp_width + int(bases[cell.link, FIRST]) - warps
    for r in range(active):
        row = r + (0 if r < 2 else to_warp if r < 2 + warps else to_link)
        p = by[r, 0], by[r, 1], by[r, 2], by[r, 3]
        own.first[row] += _dot(p, m, 0)
        if order < 2:
            continue
        t = own.of_eta
        both = _dot(p, t, 0), _dot(p, t, 1), _dot(p, t, 2), _dot(p, t, 3)
        for s in range(r + 1):
            column = s + (0 if s < 2 else to_warp if s < 2 + warps else to_link)
            own.second[row, column] += _dot(both, by[s], 0) + (by[r, 4 + s] if s < 2 else 0.0)
