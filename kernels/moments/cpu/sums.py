"""The integrands. Their scaled sums are the rows of an array, with a share in each lane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.moments.cpu.lanes import Lanes, fma, if_above, load, magnitude, store, total
from tailrace.kernels.moments.cpu.panel import (
    Cubic,
    Envelope,
    Panel,
    exponent,
    half_square_sum,
    nodes_at,
    pairs_beside,
    rule_rows,
    value_at,
)
from tailrace.kernels.moments.cpu.special import (
    lesser,
    rough_log,
    scaled_tail,
    scaled_two_to,
    two_to,
)
from tailrace.kernels.moments.rule import (
    LARGEST_Q,
    LOG2_E,
    LOG_2,
    LOG_2_LOW,
    LOG_SCALE,
    PHI_AT_0,
    REACH,
    SATURATED_ETA,
    SCALE_BITS,
)
from tailrace.kernels.runtime.jit import subroutine

Floats: TypeAlias = NDArray[np.float64]


class Integrand(NamedTuple):
    """An integrand's functions, as in `sums.cuh`. Its sums have a row per result, and a spare."""

    damping: Callable[[float], float]
    envelope: Callable[[Floats, Panel], Envelope]
    pairs_for: Callable[[Any, Floats, Panel], int]
    add: Callable[[Any, Any, Floats, Panel, int], None]


@subroutine
def accumulate(sums: Floats, row: int, terms: Lanes) -> None:
    store(sums, row, load(sums, row) + terms)


@subroutine
def _whole(eta: float) -> float:
    return eta


@subroutine
def _power_envelope(sums: Floats, panel: Panel) -> Envelope:
    step, centre, eta, _, clearance = panel
    d, q_centre = exponent(centre, 0.5 * step, eta), half_square_sum(centre, eta[0])
    return Envelope(d, q_centre, abs(centre), 0.5 * abs(step), clearance, len(sums) - 2)


@subroutine
def _power_pairs(cell: Any, sums: Floats, panel: Panel) -> int:
    log_mass = rough_log(total(load(sums, 0)))
    log_distance = rough_log(total(load(sums, len(sums) - 1))) - log_mass
    return pairs_beside(_power_envelope(sums, panel), log_mass - LOG_SCALE, log_distance)


@subroutine
def _add_powers(cell: Any, position: Any, sums: Floats, panel: Panel, pairs: int) -> None:
    q = half_square_sum(panel.centre, panel.eta[0])
    if not q < LARGEST_Q:
        return
    halvings = np.rint(q * LOG2_E)
    rest = fma(halvings, LOG_2_LOW, fma(halvings, LOG_2, -q)) - panel.q_low
    scale = abs(panel.step) * two_to(rest * LOG2_E, SCALE_BITS - halvings)
    d = exponent(panel.centre, 0.5 * panel.step, panel.eta)
    for row in rule_rows(pairs):
        t, log_weight = nodes_at(row)
        rate = fma(fma(value_at((d[2], d[3], d[4], d[5]), t), t, d[1]), t, d[0])
        term = scale * two_to(fma(rate, -LOG2_E * t, log_weight), 0.0)
        z = fma(0.5 * panel.step, t, panel.centre)
        accumulate(sums, len(sums) - 1, term * magnitude(z))
        for degree in range(len(sums) - 1):
            accumulate(sums, degree, term)
            term = term * z


@subroutine
def probit_node(z: Lanes, eta: Lanes, log_weight: Lanes) -> tuple[Lanes, Lanes]:
    """Returns a node's weight times exp(-q), and its weight times exp(-z^2 / 2) Phi(eta)."""
    log_normal = fma(-0.5 * LOG2_E * z, z, log_weight)
    density = scaled_two_to(fma(-0.5 * LOG2_E * eta, eta, log_normal))
    tail = density * scaled_tail(magnitude(eta))
    return density, if_above(eta, 0.0, scaled_two_to(log_normal) - tail, tail)


@subroutine
def felt(panel: Panel) -> Cubic:
    is_saturated = panel.clearance >= SATURATED_ETA and panel.eta[0] > 0
    return (REACH, 0.0, 0.0, 0.0) if is_saturated else panel.eta


@subroutine
def _negative_part(eta: float) -> float:
    return lesser(eta, 0.0)


@subroutine
def value_envelope(sums: Floats, panel: Panel) -> Envelope:
    eta, distance, radius = felt(panel), abs(panel.centre), 0.5 * abs(panel.step)
    damping = _negative_part(eta[0])
    d = exponent(distance, radius, (0.8 - damping, abs(eta[1]), abs(eta[2]), abs(eta[3])))
    clearance = panel.clearance if eta[0] < 0 else 0.0
    return Envelope(d, half_square_sum(distance, damping), distance, radius, clearance, 0)


@subroutine
def _value_pairs(cell: Any, sums: Floats, panel: Panel) -> int:
    log_mass = rough_log(total(load(sums, 0))) - LOG_SCALE
    return pairs_beside(value_envelope(sums, panel), log_mass, 0.0)


@subroutine
def _add_value(cell: Any, position: Any, sums: Floats, panel: Panel, pairs: int) -> None:
    eta = felt(panel)
    for row in rule_rows(pairs):
        t, log_weight = nodes_at(row)
        _, value = probit_node(fma(0.5 * panel.step, t, panel.centre), value_at(eta, t), log_weight)
        accumulate(sums, 0, value * PHI_AT_0 * abs(panel.step))


POWERS = Integrand(_whole, _power_envelope, _power_pairs, _add_powers)
VALUE = Integrand(_negative_part, value_envelope, _value_pairs, _add_value)
