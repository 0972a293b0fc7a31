"""Joining tables end to end, on their device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.runtime.device import Device, DeviceArray


class _Head(NamedTuple):
    """The first rows of a column. A list's child may have more than its rows use."""

    column: DeviceColumn
    length: int


def concat_tables(tables: Sequence[Table], copy: bool = False) -> Table:
    """With `copy`, the result never shares a device's memory with them."""
    first, report = tables[0], ReadReport.total([table.report for table in tables])
    rows = sum(map(len, tables))
    filled = [table for table in tables if len(table)] or [first]
    if len(filled) == 1 and not copy:
        return filled[0].with_report(report)
    if first.device is None:
        joined = concat_arrow([table.to_arrow() for table in filled])
        return first.with_rows(Table.from_arrow(None, joined).columns, rows).with_report(report)
    parts = zip(*(cast(Sequence[DeviceColumn], table.columns) for table in filled), strict=True)
    columns = [_concat([_Head(column, len(column)) for column in part]) for part in parts]
    return first.with_rows(columns, rows).with_report(report)


def concat_arrow(tables: Sequence[pa.Table]) -> pa.Table:
    """Some may have needed 64-bit offsets."""
    if not tables[0].num_columns:
        return pa.table([pa.nulls(sum(map(len, tables)))], names=["rows"]).select([])
    is_alike = all(table.schema == tables[0].schema for table in tables)
    return pa.concat_tables(tables, promote_options="none" if is_alike else "permissive")


def _concat(heads: Sequence[_Head]) -> DeviceColumn:
    heads = [_Head(take.spelt_out(column), length) for column, length in heads]
    first, total = heads[0].column, sum(head.length for head in heads)
    device, kind = first.device, storage_type(first.type)
    if pa.types.is_null(kind):
        return DeviceColumn(device, first.type, total, [])
    for head in heads:
        head.column.wait()
    has_nulls = any(head.column.validity is not None for head in heads)
    validity = _bits(device, heads, 0) if has_nulls else None
    if offset_width(kind):
        return _with_offsets(device, heads, validity)
    if kind.num_buffers == 1:
        size = getattr(kind, "list_size", 1)
        children = [
            _concat([_Head(column.children[k], length * size) for column, length in heads])
            for k in range(kind.num_fields)
        ]
        return take.nested(first, total, [validity], children)
    if pa.types.is_boolean(kind):
        data = _bits(device, heads, 1)
    else:
        data = _bytes(device, [(c.buffers[1], length * kind.byte_width) for c, length in heads])
    return DeviceColumn(device, first.type, total, [validity, data])


def _bits(device: Device, heads: Sequence[_Head], buffer: int) -> DeviceArray:
    out, at = bitmaps.allocate(device, sum(head.length for head in heads)), 0
    for column, length in heads:
        bitmaps.append(device, out, at, column.buffers[buffer], length)
        at += length
    return out


def _bytes(device: Device, pieces: Sequence[tuple[DeviceArray, int]]) -> DeviceArray:
    out, at = device.empty(sum(nbytes for _, nbytes in pieces)), 0
    for buffer, nbytes in pieces:
        if nbytes:
            device.copy_bytes(device.address(out) + at, device.address(buffer), nbytes)
        at += nbytes
    return out


def _with_offsets(
    device: Device, heads: Sequence[_Head], validity: DeviceArray | None
) -> DeviceColumn:
    first, total = heads[0].column, sum(head.length for head in heads)
    ends = [_items_in(head) for head in heads]
    width = offset_width(first.type) if sum(ends) <= MAX_SMALL_OFFSET else 8
    bounds, row, items = device.zeros((total + 1) * width), 0, 0
    for (column, length), end in zip(heads, ends, strict=True):
        source = column.buffers[1], np.uint32(offset_width(column.type)), np.uint64(length + 1)
        target = np.uint64(items), bounds[row * width :], np.uint32(width)
        take.launch(device, "shift_offsets", length and length + 1, *source, *target)
        row, items = row + length, items + end
    columns = zip((head.column for head in heads), ends, strict=True)
    if first.children:
        child = _concat([_Head(column.children[0], end) for column, end in columns])
        return take.nested(first, total, [validity, bounds], [child], width)
    data = _bytes(device, [(column.buffers[2], end) for column, end in columns])
    return DeviceColumn(
        device, take.with_offsets(first.type, width), total, [validity, bounds, data]
    )


def _items_in(head: _Head) -> int:
    column, length = head
    bounds, width = column.buffers[1], offset_width(column.type)
    if bounds is None or not length:
        return 0
    last = column.device.download(bounds[length * width : (length + 1) * width])
    return int.from_bytes(last.tobytes(), "little")
