"""Gathering a table's rows by an array of row numbers, on any backend."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns import take
from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import with_large_offsets
from tailrace.kernels.compute import few_rows
from tailrace.kernels.runtime.cores import usable_cores

_THREADED_ROWS = 1 << 16


def gathered(table: Table, rows: Any, may_be_null: bool = False) -> Table:
    """Gathers rows. With `may_be_null`, a negative number gives a row of nulls."""

    def of(column: Column) -> Column:
        return gathered_column(column, rows, may_be_null)

    if table.device:
        return few_rows.take_rows(table, _listed(rows, may_be_null))
    if len(rows) < _THREADED_ROWS:
        return table.with_rows(list(map(of, table.columns)), len(rows))
    with ThreadPoolExecutor(usable_cores(), "tailrace-gather") as threads:
        return table.with_rows(list(threads.map(of, table.columns)), len(rows))


def gathered_column(column: Column, rows: Any, may_be_null: bool = False) -> Column:
    if isinstance(column, DeviceColumn):
        return take.take(column, _listed(rows, may_be_null))
    array, indices = column.to_arrow(), pa.array(rows, mask=rows < 0 if may_be_null else None)
    try:
        return HostColumn(pa.chunked_array([array.take(indices)]))
    except (pa.ArrowInvalid, pa.ArrowCapacityError):  # 32-bit offsets cannot reach
        wide = array.cast(with_large_offsets(array.type))
        return HostColumn(pa.chunked_array([wide.take(indices)]))


def row_bytes(table: Table) -> float:
    """The mean size of a row. On the host, a slice counts only its part of the buffers."""
    return float((table if table.device else table.to_arrow()).nbytes / max(len(table), 1))


def _listed(rows: Any, may_be_null: bool) -> take.Rows:
    return take.Rows(len(rows), rows, rows.dtype.itemsize, may_be_null=may_be_null)
