"""A panel of a cell, and how many Gauss-Legendre nodes it takes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.moments.cpu.lanes import WIDTH, Lanes, fma, load
from tailrace.kernels.moments.cpu.special import greater, lesser, rough_log
from tailrace.kernels.moments.rule import (
    LOG_GAUSS_FACTORS,
    LOG_OWN_TOLERANCE,
    LOG_SHARED_TOLERANCE,
    LOG_UNDERFLOW,
    MAX_PAIRS,
    PAIRS_PER_LOG,
    SEMI_AXES,
    gauss_legendre,
)
from tailrace.kernels.runtime.jit import subroutine

Cubic: TypeAlias = tuple[float, float, float, float]  # lowest power first
Precise: TypeAlias = tuple[float, float]

# These tables have only the rules that fill whole vectors, one after another, a vector to a row.
_PAIRS = WIDTH // 2
_HALVES = np.concatenate([gauss_legendre(n) for n in range(_PAIRS, MAX_PAIRS + 1, _PAIRS)])
_NODES = np.outer(_HALVES[:, 0], (1, -1)).reshape(-1, WIDTH)
_LOG_WEIGHTS = np.repeat(_HALVES[:, 1], 2).reshape(-1, WIDTH)


class Panel(NamedTuple):
    """A piece of a cell that one Gauss-Legendre rule covers. `panel.cuh` explains its fields."""

    step: float
    centre: float
    eta: Cubic
    q_low: float
    clearance: float


class Envelope(NamedTuple):
    """What the error bound needs to know of an integrand on a panel, as in `panel.cuh`."""

    d: tuple[float, ...]
    q_centre: float
    distance: float
    radius: float
    clearance: float
    degree: int


@subroutine
def rule_rows(pairs: int) -> range:
    """Returns the tables' rows for the smallest rule with at least that many pairs of nodes."""
    count = (pairs + _PAIRS - 1) // _PAIRS
    return range(count * (count - 1) // 2, count * (count + 1) // 2)


@subroutine
def nodes_at(row: int) -> tuple[Lanes, Lanes]:
    """Returns a row of nodes, and log2 of their weights."""
    return load(_NODES, row), load(_LOG_WEIGHTS, row)


@subroutine
def value_at(c: Cubic, x: Lanes) -> Lanes:
    return fma(fma(fma(c[3], x, c[2]), x, c[1]), x, c[0])


@subroutine
def slope_at(c: Cubic, x: Lanes) -> Lanes:
    return fma(fma(3 * c[3], x, 2 * c[2]), x, c[1])


@subroutine
def about(c: Cubic, x: float) -> Cubic:
    return value_at(c, x), slope_at(c, x), fma(3 * c[3], x, c[2]), c[3]


@subroutine
def stretched(c: Cubic, by: float) -> Cubic:
    return c[0], c[1] * by, c[2] * by * by, c[3] * by * by * by


@subroutine
def times(c: Cubic, by: float) -> Cubic:
    return c[0] * by, c[1] * by, c[2] * by, c[3] * by


@subroutine
def exact_sum(a: float, b: float) -> Precise:
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


@subroutine
def half_square_sum(z: float, eta: float) -> Any:
    return 0.5 * fma(z, z, eta * eta)


@subroutine
def make_panel(z: Precise, step: float, entry: Cubic, eta_low: float) -> Panel:
    """Makes the panel on which eta at z + step s, for s in [0, 1], is entry(s) + `eta_low`."""
    s1, s2, s3 = 0.5 * entry[1], 0.25 * entry[2], 0.125 * entry[3]
    rise, e2 = s1 + s2 + s3, fma(3.0, s3, s2)
    centre, e0 = fma(0.5, step, z[0]), entry[0] + rise
    z_low = fma(0.5, step, z[0] - centre) + z[1]
    q_low = fma(centre, z_low, e0 * (entry[0] - e0 + rise + eta_low))

    b0, t1, t2, t3 = times(entry, math.copysign(1.0, entry[0]))
    t1, t2, t3 = _outward(t1), _outward(t2), _outward(t3)
    b1, b3 = fma(t1, 1 / 3, b0), b0 + t1 + t2 + t3
    b2 = fma(t1 + t2, 1 / 3, b1)
    is_clear = (b1 > 0) & (b2 > 0) & (b3 > 0)
    clearance = lesser(lesser(b0, b1), lesser(b2, b3)) if is_clear else 0.0
    return Panel(step, centre, (e0, s1 + s2 + e2, e2, s3), q_low, clearance)


@subroutine
def _outward(term: float) -> Any:
    return fma(-(2.0**-48), abs(term), term)


@subroutine
def exponent(centre: float, radius: float, e: Cubic) -> tuple[float, ...]:
    """Returns the coefficients of t to t^6 in q, where z = centre + radius t."""
    return (
        fma(centre, radius, e[0] * e[1]),
        fma(e[0], e[2], 0.5 * fma(radius, radius, e[1] * e[1])),
        fma(e[0], e[3], e[1] * e[2]),
        fma(e[1], e[3], 0.5 * e[2] * e[2]),
        e[2] * e[3],
        0.5 * e[3] * e[3],
    )


@subroutine
def _variation(envelope: Envelope, reach: float) -> Any:
    result = abs(envelope.d[5])
    for j in range(4, -1, -1):
        result = fma(result, reach, abs(envelope.d[j]))
    return result * reach


@subroutine
def _log_farthest(envelope: Envelope, reach: float) -> Any:
    return rough_log(fma(reach, envelope.radius, envelope.distance))


@subroutine
def _pairs(envelope: Envelope, shared_slack: float, log_distance: float) -> int:
    degree = envelope.degree
    own_slack = _variation(envelope, 1.0) - degree * _log_farthest(envelope, 1.0)
    own_slack += rough_log(degree + 1.0) - LOG_OWN_TOLERANCE
    fewest = MAX_PAIRS + 1.0
    for i in range(len(SEMI_AXES)):
        log_z = _log_farthest(envelope, SEMI_AXES[i])
        shared = shared_slack + degree * greater(log_z - log_distance, 0.0)
        excess = _variation(envelope, SEMI_AXES[i]) + lesser(shared, degree * log_z + own_slack)
        fewest = lesser(fma(excess + LOG_GAUSS_FACTORS[i], PAIRS_PER_LOG[i], 0.5), fewest)
    return math.ceil(greater(fewest, 1.0))


@subroutine
def pairs_alone(envelope: Envelope) -> int:
    return _pairs(envelope, math.inf, 0.0)


@subroutine
def pairs_beside(envelope: Envelope, log_mass: float, log_distance: float) -> int:
    _, q_centre, distance, radius, clearance, degree = envelope
    log_radius, allowed = rough_log(radius), log_mass + LOG_SHARED_TOLERANCE
    nearest = greater(distance - radius, 0.0)
    peak = lesser(greater(nearest, 5.0), distance + radius)
    for log_z, log_f in (
        (rough_log(peak), -half_square_sum(nearest, clearance)),
        (_log_farthest(envelope, 1.0), _variation(envelope, 1.0) - q_centre),
    ):
        if (
            log_radius + log_f + degree * greater(log_z - log_distance, 0.0) < allowed - 1
            or log_radius + log_f + degree * greater(log_z, 0.0) < LOG_UNDERFLOW
        ):
            return 0
    return _pairs(envelope, log_radius - q_centre - allowed, log_distance)
