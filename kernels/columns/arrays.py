"""Tables from what users hold: Arrow data, or mappings of NumPy, CuPy and PyTorch arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, tensors
from tailrace.kernels.columns.column import Column, DeviceColumn, numeric_column
from tailrace.kernels.columns.conform import conformed_arrow, plain_schema
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.device import Device

_NOT_CONVERTIBLE = (pa.ArrowException, BufferError, OverflowError, TypeError, ValueError)


def is_table(given: Any) -> bool:
    return isinstance(given, Mapping) or hasattr(given, "__arrow_c_stream__")


def as_table(device: Device | None, given: Any) -> Table:
    """Makes a table on `device`. Arrays are copied, since their owner may write to them again."""
    if not is_table(given):
        raise UsageError(f"a table or a mapping of arrays is needed; got {type(given).__name__}")
    if not isinstance(given, Table | Mapping):
        arrow = as_arrow(given)
        _require_distinct(arrow.column_names)
        return _from_arrow(device, arrow)
    names = list(given.keys())
    if unnamed := [name for name in names if not isinstance(name, str)]:
        raise UsageError(f"a column's name must be text; got {unnamed[0]!r}")
    _require_distinct(names)
    columns = [_column(device, name, given[name]) for name in names]
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(columns[0]):
            raise UsageError(
                f"column {name!r} has {len(column):,} rows, "
                f"but {names[0]!r} has {len(columns[0]):,}"
            )
    if isinstance(given, Table):
        return Table(device, list(given.schema), columns, len(given))
    if not columns:
        raise UsageError("a table needs at least one column")
    fields = [pa.field(name, column.type) for name, column in zip(names, columns, strict=True)]
    return Table(device, fields, columns, len(columns[0]))


def as_arrow(given: Any) -> pa.Table:
    try:
        if type(given).__module__.partition(".")[0] == "pandas" and given.ndim == 2:
            # Left to itself, PyArrow keeps an index or not depending on its values.
            return pa.Table.from_pandas(given, preserve_index=any(given.index.names))
        return pa.table(given)
    except _NOT_CONVERTIBLE as error:
        raise UsageError(f"a {type(given).__name__} cannot be made a table: {error}") from None


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise UsageError(f"several columns are called {Counter(names).most_common(1)[0][0]!r}")


def _from_arrow(device: Device | None, table: pa.Table) -> Table:
    return Table.from_arrow(device, conformed_arrow(table, plain_schema(table.schema)))


def _column(device: Device | None, name: str, values: Any) -> Column:
    if isinstance(values, Column):
        if values.device is device and not pa.types.is_dictionary(values.type):
            return values
        values = values.to_arrow()
    try:
        values, is_on_gpu = tensors.taken_in(values)
        if is_on_gpu:
            if device and device.backend == "cuda" and values.ndim:
                own = values.copy(order="C") if device.owns(values) else device.upload(values)
                return from_device_array(device, own)
            values = values.get()
        return _from_arrow(device, pa.table([_from_host(values)], [name])).columns[0]
    except _NOT_CONVERTIBLE as error:
        raise UsageError(f"column {name!r} cannot be made from it: {error}") from None


def _from_host(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, list | tuple) or hasattr(values, "__arrow_c_stream__"):
        return pa.array(values) if isinstance(values, list | tuple) else pa.chunked_array(values)
    array = np.array(np.asarray(values), order="C")
    if not array.ndim:
        raise ValueError("it is one value, and a column needs one for each row")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    mask = np.ma.getmaskarray(values).reshape(-1) if np.ma.is_masked(values) else None
    column = pa.array(array.reshape(-1), mask=mask)
    for axis in range(array.ndim - 1, 0, -1):
        kind, rows = pa.list_(column.type, array.shape[axis]), math.prod(array.shape[:axis])
        column = pa.Array.from_buffers(kind, rows, [None], children=[column])
    return column


def from_device_array(device: Device, array: Any) -> Column:
    """Makes a column that shares a C-contiguous array's memory. Only bools are copied."""
    flat = array.reshape(-1)
    if array.dtype == np.bool_:
        bits = bitmaps.pack(device, flat, len(flat))
        column: Column = DeviceColumn(device, pa.bool_(), len(flat), [None, bits])
    else:
        column = numeric_column(device, flat)
    for axis in range(array.ndim - 1, 0, -1):
        assert isinstance(column, DeviceColumn)
        kind, rows = pa.list_(column.type, array.shape[axis]), math.prod(array.shape[:axis])
        column = DeviceColumn(device, kind, rows, [None], [column])
    return column
