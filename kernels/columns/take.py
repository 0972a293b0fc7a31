"""Gathering on a device: new columns from the rows of others, or from spans of bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, offsets
from tailrace.kernels.columns.column import DeviceColumn, HostColumn
from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET, Offsets
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import is_bytes, offset_width, storage_type, with_children
from tailrace.kernels.columns.types import with_large_offsets as large
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

SOURCE = "columns/take.cu"
_ALIGNMENT = 256  # the alignment of a new allocation
# `shared_rows` can share every flat column if its first row is a multiple of this.
SHARED_ROW_MULTIPLE = _ALIGNMENT


class Rows(NamedTuple):
    """Which rows to take, in order.

    They are the numbers in `listed`, of `width` bytes each. Without that, they are `start`, `start
    + step` and so on.
    """

    length: int
    listed: DeviceArray | None = None
    width: int = 4
    start: int = 0
    step: int = 1
    may_be_null: bool = False  # a null is a negative number, or is unset in `validity`
    validity: DeviceArray | None = None

    def argument(self, device: Device) -> np.void:
        listed, validity = (address_of(device, array) for array in (self.listed, self.validity))
        return struct(listed, self.width, validity, self.start, self.step, self.length)


class SetRows(NamedTuple):
    """The rows that a mask selects."""

    rows: Rows
    before: Offsets  # the set bits before each 32-bit word of the mask


def count_before(device: Device, mask: DeviceArray, length: int) -> Offsets:
    """Counts the set bits before each 32-bit word of the mask. This waits for the device."""
    words = -(-length // 32)
    counts = device.empty(words, np.uint32)
    launch(device, "count_bits", words, mask, np.uint64(words), counts)
    return offsets.from_lengths(device, counts, words)


def select(device: Device, mask: DeviceArray, length: int) -> SetRows:
    """Lists the rows whose bit is set, and waits. Bits past `length` must be clear."""
    before = count_before(device, mask, length)
    width = 4 if length <= MAX_SMALL_OFFSET else 8
    listed = device.empty(before.total * width)
    arguments = before.buffer, np.uint32(before.width), listed, np.uint32(width)
    launch(device, "list_set_bits", length, mask, np.uint64(length), *arguments)
    return SetRows(Rows(before.total, listed, width), before)


def take_rows(table: Table, rows: Rows) -> Table:
    columns = cast(Sequence[DeviceColumn], table.columns)
    return table.with_rows([take(column, rows) for column in columns], rows.length)


def slice_rows(table: Table, start: int, stop: int) -> Table:
    """Slices a table on any backend. On a device this copies, unless it takes every row."""
    if (start, stop) == (0, len(table)):
        return table
    if table.device:
        return take_rows(table, Rows(stop - start, start=start))
    columns = cast(Sequence[HostColumn], table.columns)
    return table.with_rows([HostColumn(c.chunks[start:stop]) for c in columns], stop - start)


def shared_rows(table: Table, start: int, stop: int) -> Table:
    """Works like `slice_rows`, but shares flat values, which keeps their whole buffers alive."""
    if not table.device or (start, stop) == (0, len(table)):
        return slice_rows(table, start, stop)
    columns = cast(Sequence[DeviceColumn], table.columns)
    rows = Rows(stop - start, start=start)
    return table.with_rows([_shared(column, rows) for column in columns], rows.length)


def _shared(column: DeviceColumn, rows: Rows) -> DeviceColumn:
    kind = storage_type(column.type)
    if is_bytes(kind) and rows.length:
        return _shared_bytes(column, rows)
    is_plain = kind.num_buffers == 2 and not (column.children or column.dictionary is not None)
    width = kind.bit_width // 8 if is_plain else 0
    if not (width and rows.length) or rows.start * width % _ALIGNMENT:
        return take(column, rows)
    column.wait()
    device, values = column.device, cast(DeviceArray, column.buffers[1])
    validity = None if column.validity is None else _take_bits(device, column.validity, rows)
    values = values[rows.start * width :][: rows.length * width]
    return DeviceColumn(device, column.type, rows.length, [validity, values])


def _shared_bytes(column: DeviceColumn, rows: Rows) -> DeviceColumn:
    """Slices strings. Only the offsets are copied, since they must start from 0."""
    column.wait()
    device, width, count = column.device, offset_width(column.type), rows.length + 1
    given = cast(DeviceArray, column.buffers[1])[rows.start * width :]
    bounds, ends = device.empty(count * width), device.empty(2, np.uint64)
    launch(
        device, "restart_offsets", count, given, np.uint32(width), np.uint64(count), bounds, ends
    )
    validity = None if column.validity is None else _take_bits(device, column.validity, rows)
    data = cast(DeviceArray, column.buffers[2])[slice(*device.download(ends).tolist())]
    return DeviceColumn(device, column.type, rows.length, [validity, bounds, data])


def take(column: DeviceColumn, rows: Rows) -> DeviceColumn:
    """Gathers rows of a column of any type into a new column."""
    device, kind, count = column.device, storage_type(column.type), rows.length
    if pa.types.is_null(kind):
        return DeviceColumn(device, column.type, count, [])
    column.wait()
    has_nulls = column.validity is not None or rows.may_be_null
    validity = _take_bits(device, column.validity, rows) if has_nulls else None
    if pa.types.is_struct(kind):
        return nested(column, count, [validity], [take(child, rows) for child in column.children])
    if column.children or is_bytes(kind):
        return _take_spans(column, rows, validity)
    if pa.types.is_boolean(kind):
        data = _take_bits(device, column.buffers[1], rows)
    else:
        data = device.empty(count * kind.byte_width)
        unit = math.gcd(kind.byte_width, 16, device.address(column.buffers[1]))
        units = kind.byte_width // unit
        arguments = column.buffers[1], np.uint32(unit), np.uint64(units), data
        launch(device, "take_values", count * units, rows.argument(device), *arguments)
    return DeviceColumn(device, column.type, count, [validity, data], dictionary=column.dictionary)


def decoded_dictionary(column: DeviceColumn) -> DeviceColumn:
    """Returns a dictionary column's values row by row, or any other column as it is."""
    if column.dictionary is None:
        return column
    validity, indices = column.buffers
    rows = Rows(len(column), indices, column.type.byte_width, may_be_null=True, validity=validity)
    return take(column.dictionary, rows)


