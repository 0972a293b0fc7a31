"""Solves F(a) = Phi(q) for each row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.moments.cpu.batches import entry_point, floats, for_each_batch, new_sums
from tailrace.kernels.moments.cpu.lanes import fma, load, splat, store, total
from tailrace.kernels.moments.cpu.march import Curve, marcher
from tailrace.kernels.moments.cpu.panel import (
    Panel,
    make_panel,
    nodes_at,
    pairs_beside,
    rule_rows,
    slope_at,
    stretched,
    times,
    value_at,
)
from tailrace.kernels.moments.cpu.row import (
    Place,
    Row,
    cubic_of,
    enter,
    eta_about,
    leftmost,
    splines_about,
)
from tailrace.kernels.moments.cpu.special import greater, lesser, rough_log, scaled_tail
from tailrace.kernels.moments.cpu.sums import Floats, accumulate, felt, probit_node, value_envelope
from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.moments.model.limits import (
    FIRST_STRIDE,
    LEAST_SLOPE,
    MAX_B,
    MAX_ITERATIONS,
    MAX_Q,
    STEP_TOLERANCE,
    TAIL_DEPTH,
    Outcome,
)
from tailrace.kernels.moments.model.splines import JUMP, LOWER, ORIGIN, UPPER, Spline
from tailrace.kernels.moments.rule import LOG_SCALE, PHI_AT_0, REACH
from tailrace.kernels.runtime.jit import subroutine

Position: TypeAlias = tuple[float, float, Place]  # z, the leg's end, and z's cell

_BATCH = 1 << 12
# The rows of the sums: the smaller tail, and the derivatives of F.
_TAIL, _BY_A, _BY_B, _BY_A_TWICE, _SUMS = range(5)


class _Trial(NamedTuple):
    row: Row
    side: float
    log_target: float


def calibrate(count: int, inputs: Sequence[Numbers], warp: Spline, link: Spline) -> list[Any]:
    """Returns the intercepts, da_dq, da_db and the statuses."""
    results: list[Any] = [*(np.empty(count) for _ in range(3)), np.empty(count, np.uint8)]

    def run(rows: slice) -> None:
        q, b = (floats(numbers, rows) for numbers in inputs)
        own = tuple(array[rows] for array in results)
        _solve_rows(warp, link, q, b, np.zeros(len(q)), STEP_TOLERANCE, own, new_sums(_SUMS))

    for_each_batch(count, _BATCH, run)
    return results


def intercepts_from(
    shifts: Floats, tolerance: float, q: Floats, b: Floats, warp: Spline, link: Spline
) -> tuple[Floats, Any]:
    """Returns the intercepts and statuses, computed on this thread.

    Each row's search starts at q sqrt(1 + b^2) plus its shift.
    """
    results: tuple[Any, ...] = (*(np.empty(len(q)) for _ in range(3)), np.empty(len(q), np.uint8))
    _solve_rows(warp, link, q, b, shifts, tolerance, results, new_sums(_SUMS))
    return results[0], results[-1]


@subroutine
def _begin(trial: _Trial, start: float, end: float) -> Position:
    return start, end, enter(trial.row, leftmost(trial.row), start)


@subroutine
def _ahead(trial: _Trial, position: Position, stride: float) -> Panel:
    z, end, place = position
    step = lesser(z + stride, lesser(place.right, end)) - z
    entry = times(stretched(eta_about(trial.row, place, z), step), trial.side)
    return make_panel((z, 0.0), step, entry, 0.0)


@subroutine
def _advance(trial: _Trial, position: Position, panel: Panel) -> tuple[Position, bool]:
    z, end, place = position
    stop = lesser(place.right, end)
    z = stop if panel.step == stop - z else z + panel.step
    return (z, end, enter(trial.row, place, z)), z < end


@subroutine
def _pairs_for(trial: _Trial, sums: Floats, panel: Panel) -> int:
    log_mass = greater(rough_log(total(load(sums, _TAIL))) - LOG_SCALE, trial.log_target)
    pairs = pairs_beside(value_envelope(sums, panel), log_mass, 0.0)
    return pairs + (pairs > 0)


@subroutine
def _add(trial: _Trial, position: Position, sums: Floats, panel: Panel, pairs: int) -> None:
    eta, b = felt(panel), trial.row.b
    h, w = splines_about(trial.row, position[2], panel.centre)
    for row in rule_rows(pairs):
        t, log_weight = nodes_at(row)
        x, eta_here = 0.5 * panel.step * t, value_at(eta, t)
        z = panel.centre + x
        density, value = probit_node(z, eta_here, log_weight)
        density = density * panel.step
        eta_a, eta_aa = 1.0 + slope_at(w, b * x), fma(6 * w[3], b * x, 2 * w[2])
        accumulate(sums, _TAIL, value * panel.step)
        accumulate(sums, _BY_A, density * eta_a)
        accumulate(sums, _BY_B, density * fma(z, eta_a, value_at(h, x)))
        accumulate(sums, _BY_A_TWICE, density * fma(-trial.side * eta_here * eta_a, eta_a, eta_aa))


_march = marcher(Curve(_begin, _ahead, _advance), _pairs_for, _add)


@subroutine
def _jump_terms(trial: _Trial) -> tuple[float, float]:
    """Returns what the jumps of w add to the derivatives of F by a and by b."""
    (warp, link, a, b), side, _ = trial
    by_a = by_b = 0.0
    for i in range(1, len(link)):
        knot, jump, z = link[i, LOWER], link[i, JUMP], (link[i, LOWER] - a) / b
        if jump == 0 or not abs(z) < REACH:
            continue
        j = 0
        while warp[j, UPPER] <= z:
            j += 1
        above = fma(b, value_at(cubic_of(warp, j), z - warp[j, ORIGIN]), knot)
        above += value_at(cubic_of(link, i), knot - link[i, ORIGIN])
        gain = probit_node(z, side * above, 0.0)[1] - probit_node(z, side * (above - jump), 0.0)[1]
        rate = side * gain / (abs(b) * PHI_AT_0)
        by_a, by_b = by_a + rate, by_b + z * rate
    return by_a, by_b


@subroutine
def _failed(outcome: Outcome) -> tuple[float, float, float, Outcome]:
    return math.nan, math.nan, math.nan, outcome


@subroutine
def _solve(
    warp: Spline, link: Spline, q: float, b: float, shift: float, tolerance: float, sums: Floats
) -> tuple[float, float, float, Outcome]:
    if not (math.isfinite(q) and math.isfinite(b)):
        return _failed(Outcome.NON_FINITE_INPUT)
    if abs(q) > MAX_Q or abs(b) > MAX_B:
        return _failed(Outcome.OUT_OF_RANGE)
    side, target = -1.0 if q > 0 else 1.0, probit_node(0.0, -abs(q), 0.0)[1]
    reach, scale = math.sqrt(fma(q, q, 2 * TAIL_DEPTH)), math.sqrt(fma(b, b, 1.0))
    a, leeway = q * scale, fma(abs(b), warp.bound, link.bound) + scale
    low, high, last_move, earlier_move = a - leeway, a + leeway, 4 * leeway, 4 * leeway
    if abs(shift) < leeway:
        a += shift
    for _ in range(MAX_ITERATIONS):
        trial = _Trial(Row(warp.pieces, link.pieces, a, b), side, rough_log(target) - LOG_SCALE)
        for row in range(_SUMS):
            store(sums, row, splat(0.0))
        if not _march(trial, sums, -reach, reach, (-reach, FIRST_STRIDE)):
            break
        tail, (by_a, by_b) = total(load(sums, _TAIL)), _jump_terms(trial)
        by_a, by_b = by_a + total(load(sums, _BY_A)), by_b + total(load(sums, _BY_B))
        g, per_tail = side * np.log(tail * PHI_AT_0 / target), PHI_AT_0 / tail
        slope = by_a * per_tail
        newton, is_steep = -g / slope, slope * scale >= LEAST_SLOPE
        bend = fma(total(load(sums, _BY_A_TWICE)), per_tail, -side * slope * slope)
        after = a + newton / lesser(greater(fma(0.5 * newton, bend / slope, 1.0), 0.5), 2.0)
        if abs(g) <= tolerance * lesser(100.0, greater(slope * scale, LEAST_SLOPE)) or (
            is_steep and abs(newton) <= 2.0**-52 * abs(a)
        ):
            if not (is_steep and math.isfinite(after + slope + by_b / by_a)):
                return _failed(Outcome.FLAT)
            da_dq = PHI_AT_0 / (scaled_tail(abs(q)) * slope)
            return after, da_dq, -by_b / by_a, Outcome.SOLVED
        low, high = (a, high) if g < 0 else (low, a)
        if not (low < after < high and abs(after - a) <= 0.5 * earlier_move):
            after = 0.5 * low + 0.5 * high
        if not low < after < high:
            break
        a, last_move, earlier_move = after, abs(after - a), last_move
    return _failed(Outcome.NO_ROOT)


@entry_point
def _solve_rows(
    warp: Spline,
    link: Spline,
    q: Floats,
    b: Floats,
    shifts: Floats,
    tolerance: float,
    results: Any,
    sums: Floats,
) -> None:
    intercept, da_dq, da_db, statuses = results
    for i in range(len(q)):
        found = _solve(warp, link, q[i], b[i], shifts[i], tolerance, sums)
        intercept[i], da_dq[i], da_db[i], outcome = found
        statuses[i] = outcome.value
