"""Cutting a table into many small ones, with a few launches for all of them.

A column's buffers must begin at its row 0 and be aligned. Values whose pieces all lie so already
are shared. Other buffers are copied once, into one allocation that has every piece in its place.
The launches are queued at once, but each table's objects are made when it is asked for. Thousands
of objects that were made together would keep Python's garbage collector busy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

SOURCE = "compute/batches/cut.cu"
_ALIGNMENT = 256  # as an allocation has
_BITMAP_PADDING = 64  # as `bitmaps.allocate` leaves
_BLOCK, _BLOCK_BYTES = 256, 8192


def cut_table(table: Table, batch_rows: int) -> Iterable[Table]:
    """Tables of `batch_rows` rows each, which divides the table's. An empty table stays one."""
    if len(table) == batch_rows:
        return [table]
    bounds = np.arange(0, len(table) + 1, batch_rows)
    if not (table.device and table.columns):
        return (take.slice_rows(table, *ends) for ends in itertools.pairwise(bounds.tolist()))
    pieces = [_cut(column, bounds) for column in cast(Sequence[DeviceColumn], table.columns)]
    return (table.with_rows(columns, batch_rows) for columns in zip(*pieces, strict=True))


def _cut(column: DeviceColumn, bounds: Ints) -> Iterable[DeviceColumn]:
    """The column's rows from each bound to the next."""
    column.wait()
    device, kind, lengths = column.device, storage_type(column.type), np.diff(bounds).tolist()
    buffers: list[Iterable[DeviceArray | None]] = []
    if column.validity is not None:
        buffers.append(_bits(device, column.validity, bounds))
    elif column.buffers:
        buffers.append([None] * len(lengths))
    inner = bounds * getattr(kind, "list_size", 1)
    if width := offset_width(kind):
        sizes = (np.diff(bounds) + 1) * width
        buffers.append(_copied(device, "cut_offsets", column.buffers[1], width, bounds, sizes))
        inner = _offsets_at(device, column.buffers[1], width, bounds)
        if not column.children:  # text is read at any address
            buffers.append(_slices(column.buffers[2], inner[:-1], inner[1:]))
    elif pa.types.is_boolean(kind):
        buffers.append(_bits(device, column.buffers[1], bounds))
    elif len(column.buffers) == 2:
        buffers.append(_values(device, column.buffers[1], kind.byte_width, bounds))
    children = [_cut(child, inner) for child in column.children]
    by_piece = (
        zip(*parts, strict=True) if parts else [()] * len(lengths) for parts in (buffers, children)
    )
    stream = device.current_stream()
    return (
        DeviceColumn(device, column.type, length, own, inner_columns, column.dictionary, stream)
        for length, own, inner_columns in zip(lengths, *by_piece, strict=True)
    )


def _values(device: Device, values: DeviceArray, width: int, bounds: Ints) -> Iterable[DeviceArray]:
    edges = bounds * width
    if not (edges[:-1] % _ALIGNMENT).any():
        return _slices(values, edges[:-1], edges[1:])
    unit = math.gcd(width, 8)
    return _copied(device, "cut_values", values, unit, edges // unit, np.diff(edges))


def _bits(device: Device, bits: DeviceArray, bounds: Ints) -> Iterable[DeviceArray]:
    sizes = -(-np.diff(bounds) // (8 * _BITMAP_PADDING)) * _BITMAP_PADDING
    return _copied(device, "cut_bits", bits, 0, bounds, sizes)


def _copied(
    device: Device, kernel: str, source: DeviceArray, width: int, bounds: Ints, sizes: Ints
) -> Iterable[DeviceArray]:
    """Launches one of `cut.cu`'s kernels, whose pieces have those sizes in bytes."""
    padded = sizes + -sizes % _ALIGNMENT
    ends = padded.cumsum()
    starts, out = ends - padded, device.zeros(int(ends[-1]))
    if len(out):
        pieces = device.upload(np.stack([bounds[:-1], bounds[1:], starts], axis=1))
        grid = -(-int(sizes.max()) // _BLOCK_BYTES), len(sizes)
        device.resident(sources.load(SOURCE)).kernel(kernel).launch(
            source, np.uint32(width), pieces, out, grid=grid, block=_BLOCK
        )
    return _slices(out, starts, starts + sizes)


def _offsets_at(device: Device, offsets: DeviceArray, width: int, rows: Ints) -> Ints:
    """Waits for the device."""
    found, listed = device.empty(len(rows), f"i{width}"), device.upload(rows)
    arguments = take.Rows(len(rows), listed, 8).argument(device), offsets, np.uint32(width)
    take.launch(device, "take_values", len(rows), *arguments, np.uint64(1), found)
    return device.download(found).astype(np.int64)


def _slices(array: DeviceArray, starts: Ints, stops: Ints) -> Iterable[DeviceArray]:
    return map(array.__getitem__, map(slice, starts.tolist(), stops.tolist()))
