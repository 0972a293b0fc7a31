"""Making the tables at the end of a file, and the postscript that finds them."""

from __future__ import annotations

import functools
import io
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flatbuffers
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tailrace.kernels.vortex.container.flatbuffer import FlatTable
from tailrace.kernels.vortex.library import vortex_library

MAGIC = b"VTXF"
_VERSION, _TABLE_ALIGNMENT_BITS = 1, 3
_SEGMENT = np.dtype([("offset", "<u8"), ("size", "<u4"), ("alignment_bits", "<u4")])


class Summary(NamedTuple):
    """What a file's statistics say of a column. The bounds are Vortex's scalars."""

    nulls: int
    nans: int | None = None
    low: bytes | None = None
    high: bytes | None = None
    is_low_exact: bool = True
    is_high_exact: bool = True


def dtype_table(schema: pa.Schema) -> bytes:
    """As vortex-data writes it, for a table without rows."""
    return _dtype_table(schema.serialize().to_pybytes())


@functools.lru_cache(256)
def _dtype_table(schema: bytes) -> bytes:
    sink = io.BytesIO()
    empty = pa.RecordBatchReader.from_batches(pa.ipc.read_schema(pa.py_buffer(schema)), [])
    vortex_library().io.write_to(empty, sink)
    data = sink.getvalue()
    locator = FlatTable(data[-8 - int.from_bytes(data[-6:-4], "little") : -8]).child(0)
    return data[locator.integer(0, 8) :][: locator.integer(1, 4)]


def footer_table(
    array_ids: tuple[str, ...],
    layout_ids: tuple[str, ...],
    offsets: ArrayLike,
    sizes: ArrayLike,
    alignment: int,
) -> bytes:
    segments = np.empty(np.size(offsets), _SEGMENT)
    segments["offset"], segments["size"] = offsets, sizes
    segments["alignment_bits"] = alignment.bit_length() - 1
    start, field = _footer_start(array_ids, layout_ids)
    # The segments are appended, since a builder would take them one by one.
    footer = bytearray(start + bytes(-(len(start) + 4) % 8))
    struct.pack_into("<I", footer, field, len(footer) - field)
    return bytes(footer) + struct.pack("<I", len(segments)) + segments.tobytes()


@functools.lru_cache(16)
def _footer_start(array_ids: tuple[str, ...], layout_ids: tuple[str, ...]) -> tuple[bytes, int]:
    """A footer without segments, and where the field is that points to them."""

    def ids(builder: flatbuffers.Builder, names: Sequence[str]) -> int:
        return _vector(builder, [_table(builder, {0: builder.CreateString(n)}) for n in names])

    def footer(builder: flatbuffers.Builder) -> int:
        arrays, layouts = ids(builder, array_ids), ids(builder, layout_ids)
        return _table(builder, {0: arrays, 1: layouts, 2: _vector(builder, [])})

    data = built(footer)
    return data, FlatTable(data).place(2)


def statistics_table(columns: Sequence[Summary]) -> bytes:
    def of_column(builder: flatbuffers.Builder, column: Summary) -> int:
        ends = {0: (column.low, column.is_low_exact), 2: (column.high, column.is_high_exact)}
        values = {slot: builder.CreateByteVector(end) for slot, (end, _) in ends.items() if end}
        builder.StartObject(11)
        builder.PrependUint64Slot(8, column.nulls, None)
        builder.PrependUint64Slot(10, column.nans, None)
        for slot, value in values.items():
            builder.PrependUOffsetTRelativeSlot(slot, value, 0)
            builder.PrependUint8Slot(slot + 1, int(ends[slot][1]), 0)
        return int(builder.EndObject())

    def statistics(builder: flatbuffers.Builder) -> int:
        return _table(builder, {0: _vector(builder, [of_column(builder, c) for c in columns])})

    return built(statistics)


def tail(at: int, dtype: bytes, layout: bytes, statistics: bytes | None, footer: bytes) -> bytes:
    """The end of a file, from its byte `at` on."""
    body, places = b"", {}
    for slot, part in enumerate((dtype, layout, statistics, footer)):
        if part is not None:
            body += bytes(-(at + len(body)) % (1 << _TABLE_ALIGNMENT_BITS))
            places[slot] = at + len(body), len(part)
            body += part

    def postscript(builder: flatbuffers.Builder) -> int:
        locators = {}
        for slot, (offset, length) in places.items():
            builder.StartObject(3)
            builder.PrependUint64Slot(0, offset, 0)
            builder.PrependUint32Slot(1, length, 0)
            builder.PrependUint8Slot(2, _TABLE_ALIGNMENT_BITS, 0)
            locators[slot] = builder.EndObject()
        return _table(builder, locators)

    ending = built(postscript)
    padding = bytes(-(at + len(body)) % 8)
    return body + padding + ending + struct.pack("<HH4s", _VERSION, len(ending), MAGIC)


def built(make_root: Callable[[flatbuffers.Builder], int]) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(make_root(builder))
    return bytes(builder.Output())


def _table(builder: flatbuffers.Builder, children: dict[int, int]) -> int:
    builder.StartObject(max(children) + 1)
    for slot, child in children.items():
        builder.PrependUOffsetTRelativeSlot(slot, child, 0)
    return int(builder.EndObject())


def _vector(builder: flatbuffers.Builder, tables: Sequence[int]) -> int:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())
