"""A table's columns as float64 arrays on its device, with NaN for what is missing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.binder import values_program
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.keys import can_be_key
from tailrace.kernels.errors import DataError

Level: TypeAlias = bool | int | float | str


class Categories(NamedTuple):
    """A column's distinct values, of which one may be null, and each row's place among them."""

    values: pa.Array
    of_rows: Any

    def coded(self, xp: Any, levels: Sequence[Level]) -> Any:
        """Returns each row's place among the `levels`, or NaN if its value is not there."""
        codes = {level: code for code, level in enumerate(levels)}
        own = [codes.get(value, np.nan) for value in self.values.to_pylist()]
        return xp.asarray(np.array(own, np.float64))[self.of_rows]


def arrays_of(table: Table) -> Any:
    """Returns the array library of the table's device: CuPy or NumPy."""
    return table.device.arrays if table.device else np


def numbers(table: Table, name: str) -> Any:
    """Returns a column as float64, with NaN for null. The array may share the column's memory."""
    column, xp = table[name], arrays_of(table)
    if pa.types.is_null(column.type) or not len(table):
        return xp.full(len(table), np.nan)
    if pa.types.is_decimal(column.type):
        alone = Table(table.device, [pa.field("x", column.type)], [column], len(table))
        (column,) = evaluate(values_program((("x", "cast(x as double)"),), alone.schema), alone)
    if not isinstance(column, DeviceColumn):
        values = column.to_arrow().cast(pa.float64(), safe=False)
        return values.to_numpy(zero_copy_only=False)
    column.wait()
    values = column.with_validity(None).tensor().astype(np.float64, copy=False)
    if column.validity is None:
        return values
    return xp.where(bitmaps.unpack(column.device, column.validity, len(column)), values, np.nan)


def require_finite(xp: Any, values: Any, name: str) -> None:
    if xp.isinf(values).any():
        raise DataError(f"column {name!r} has an infinite value")


def categories(table: Table, name: str) -> Categories:
    column, xp = table[name], arrays_of(table)
    if can_be_key(column.type) and not (
        pa.types.is_decimal(column.type) or pa.types.is_null(column.type)
    ):
        groups = keys_of(table.device, [column], len(table)).group()
        return Categories(groups.keys[0].to_arrow(), groups.of_rows.astype(np.int64))
    values = numbers(table, name) + 0.0  # which makes -0.0 the same as 0.0
    require_finite(xp, values, name)
    distinct, of_rows = xp.unique(xp.where(xp.isnan(values), np.inf, values), return_inverse=True)
    found = np.array(distinct.tolist())
    return Categories(pa.array(found, mask=np.isinf(found)), of_rows)
