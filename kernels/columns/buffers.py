"""A device table as a small description and a list of buffers, for another process to rebuild."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.runtime.device import Device, DeviceArray


class ColumnOutline(NamedTuple):
    type: pa.DataType
    length: int
    has_buffer: tuple[bool, ...]
    children: tuple[ColumnOutline, ...]
    dictionary: ColumnOutline | None


class Outline(NamedTuple):
    schema: pa.Schema
    num_rows: int
    columns: tuple[ColumnOutline, ...]
    report: ReadReport


def take_apart(table: Table) -> tuple[Outline, list[DeviceArray]]:
    """Returns a table's outline and its buffers, which are ready on the current stream."""
    buffers: list[DeviceArray] = []

    def outline(column: DeviceColumn) -> ColumnOutline:
        column.wait()
        buffers.extend(buffer for buffer in column.buffers if buffer is not None)
        present = tuple(buffer is not None for buffer in column.buffers)
        children = tuple(map(outline, column.children))
        dictionary = None if column.dictionary is None else outline(column.dictionary)
        return ColumnOutline(column.type, len(column), present, children, dictionary)

    columns = tuple(map(outline, cast(Sequence[DeviceColumn], table.columns)))
    return Outline(table.schema, table.num_rows, columns, table.report), buffers


def put_together(device: Device, outline: Outline, buffers: Iterator[DeviceArray]) -> Table:
    def build(column: ColumnOutline) -> DeviceColumn:
        own = [next(buffers) if is_present else None for is_present in column.has_buffer]
        children = [build(child) for child in column.children]
        dictionary = None if column.dictionary is None else build(column.dictionary)
        return DeviceColumn(device, column.type, column.length, own, children, dictionary)

    columns = [build(column) for column in outline.columns]
    return Table(device, list(outline.schema), columns, outline.num_rows, outline.report)
