"""Cuts each row's eta into cells, on each of which it is one cubic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.moments.cpu.batches import entry_point, floats, for_each_batch
from tailrace.kernels.moments.cpu.row import Row, enter, eta_about, leftmost
from tailrace.kernels.moments.cpu.sums import Floats
from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.moments.model.splines import Spline
from tailrace.kernels.runtime.jit import subroutine

_BATCH = 1 << 15


def cells(count: int, inputs: Sequence[Numbers], warp: Spline, link: Spline) -> list[Any]:
    """Returns the columns row, left, right and c0 to c3."""
    counts = np.empty(count, np.int64)

    def walk(columns: Floats, starts: NDArray[np.int64]) -> None:
        def run(rows: slice) -> None:
            a, b = (floats(numbers, rows) for numbers in inputs)
            _walk(warp.pieces, link.pieces, a, b, starts[rows], counts[rows], columns)

        for_each_batch(count, _BATCH, run)

    walk(np.empty((6, 0)), np.zeros_like(counts))
    columns = np.empty((6, counts.sum()))
    walk(columns, np.cumsum(counts) - counts)
    return [np.repeat(np.arange(count), counts), *columns]


@subroutine
def _write(columns: Floats, at: int, cell: tuple[float, ...]) -> None:
    if at < columns.shape[1]:
        for j in range(6):
            columns[j, at] = cell[j]


@entry_point
def _walk(
    warp: Floats, link: Floats, a: Floats, b: Floats, starts: Any, counts: Any, columns: Floats
) -> None:
    """Counts each row's cells, and writes those that `columns` has room for."""
    for i in range(len(counts)):
        if not (math.isfinite(a[i]) and math.isfinite(b[i])):
            nan = math.nan
            _write(columns, starts[i], (-math.inf, math.inf, nan, nan, nan, nan))
            counts[i] = 1
            continue
        row = Row(warp, link, a[i], b[i])
        place, count = leftmost(row), 0
        while place.right < math.inf:
            left = place.right
            place = enter(row, place, left)
            c0, c1, c2, c3 = eta_about(row, place, 0.0)
            if math.isinf(left) or math.isinf(place.right):
                c2 = c3 = 0.0
            _write(columns, starts[i] + count, (left, place.right, c0, c1, c2, c3))
            count += 1
        counts[i] = count
