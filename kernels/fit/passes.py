"""A pass of a fit over one partition, on whichever backend holds it."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.column import numeric_column
from tailrace.kernels.columns.table import Table
from tailrace.kernels.fit import launch
from tailrace.kernels.fit.limits import Place
from tailrace.kernels.fit.point import Point
from tailrace.kernels.fit.sums import ExactSums


def fit_pass(
    point: Point, is_exact: bool, weight_scale: float, table: Table
) -> tuple[Table, ExactSums | None]:
    """Runs a pass. The sums have the Hessian if `is_exact`, and otherwise the Fisher information.

    The rows' intercepts go into a new table, so that a pass which is repeated gives the same bits.
    """
    if not len(table):
        return table, None
    columns: list[Any] = [None] * (max(map(int, table)) + 1)
    for name, column in zip(table, table.columns, strict=True):
        columns[int(name)] = column.tensor()
    if table.device:
        shifts, sums = launch.fit_pass(table.device, point, columns, is_exact, weight_scale)
    else:
        from tailrace.kernels.fit.cpu import batches

        shifts, sums = batches.fit_pass(point, columns, is_exact, weight_scale)
    field = pa.field(str(Place.SHIFT.value), pa.float64())
    return table.with_columns([field], [numeric_column(table.device, shifts)]), sums
