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

from tailrace.kernels.vortex.container.file import MAGIC, VERSION
from tailrace.kernels.vortex.container.flatbuffer import FlatTable
from tailrace.kernels.vortex.library import vortex_library

_TABLE_ALIGNMENT_BITS = 3
_SEGMENT = np.dtype([("offset", "<u8"), ("size", "<u4"), ("alignment_bits", "<u4")])
# The statistics begin with the root's place, its vtable, the root itself, and the length of the
# vector that the root points to.
_STATISTICS_START = struct.Struct("<I3H2xiII")
# A column's vtable, and its table: the minimum's distance, the counts of nulls and NaNs, the
# maximum's distance, and whether those two are exact. The two themselves follow the table.
_SUMMARY_VTABLE, _SUMMARY = struct.Struct("<13H6x"), struct.Struct("<iIQQI??2x")


class Summary(NamedTuple):
    """What a file's statistics say of a column. The bounds are Vortex's scalars."""

    nulls: int
    nans: int | None = None
    low: bytes | None = None
    high: bytes | None = None
    is_low_exact: bool = True
    is_high_exact: bool = True


def dtype_table(schema: pa.Schema) -> bytes:
    """The flatbuffer of a schema. It is taken from an empty file that vortex-data writes."""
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
    """A footer without segments, and the position of the field that will point to them."""

    def ids(builder: flatbuffers.Builder, names: Sequence[str]) -> int:
        return _vector(builder, [_table(builder, {0: builder.CreateString(n)}) for n in names])

    def footer(builder: flatbuffers.Builder) -> int:
        arrays, layouts = ids(builder, array_ids), ids(builder, layout_ids)
        return _table(builder, {0: arrays, 1: layouts, 2: _vector(builder, [])})

    data = built(footer)
    return data, FlatTable(data).place(2)


def statistics_table(columns: Sequence[Summary]) -> bytes:
    """The flatbuffer of a file's statistics. It is packed here, since the builder is slow."""
    tables, at = [], _STATISTICS_START.size + 4 * len(columns)
    padding = bytes(-at % 8)
    at, distances = at + len(padding), []
    for index, (nulls, nans, low, high, *are_exact) in enumerate(columns):
        vectors = [_byte_vector(end or b"") for end in (low, high)]
        # These say where each slot lies in the table; 0 leaves it out.
        slots = [*((4, 28) if low else (0, 0)), *((24, 29) if high else (0, 0)), 0, 0, 0, 0]
        vtable = _SUMMARY_VTABLE.pack(26, 32, *slots, 8, 0, 0 if nans is None else 16)
        ends = _SUMMARY.size - 4, _SUMMARY.size - 24 + len(vectors[0])
        table = _SUMMARY.pack(len(vtable), ends[0], nulls, nans or 0, ends[1], *are_exact)
        distances.append(at + len(vtable) - _STATISTICS_START.size - 4 * index)
        tables.append(b"".join((vtable, table, *vectors)))
        at += len(tables[-1])
    start = _STATISTICS_START.pack(12, 6, 8, 4, 8, 4, len(columns))
    return start + struct.pack(f"<{len(columns)}I", *distances) + padding + b"".join(tables)


def _byte_vector(content: bytes) -> bytes:
    return struct.pack("<I", len(content)) + content + bytes(-(4 + len(content)) % 8)


def tail(at: int, dtype: bytes, layout: bytes, statistics: bytes | None, footer: bytes) -> bytes:
    """The bytes that end a file, given that `at` bytes come before them."""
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
    return body + padding + ending + struct.pack("<HH4s", VERSION, len(ending), MAGIC)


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
