"""A column's zone table, decoded on the host.

vortex-data decodes only whole files, and a zone table's type is not stored. So its segment is given
a tail of its own, which makes it a small file in memory.
"""

from __future__ import annotations

import contextlib
import functools
import io
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flatbuffers
import pyarrow as pa

from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.vortex.container import protobuf
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.flatbuffer import FlatTable
from tailrace.kernels.vortex.container.trees import (
    CHILD_COUNT,
    FIRST_CHILD,
    ID,
    ITEMS_AT,
    METADATA_AT,
    METADATA_SIZE,
    ROWS,
)
from tailrace.kernels.vortex.library import library_errors, vortex_library

_ALIGNMENT_BITS = 6
_ALIGNMENT = 1 << _ALIGNMENT_BITS


class Zones(NamedTuple):
    length: int
    table: pa.Table  # with some of min, max, bounded_max, null_count and nan_count


def read_zones(file: VortexFile, column: FileColumn) -> Zones | None:
    """None if the column has no zone table, or one that we do not know how to read."""
    nodes = file.layouts

    def name(node: int) -> str:
        return file.layout_ids[int(nodes[node, ID])]

    node = 0
    if column.path:
        if name(0) != "vortex.struct" or nodes[0, CHILD_COUNT] != len(file.columns):
            return None
        node = nodes[0, FIRST_CHILD] + column.path[0]
    describe = {"vortex.zoned": _zoned_fields, "vortex.stats": _stats_fields}.get(name(node))
    if describe is None or nodes[node, CHILD_COUNT] != 2 or column.dtype.is_nested:
        return None
    at, size = nodes[node, [METADATA_AT, METADATA_SIZE]]
    length, fields = describe(file.layout_bytes[at : at + size].tobytes(), column.dtype)
    child = nodes[node, FIRST_CHILD] + 1
    count, segment = int(nodes[child, ROWS]), int(nodes[child, ITEMS_AT])
    if not (length and fields and count == -(-file.num_rows // length)):
        return None
    if name(child) != "vortex.flat" or not 0 <= segment < len(file.segment_offsets):
        return None
    data = file.source.read(file.segment_offsets[segment], file.segment_lengths[segment])
    table = _decode(data, count, pa.schema(fields), file.array_ids)
    return None if table is None else Zones(length, table)


def _zoned_fields(metadata: bytes, dtype: DType) -> tuple[int, list[pa.Field]]:
    if metadata[:1] != b"\x01":
        return 0, []
    fields = []
    for aggregate in (value for tag, value in protobuf.fields(metadata[1:]) if tag == 2):
        named = dict(protobuf.fields(aggregate)).get(1)
        match named.decode(errors="replace") if isinstance(named, bytes) else "":
            case "vortex.min" | "vortex.bounded_min":
                fields.append(pa.field("min", dtype.arrow))
            case "vortex.max":
                fields.append(pa.field("max", dtype.arrow))
            case "vortex.bounded_max":
                parts = [("bound", dtype.arrow), pa.field("unknown", pa.bool_(), False)]
                fields.append(pa.field("bounded_max", pa.struct(parts)))
            case "vortex.null_count":
                fields.append(pa.field("null_count", pa.uint64()))
            case "vortex.nan_count":
                fields += [pa.field("nan_count", pa.uint64())] * (dtype.kind is Kind.FLOAT)
            case _:
                return 0, []
    return protobuf.numbers(metadata[1:]).get(1, 0), fields


def _stats_fields(metadata: bytes, dtype: DType) -> tuple[int, list[pa.Field]]:
    bits = int.from_bytes(metadata[4:], "little")
    total = {
        Kind.BOOL: pa.uint64(),
        Kind.INTEGER: pa.int64() if dtype.signed else pa.uint64(),
        Kind.FLOAT: pa.float64(),
    }.get(dtype.kind)
    if dtype.kind is Kind.DECIMAL:
        precision = min(76, dtype.arrow.precision + 10)
        total = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, dtype.arrow.scale)
    by_bit = [
        *([pa.field(name, pa.bool_())] for name in ("constant", "sorted", "strictly_sorted")),
        *(
            [pa.field(n, dtype.arrow), pa.field(f"{n}_cut", pa.bool_(), False)]
            for n in ("max", "min")
        ),
        [pa.field("sum", total)] if total else [],
        *([pa.field(name, pa.uint64())] for name in ("null_count", "bytes")),
        [pa.field("nan_count", pa.uint64())] if dtype.kind is Kind.FLOAT else [],
    ]
    fields = [field for bit, group in enumerate(by_bit) if bits >> bit & 1 for field in group]
    return int.from_bytes(metadata[:4], "little"), [] if bits >> len(by_bit) else fields


def _decode(data: bytes, rows: int, schema: pa.Schema, ids: tuple[str, ...]) -> pa.Table | None:
    vortex = vortex_library()
    # Without a table, the data is read without pruning.
    with contextlib.suppress(Refused), library_errors(Refused):
        tail = _dtype(schema.serialize().to_pybytes()), _layout(rows), _footer(ids, len(data))
        opened = vortex.open_readable(pa.BufferReader(_file(data, tail)))
        return pa.Table.from_struct_array(
            opened.scan().to_arrow_array(arrow_type=pa.struct(schema))
        )
    return None


@functools.lru_cache(256)
def _dtype(schema: bytes) -> bytes:
    """As vortex-data writes it, for a table without rows."""
    vortex = vortex_library()
    sink = io.BytesIO()
    vortex.io.write_to(pa.ipc.read_schema(pa.py_buffer(schema)).empty_table(), sink)
    data = sink.getvalue()
    locator = FlatTable(data[-8 - int.from_bytes(data[-6:-4], "little") : -8]).child(0)
    return data[locator.integer(0, 8) :][: locator.integer(1, 4)]


def _table(builder: flatbuffers.Builder, children: dict[int, int]) -> int:
    builder.StartObject(max(children) + 1)
    for slot, child in children.items():
        builder.PrependUOffsetTRelativeSlot(slot, child, 0)
    return int(builder.EndObject())


def _built(make_root: Callable[[flatbuffers.Builder], int]) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(make_root(builder))
    return bytes(builder.Output())


@functools.lru_cache(256)
def _layout(rows: int) -> bytes:
    def flat(builder: flatbuffers.Builder) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUint32(0)
        segments = builder.EndVector()
        builder.StartObject(5)
        builder.PrependUint64Slot(1, rows, 0)
        builder.PrependUOffsetTRelativeSlot(4, segments, 0)
        return int(builder.EndObject())

    return _built(flat)


@functools.lru_cache(256)
def _footer(array_ids: tuple[str, ...], segment_bytes: int) -> bytes:
    def ids(builder: flatbuffers.Builder, names: Sequence[str]) -> int:
        tables = [_table(builder, {0: builder.CreateString(name)}) for name in names]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return int(builder.EndVector())

    def footer(builder: flatbuffers.Builder) -> int:
        arrays, layouts = ids(builder, array_ids), ids(builder, ["vortex.flat"])
        builder.StartVector(16, 1, 8)
        builder.PrependUint32(_ALIGNMENT_BITS)
        builder.PrependUint32(segment_bytes)
        builder.PrependUint64(_ALIGNMENT)
        return _table(builder, {0: arrays, 1: layouts, 2: builder.EndVector()})

    return _built(footer)


def _file(segment: bytes, tail: tuple[bytes, bytes, bytes]) -> bytes:
    """`tail` is the type, the layout and the footer."""
    body, places = b"VTXF", []
    for part in (segment, *tail):
        body += bytes(-len(body) % _ALIGNMENT)
        places.append((len(body), len(part)))
        body += part

    def postscript(builder: flatbuffers.Builder) -> int:
        locators = {}
        for slot, (offset, length) in zip((0, 1, 3), places[1:], strict=True):
            builder.StartObject(3)
            builder.PrependUint64Slot(0, offset, 0)
            builder.PrependUint32Slot(1, length, 0)
            builder.PrependUint8Slot(2, 3, 0)
            locators[slot] = builder.EndObject()
        return _table(builder, locators)

    ending = _built(postscript)
    return body + bytes(-len(body) % 8) + ending + struct.pack("<HH4s", 1, len(ending), b"VTXF")