def bytes_from_spans(
    device: Device,
    arrow_type: pa.DataType,
    starts: DeviceArray,
    lengths: DeviceArray,
    validity: DeviceArray | None,
) -> DeviceColumn:
    """Builds a string or binary column from each value's uint64 address and uint32 length."""
    found = offsets.from_lengths(device, lengths, len(lengths), offset_width(arrow_type))
    data = _expand(device, "copy_spans", starts, found, 1)
    kind = with_offsets(arrow_type, found.width)
    return DeviceColumn(device, kind, len(lengths), [validity, found.buffer, data])


def with_offsets(arrow_type: pa.DataType, width: int) -> pa.DataType:
    """Returns the type with offsets of `width` bytes, which must be no less than it has."""
    if width == offset_width(arrow_type):
        return arrow_type
    if pa.types.is_map(arrow_type):
        raise DataError(f"a column of {arrow_type} cannot hold over {MAX_SMALL_OFFSET:,} entries")
    return large(arrow_type) if is_bytes(arrow_type) else pa.large_list(arrow_type.value_field)


def nested(
    like: DeviceColumn,
    length: int,
    buffers: Sequence[DeviceArray | None],
    children: Sequence[DeviceColumn],
    width: int = 0,
) -> DeviceColumn:
    """Builds a nested column whose type is that of `like`.

    The type follows any offsets that had to widen: those of the children, or its own to `width`.
    """
    kind = storage_type(like.type)
    fields = [kind.field(k).with_type(child.type) for k, child in enumerate(children)]
    arrow_type = with_children(like.type, fields)
    arrow_type = with_offsets(arrow_type, width) if width else arrow_type
    return DeviceColumn(like.device, arrow_type, length, buffers, children)


def address_of(device: Device, array: DeviceArray | None) -> int:
    return 0 if array is None else device.address(array)


def launch(device: Device, name: str, threads: int, *arguments: object) -> None:
    device.resident(sources.load(SOURCE)).kernel(name).launch(*arguments, elements=threads)


def _take_bits(device: Device, bits: DeviceArray | None, rows: Rows) -> DeviceArray:
    out = bitmaps.allocate(device, rows.length)
    source = np.uint64(address_of(device, bits))
    launch(device, "take_bits", rows.length, rows.argument(device), source, out)
    return out


def _take_spans(column: DeviceColumn, rows: Rows, validity: DeviceArray | None) -> DeviceColumn:
    device, count, width = column.device, rows.length, offset_width(column.type)
    size = getattr(storage_type(column.type), "list_size", 0)
    if not width and rows.listed is None and rows.step == 1:
        items = Rows(count * size, start=rows.start * size)
        return nested(column, count, [validity], [take(column.children[0], items)])
    if not width and (whole := _as_one_value(column)):
        # Moving a vector whole needs no list of its items' places, which would be larger than they.
        data = take(whole, rows).buffers[1]
        vectors = DeviceColumn(device, column.children[0].type, count * size, [None, data])
        return nested(column, count, [validity], [vectors])
    starts, lengths = device.empty(count, np.uint64), device.empty(count, np.uint32)
    bounds = np.uint64(device.address(column.buffers[1]) if width else 0), np.uint32(width)
    base = np.uint64(0 if column.children else device.address(column.buffers[2]))
    arguments = *bounds, np.uint32(size), base, starts, lengths
    launch(device, "take_spans", count, rows.argument(device), *arguments)
    if not column.children:
        return bytes_from_spans(device, column.type, starts, lengths, validity)
    found = offsets.from_lengths(device, lengths, count, width or 4)
    listed = _expand(device, "list_spans", starts, found, 8)
    items = Rows(found.total, listed, 8, may_be_null=rows.may_be_null and not width)
    children = [take(column.children[0], items)]
    if not width:
        return nested(column, count, [validity], children)
    return nested(column, count, [validity, found.buffer], children, found.width)


def _as_one_value(column: DeviceColumn) -> DeviceColumn | None:
    """Fixed-size lists as binary values of a fixed size, if their items are plain and not null."""
    items, size = column.children[0], storage_type(column.type).list_size
    kind = storage_type(items.type)
    is_plain = pa.types.is_primitive(kind) and not pa.types.is_boolean(kind)
    if not (size and is_plain and len(items.buffers) == 2 and items.validity is None):
        return None
    items.wait()
    return DeviceColumn(
        column.device, pa.binary(size * kind.byte_width), len(column), items.buffers
    )


def _expand(
    device: Device, kernel: str, starts: DeviceArray, found: Offsets, item_bytes: int
) -> DeviceArray:
    count, out = len(starts), device.empty(found.total * item_bytes)
    lane_bits = min((found.total // (4 * max(count, 1))).bit_length(), 5)
    arguments = np.uint64(count), found.buffer, np.uint32(found.width), np.uint32(lane_bits), out
    launch(device, kernel, count << lane_bits, starts, *arguments)
    return out
