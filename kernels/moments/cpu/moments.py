"""Integrates the moments, or the value, over many cells."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.moments.cpu.batches import entry_point, floats, for_each_batch, new_sums
from tailrace.kernels.moments.cpu.curve import COMPENSATED, can_follow, outset_finder, panel_over
from tailrace.kernels.moments.cpu.exact_curve import EXACT, Terms, new_terms
from tailrace.kernels.moments.cpu.lanes import fma, load, splat, store, total
from tailrace.kernels.moments.cpu.march import marcher
from tailrace.kernels.moments.cpu.panel import Cubic, pairs_alone, value_at
from tailrace.kernels.moments.cpu.special import greater, lesser
from tailrace.kernels.moments.cpu.sums import POWERS, VALUE, Floats, Integrand
from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.moments.rule import MAX_PAIRS, REACH, UNSCALE, Branch, Status
from tailrace.kernels.runtime.jit import subroutine

_BATCH = 1 << 14


def integrate(
    inputs: Sequence[Numbers], max_degree: int | None, by_column: bool
) -> tuple[Floats, NDArray[np.uint8]]:
    """Does on the CPU what `launch.integrate` does on a device."""
    count, width = len(inputs[0].array), (max_degree or 0) + 1
    values = np.empty((width, count) if by_column else (count, width))
    status = np.empty(count, np.uint8)
    kernel = _values if max_degree is None else _moments
    strides = (1, count) if by_column else (width, 1)

    def run(rows: slice) -> None:
        columns = [floats(numbers, rows) for numbers in inputs]
        cells = tuple(columns[:6]), columns[6] if len(columns) > 6 else np.empty(0)
        results = values.reshape(-1)[rows.start * strides[0] :], strides, status[rows]
        kernel(cells, results, new_sums(width + 1), new_terms())

    for_each_batch(count, _BATCH, run)
    return values, status


@subroutine
def _q_overflows(eta: Cubic, z: float) -> bool:
    value = value_at(eta, z)
    return math.isfinite(z) and not math.isfinite(fma(0.5 * z, z, 0.5 * value * value))


@subroutine
def _classify(left: float, right: float, eta: Cubic, branches: Floats, i: int) -> Status:
    for coefficient in eta:
        if not math.isfinite(coefficient):
            return Status.NON_FINITE_COEFFICIENT
    if not left < right:
        return Status.INVALID_INTERVAL
    is_affine, is_finite = eta[2] == 0 and eta[3] == 0, math.isfinite(left) and math.isfinite(right)
    if not is_affine and not is_finite:
        return Status.NON_AFFINE_INFINITE_INTERVAL
    branch = Branch.AFFINE if is_affine else Branch.NON_AFFINE_FINITE
    if len(branches) and branches[i] != (branch if is_finite else Branch.AFFINE_TAIL).value:
        return Status.INVALID_INTERVAL
    if _q_overflows(eta, left) or _q_overflows(eta, right):
        return Status.NON_FINITE_EVALUATION
    return Status.OK


def _over_cells(integrand: Integrand) -> Callable[..., None]:
    damping, envelope, pairs_for, add = integrand
    find_outset = outset_finder(damping)
    march, march_exactly = (marcher(curve, pairs_for, add) for curve in (COMPENSATED, EXACT))

    @subroutine
    def over_cell(left: float, right: float, eta: Cubic, sums: Floats, terms: Terms) -> bool:
        if not left < right:
            return True
        if not can_follow(eta, left, right):
            outset = lesser(greater(0.0, left), right), REACH
            return march_exactly((eta, terms), sums, left, right, outset)
        panel = panel_over(eta, left, right - left)
        pairs = pairs_alone(envelope(sums, panel))
        if pairs > MAX_PAIRS:
            return march(eta, sums, left, right, find_outset(eta, left, right))
        add(eta, None, sums, panel, pairs)
        return True

    @subroutine
    def over_cells(cells: Any, results: Any, sums: Floats, terms: Terms) -> None:
        (lefts, rights, c0, c1, c2, c3), branches = cells
        values, (cell_stride, sum_stride), statuses = results
        for i in range(len(statuses)):
            left, right, eta = lefts[i], rights[i], (c0[i], c1[i], c2[i], c3[i])
            status = _classify(left, right, eta, branches, i)
            if status == Status.OK and not over_cell(
                greater(left, -REACH), lesser(right, REACH), eta, sums, terms
            ):
                status = Status.NON_FINITE_EVALUATION
            statuses[i] = status.value
            for k in range(len(sums) - 1):
                value = total(load(sums, k)) * UNSCALE if status == Status.OK else 0.0
                values[np.uint64(i * cell_stride + k * sum_stride)] = value
                store(sums, k, splat(0.0))
            store(sums, len(sums) - 1, splat(0.0))

    return over_cells


_moments_over, _values_over = _over_cells(POWERS), _over_cells(VALUE)


@entry_point
def _moments(cells: Any, results: Any, sums: Floats, terms: Terms) -> None:
    _moments_over(cells, results, sums, terms)


@entry_point
def _values(cells: Any, results: Any, sums: Floats, terms: Terms) -> None:
    _values_over(cells, results, sums, terms)
