"""A column of lists as its offsets and its items, on any backend."""

from __future__ import annotations

from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns import take, types
from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn, numeric_column
from tailrace.kernels.columns.concat import count_items
from tailrace.kernels.columns.types import offset_width, storage_type


def is_ragged(kind: pa.DataType) -> bool:
    kind = storage_type(kind)
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def holds_lists(kind: pa.DataType) -> bool:
    return types.is_list(storage_type(kind))


def offsets_and_items(column: Column) -> tuple[Column, Column]:
    """For ragged lists. A null list has no items, and there are none beyond the last offset."""
    if not isinstance(column, DeviceColumn):
        lists = getattr(column.to_arrow(), "storage", column.to_arrow())
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        offsets = np.append(0, lengths.cumsum(dtype=np.int64))
        return numeric_column(None, offsets), HostColumn(pa.chunked_array([lists.flatten()]))
    device, rows = column.device, len(column)
    if column.null_count or count_items(column)[()] != len(column.children[0]):
        listed = take.Rows(rows, device.upload(np.arange(rows)), 8, validity=column.validity)
        column = take.take(column, listed)
    width = offset_width(column.type)
    bounds = cast("np.ndarray", column.buffers[1])[: (rows + 1) * width].view(f"i{width}")
    return numeric_column(device, bounds), column.children[0]


def items_of(column: Column) -> Column:
    """The items of lists of any kind, end to end."""
    if is_ragged(column.type):
        return offsets_and_items(column)[1]
    if isinstance(column, DeviceColumn):
        return column.children[0]
    lists = getattr(column.to_arrow(), "storage", column.to_arrow())
    return HostColumn(pa.chunked_array([lists.flatten()]))
