"""The method of `quadrature.cuh` and `moments.cu`, compiled by Numba for the `cpu` backend."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.moments.rule import (
    LOG_NEGLIGIBLE,
    LOG_SEMI_AXIS,
    LOG_UNDERFLOW,
    MAX_HALVINGS,
    REACH,
    SCALE,
    SEMI_AXIS,
    Branch,
    Rule,
    Status,
    rule_for,
)
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.jit import compiled

Floats: TypeAlias = NDArray[np.float64]
Precise: TypeAlias = tuple[float, float]

_BATCH = 1 << 14


def compute(
    inputs: Sequence[Numbers], max_degree: int, by_column: bool
) -> tuple[Floats, NDArray[np.uint8]]:
    count = len(inputs[0].array)
    values = np.empty((max_degree + 1, count) if by_column else (count, max_degree + 1))
    status = np.empty(count, np.uint8)

    def run_batch(start: int) -> None:
        rows = slice(start, start + _BATCH)
        cells = np.stack([numbers.array[rows] for numbers in inputs], axis=1, dtype=np.float64)
        sums = np.zeros((len(cells), max_degree + 1))
        _moments(np.ascontiguousarray(cells), rule_for(max_degree), sums, status[rows])
        (values.T if by_column else values)[rows] = sums

    with ThreadPoolExecutor(usable_cores(), "tailrace-moments") as threads:
        list(threads.map(run_batch, range(0, count, _BATCH)))
    return values, status


@intrinsic  # type: ignore[untyped-decorator]
def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@compiled()
def _exact_sum(a: float, b: float) -> Precise:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@compiled()
def _multiply_add(a: Precise, z: Precise, c: Precise) -> Any:
    product = a[0] * z[0]
    error = _fma(a[0], z[1], _fma(a[1], z[0], _fma(a[0], z[0], -product)))
    high, low = _exact_sum(product, c[0])
    return _exact_sum(high, low + error + c[1])


@compiled()
def _panel(cell: Floats, start: float, end: float) -> Any:
    """Centre, radius, q at the centre, a lower bound on q, and the coefficients of q in t."""
    z, c3 = _exact_sum(0.5 * start, 0.5 * end), (cell[5], 0.0)
    b2 = _multiply_add(c3, z, (cell[4], 0.0))
    b1 = _multiply_add(b2, z, (cell[3], 0.0))
    (e0, e0_low), a2 = _multiply_add(b1, z, (cell[2], 0.0)), _multiply_add(c3, z, b2)
    centre, h = z[0], 0.5 * (end - start)
    e1 = _multiply_add(a2, z, b1)[0] * h
    e2, e3 = _multiply_add(c3, z, a2)[0] * h * h, cell[5] * h * h * h
    q_centre = _fma(0.5 * centre, centre, _fma(0.5 * e0, e0, _fma(centre, z[1], e0 * e0_low)))
    d = (
        _fma(centre, h, e0 * e1),
        _fma(e0, e2, 0.5 * _fma(h, h, e1 * e1)),
        _fma(e0, e3, e1 * e2),
        _fma(e1, e3, 0.5 * e2 * e2),
        e2 * e3,
        0.5 * e3 * e3,
    )
    z_least = max(0.0, abs(centre) - h)
    eta_least = max(0.0, abs(e0) - abs(e1) - abs(e2) - abs(e3))
    return centre, h, q_centre, 0.5 * _fma(z_least, z_least, eta_least * eta_least), d


@compiled()
def _variation(d: Sequence[float], reach: float) -> float:
    total = 0.0
    for j in range(5, -1, -1):
        total = (total + abs(d[j])) * reach
    return total


@compiled()
def _add_panel(panel: Any, rule: Rule, sums: Floats) -> None:
    centre, radius, q_centre, _, d = panel
    root = math.exp(-0.5 * q_centre)
    scale = radius * SCALE * root * root
    for k in range(len(rule.nodes)):
        t, weight = rule.nodes[k], rule.weights[k] * scale
        u = t * t
        odd, even = t * _fma(_fma(d[4], u, d[2]), u, d[0]), u * _fma(_fma(d[5], u, d[3]), u, d[1])
        z_up, z_down = _fma(radius, t, centre), _fma(-radius, t, centre)
        up, down = weight * math.exp(-even - odd), weight * math.exp(odd - even)
        for degree in range(len(sums)):
            sums[degree] += up + down
            up *= z_up
            down *= z_down


@compiled()
def _point(start: float, end: float, share: float) -> Any:
    return min(_fma(end - start, share, start), end) if share < 1 else end


@compiled()
def _integrate(cell: Floats, rule: Rule, sums: Floats) -> bool:
    start, end = max(cell[0], -REACH), min(cell[1], REACH)
    if not start < end:
        return True
    top = len(sums) - 1
    index = pending = depth = 0
    step, log_mass, log_distance = 1.0, 2 * LOG_UNDERFLOW, 0.0
    while True:
        panel = _panel(
            cell, _point(start, end, index * step), _point(start, end, (index + 1) * step)
        )
        centre, radius, q_centre, q_least, d = panel
        is_dwarfed = False
        if depth:
            log_most, log_farthest = np.log(2 * radius) - q_least, np.log(abs(centre) + radius)
            is_dwarfed = (
                log_most + top * max(0.0, log_farthest) < LOG_UNDERFLOW
                or log_most + top * max(0.0, log_farthest - log_distance)
                < log_mass + LOG_NEGLIGIBLE
            )
        if not is_dwarfed:
            growth = np.fmin(LOG_SEMI_AXIS, (SEMI_AXIS - 1) * radius / (abs(centre) + radius))
            if not _variation(d, SEMI_AXIS) + _variation(d, 1.0) + top * growth <= rule.budget:
                if depth == MAX_HALVINGS:
                    return False
                depth, step, index = depth + 1, step / 2, 2 * index + (d[0] < 0)
                pending |= 1 << depth
                continue
            _add_panel(panel, rule, sums)
            if depth:
                outer_quarter = np.log(0.5 * radius) - q_centre - _variation(d, 1.0)
                if outer_quarter > log_mass:
                    log_mass, log_distance = outer_quarter, np.log(abs(centre) + 0.5 * radius)
        if not pending:
            return True
        while not pending >> depth & 1:
            depth, step, index = depth - 1, step * 2, index // 2
        pending ^= 1 << depth
        index ^= 1


@compiled()
def _classify(cell: Floats) -> Status:
    for k in range(2, 6):
        if not math.isfinite(cell[k]):
            return Status.NON_FINITE_COEFFICIENT
    if not cell[0] < cell[1]:
        return Status.INVALID_INTERVAL
    is_affine = cell[4] == 0 and cell[5] == 0
    is_finite = math.isfinite(cell[0]) and math.isfinite(cell[1])
    if not is_affine and not is_finite:
        return Status.NON_AFFINE_INFINITE_INTERVAL
    branch = Branch.AFFINE if is_affine else Branch.NON_AFFINE_FINITE
    if len(cell) > 6 and cell[6] != (branch if is_finite else Branch.AFFINE_TAIL).value:
        return Status.INVALID_INTERVAL
    for z in (cell[0], cell[1]):
        eta = _fma(_fma(_fma(cell[5], z, cell[4]), z, cell[3]), z, cell[2])
        if math.isfinite(z) and not math.isfinite(0.5 * z * z + 0.5 * eta * eta):
            return Status.NON_FINITE_EVALUATION
    return Status.OK


@compiled(nogil=True)
def _moments(cells: Floats, rule: Rule, sums: Floats, statuses: NDArray[np.uint8]) -> None:
    for i in range(len(cells)):
        status = _classify(cells[i])
        if status == Status.OK and not _integrate(cells[i], rule, sums[i]):
            status = Status.NON_FINITE_EVALUATION
        statuses[i] = status.value
        for degree in range(sums.shape[1]):
            sums[i, degree] = sums[i, degree] * (1 / SCALE) if status == Status.OK else 0.0
