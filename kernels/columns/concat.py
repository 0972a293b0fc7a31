"""Joining tables and columns end to end, on their device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.offsets import width_for
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.runtime.device import DeviceArray

# This counts the bytes of a column's strings and the items of its lists, which are both called
# items here. The key is the path of child numbers to that array.
Items: TypeAlias = Counter[tuple[int, ...]]


def concat_tables(tables: Sequence[Table], copy: bool = False) -> Table:
    """Concatenates tables. With `copy`, the result never shares device memory with them."""
    first, report = tables[0], ReadReport.total([table.report for table in tables])
    rows = sum(map(len, tables))
    filled = [table for table in tables if len(table)] or [first]
    if len(filled) == 1 and not copy:
        return filled[0].with_report(report)
    if first.device is None:
        joined = concat_arrow([table.to_arrow() for table in filled])
        return first.with_rows(Table.from_arrow(None, joined).columns, rows).with_report(report)
    parts = zip(*(cast(Sequence[DeviceColumn], table.columns) for table in filled), strict=True)
    columns = list(map(concat_columns, parts))
    return first.with_rows(columns, rows).with_report(report)


def concat_arrow(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenates Arrow tables, which may differ because some needed 64-bit offsets."""
    if not tables[0].num_columns:
        return pa.table([pa.nulls(sum(map(len, tables)))], names=["rows"]).select([])
    is_alike = all(table.schema == tables[0].schema for table in tables)
    return pa.concat_tables(tables, promote_options="none" if is_alike else "permissive")


def count_items(column: DeviceColumn) -> Items:
    """Counts a column's items. This waits for the device if there are any strings or lists."""
    return Counter(dict(_items(column, len(column), ())))


class Joiner:
    """Builds a column from parts that arrive one by one, given room for its rows and items."""

    def __init__(
        self, first: DeviceColumn, rows: int, items: Items, path: tuple[int, ...] = ()
    ) -> None:
        device = self._device = first.device
        self._type, self._rows, self._path = first.type, rows, path
        kind = self._kind = storage_type(first.type)
        self._row = self._item = 0
        self._room = items[path]
        self._validity: DeviceArray | None = None
        self._width = offset_width(kind) and max(offset_width(kind), width_for(items[path]))
        self._buffers: list[DeviceArray] = []
        if self._width:
            self._buffers.append(device.zeros((rows + 1) * self._width))
        if self._width and not first.children:
            self._buffers.append(device.empty(items[path]))
        elif pa.types.is_boolean(kind):
            self._buffers.append(bitmaps.allocate(device, rows))
        elif kind.num_buffers == 2 and not self._width:
            self._buffers.append(device.empty(rows * kind.byte_width))
        child_rows = items[path] if self._width else rows * getattr(kind, "list_size", 1)
        self._children = [
            Joiner(child, child_rows, items, (*path, k)) for k, child in enumerate(first.children)
        ]

    def has_room(self, items: Items) -> bool:
        fits = self._item + items[self._path] <= self._room
        return fits and all(child.has_room(items) for child in self._children)

    def append(self, part: DeviceColumn, items: Items, length: int | None = None) -> None:
        """Appends `length` rows of `part`, since a list may not use all the rows of its child."""
        device, kind, length = self._device, self._kind, len(part) if length is None else length
        if pa.types.is_null(kind) or not length:
            self._row += length
            return
        part.wait()
        if part.validity is not None and self._validity is None:
            self._validity = bitmaps.allocate(device, self._rows)
            bitmaps.append(device, self._validity, 0, None, self._row)
        if self._validity is not None:
            bitmaps.append(device, self._validity, self._row, part.validity, length)
        child_rows = items[self._path] if self._width else length * getattr(kind, "list_size", 1)
        if self._width:
            source = part.buffers[1], np.uint32(offset_width(part.type)), np.uint64(length + 1)
            bounds = self._buffers[0][self._row * self._width :]
            target = np.uint64(self._item), bounds, np.uint32(self._width)
            take.launch(device, "shift_offsets", length + 1, *source, *target)
            if not self._children:
                self._copy(part.buffers[2], self._item, child_rows)
            self._item += child_rows
        elif pa.types.is_boolean(kind):
            bitmaps.append(device, self._buffers[0], self._row, part.buffers[1], length)
        elif self._buffers:
            self._copy(part.buffers[1], self._row * kind.byte_width, length * kind.byte_width)
        for joiner, child in zip(self._children, part.children, strict=True):
            joiner.append(child, items, child_rows)
        self._row += length

    def column(self) -> DeviceColumn:
        """Returns the column of the rows appended so far."""
        buffers = [] if pa.types.is_null(self._kind) else [self._validity, *self._buffers]
        if self._width and not self._children:
            buffers[2] = self._buffers[1][: self._item]
        if self._children:
            like = DeviceColumn(self._device, self._type, 0, [])
            children = [joiner.column() for joiner in self._children]
            return take.nested(like, self._row, buffers, children, self._width)
        arrow = take.with_offsets(self._type, self._width) if self._width else self._type
        return DeviceColumn(self._device, arrow, self._row, buffers)

    def _copy(self, source: DeviceArray, at: int, nbytes: int) -> None:
        if nbytes:
            address = self._device.address
            self._device.copy_bytes(address(self._buffers[-1]) + at, address(source), nbytes)


def concat_columns(columns: Sequence[DeviceColumn]) -> DeviceColumn:
    parts = list(map(_without_runs_or_views, columns))
    counts = list(map(count_items, parts))
    joiner = Joiner(parts[0], sum(map(len, parts)), sum(counts, Counter()))
    for part, items in zip(parts, counts, strict=True):
        joiner.append(part, items)
    return joiner.column()


def _without_runs_or_views(column: DeviceColumn) -> DeviceColumn:
    column = take.decoded_dictionary(column)
    children = tuple(map(_without_runs_or_views, column.children))
    if children == column.children:
        return column
    column.wait()
    return take.nested(column, len(column), column.buffers, children)


def _items(
    column: DeviceColumn, length: int, path: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], int]]:
    kind = storage_type(column.type)
    inner = length * getattr(kind, "list_size", 1)
    if (width := offset_width(kind)) and length:
        column.wait()
        bounds = column.buffers[1]
        assert bounds is not None
        last = column.device.download(bounds[length * width : (length + 1) * width])
        yield path, (inner := int.from_bytes(last.tobytes(), "little"))
    for k, child in enumerate(column.children):
        yield from _items(child, inner, (*path, k))
