"""A pass and a prediction, in batches that the cores share. Only a batch's rows are expanded."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tailrace.kernels.fit import limits
from tailrace.kernels.fit.cpu import rows as loops
from tailrace.kernels.fit.cpu.cells import Scratch
from tailrace.kernels.fit.limits import Place, Total
from tailrace.kernels.fit.point import Floats, Point
from tailrace.kernels.fit.sums import ExactSums
from tailrace.kernels.moments.cpu.batches import for_each_batch
from tailrace.kernels.moments.cpu.calibrate import intercepts_from
from tailrace.kernels.moments.model.limits import Outcome

# Over more than 4,096 rows, float64 would not hold the sums exactly.
_BATCH = 1 << 11
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


class _Indices(NamedTuple):
    """A batch's rows, calibrated. From `design` on, it has only those that `are_solved`."""

    q: Floats
    statuses: Any
    are_solved: Any
    design: Floats
    shifts: Floats
    u: Floats
    e: Floats
    first: Floats
    second: Floats


def fit_pass(
    point: Point, columns: Sequence[Any], is_exact: bool, weight_scale: float
) -> tuple[Floats, ExactSums]:
    """Runs a pass over the rows. Returns each row's new shift, and the sums."""
    shifts, count, found = np.array(columns[Place.SHIFT]), point.sum_count, list[Any]()

    def run(rows: slice) -> None:
        given = _stacked(columns, rows)
        own, sums = _indices(point, given, 1 + is_exact), np.zeros((2, count))
        shifts[rows][own.are_solved] = own.shifts
        outcome, weight = (given[place][own.are_solved] for place in (Place.OUTCOME, Place.WEIGHT))
        weight = np.ones(len(weight)) if columns[Place.WEIGHT] is None else weight / weight_scale
        inputs = np.stack([own.e, own.u, outcome, weight])
        loops.add_rows(
            point.marginal_width, own.design, inputs, own.first, own.second, np.zeros(count), sums
        )
        far = np.sum(own.statuses == Outcome.OUT_OF_RANGE)
        sums[0, [Total.FAR_ROWS, Total.UNSOLVED_ROWS]] = far, np.sum(~own.are_solved) - far
        coarse, fine = np.ldexp(sums, [[limits.COARSE_BITS], [limits.FINE_BITS]]).astype(np.int64)
        found.append(ExactSums.of(coarse, fine))

    for_each_batch(len(shifts), _BATCH, run)
    return shifts, functools.reduce(ExactSums.merged, found, ExactSums.none(count))


def predict(point: Point, columns: Sequence[Any], covariance: Floats) -> tuple[list[Floats], int]:
    """Returns the risk, its bounds and the marginal risk, and how many rows failed to calibrate."""
    results, failures = np.full((4, len(columns[Place.SCORE])), np.nan), list[int]()
    split = point.marginal_width

    def run(rows: slice) -> None:
        own = _indices(point, _stacked(columns, rows), 1)
        t, design = own.first, own.design
        by = np.hstack([t[:, :1] * design[:, :split], t[:, 1:2] * design[:, split:], t[:, 2:]])
        variance = np.empty(len(by))
        loops.quadratic_forms(covariance, by, variance)
        reach = limits.INTERVAL_WIDTH * np.sqrt(variance.clip(0))
        results[:3, rows][:, own.are_solved] = own.e, own.e - reach, own.e + reach
        results[3, rows] = own.q
        results[:, rows] = 0.5 * _erfc(-math.sqrt(0.5) * results[:, rows])
        unsolved = np.sum(~own.are_solved & (own.statuses != Outcome.NON_FINITE_INPUT))
        failures.append(int(unsolved + np.sum(~np.isfinite(own.e + variance))))

    for_each_batch(results.shape[1], _BATCH, run)
    return list(results), sum(failures)


def _stacked(columns: Sequence[Any], rows: slice) -> Floats:
    zeros = np.zeros(rows.stop - rows.start)
    return np.stack([zeros if column is None else column[rows] for column in columns])


@np.errstate(all="ignore")  # what overflows is counted as a failed row
def _indices(point: Point, columns: Floats, order: int) -> _Indices:
    rows, size = columns.shape[1], point.variables
    design, indices = np.zeros((rows, len(point.coefficients))), np.zeros((2, rows))
    loops.expand(point, columns, design, indices)
    (q, b), z = indices, (columns[Place.SCORE] - point.score_centre) / point.score_scale
    q[np.isnan(b)] = np.nan
    rigid, shifts = q * np.sqrt(1 + b * b), columns[Place.SHIFT]
    a, statuses = rigid, np.zeros(rows, np.uint8)
    if len(point.grid):
        a = rigid + shifts
        loops.solve_on_grid(point, q, b, a, statuses)
    elif size > 2:
        tolerance = limits.CALIBRATION_TOLERANCE
        a, statuses = intercepts_from(shifts, tolerance, q, b, point.warp, point.link)
    statuses[np.isnan(q + z)] = Outcome.NON_FINITE_INPUT
    solved = statuses == Outcome.SOLVED
    inputs, count = np.stack([values[solved] for values in (q, b, z, a)]), int(solved.sum())
    e, first = np.empty(count), np.empty((count, size))
    second = np.empty((count if order == 2 else 0, size, size))
    loops.index_rows(point, inputs, order, Scratch.of(point), e, first, second)
    shifts, u = (a - rigid)[solved], (a + b * z)[solved]
    return _Indices(q, statuses, solved, design[solved], shifts, u, e, first, second)
