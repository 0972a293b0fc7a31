"""A column's zone table, decoded on the host.

vortex-data decodes only whole files, and a zone table's type is not stored. So its segment is given
a tail of its own, which makes it a small file in memory.
"""

from __future__ import annotations

import contextlib
import functools
from typing import NamedTuple

import flatbuffers
import pyarrow as pa

from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.vortex.container import protobuf, tail
from tailrace.kernels.vortex.container.file import MAGIC, FileColumn, VortexFile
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

_ALIGNMENT = 64


class Zones(NamedTuple):
    """A column's statistics, with a row of `table` for every `length` rows of the file."""

    length: int
    table: pa.Table  # with some of min, max, bounded_max, null_count and nan_count


def read_zones(file: VortexFile, column: FileColumn) -> Zones | None:
    """Reads a column's zone table. It gives None if there is none, or it is of an unknown kind."""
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
    table = _decode(bytes(data), count, pa.schema(fields), file.array_ids)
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


@functools.lru_cache(64)  # queries on the same file ask for the same tables, at a millisecond each
def _decode(data: bytes, rows: int, schema: pa.Schema, ids: tuple[str, ...]) -> pa.Table | None:
    vortex = vortex_library()
    # Without a table, the data is read without pruning.
    with contextlib.suppress(Refused), library_errors(Refused):
        body = MAGIC.ljust(_ALIGNMENT, b"\0") + data
        footer = tail.footer_table(ids, ("vortex.flat",), _ALIGNMENT, len(data), _ALIGNMENT)
        ending = tail.tail(len(body), tail.dtype_table(schema), _layout(rows), None, footer)
        opened = vortex.open_readable(pa.BufferReader(body + ending))
        return pa.Table.from_struct_array(
            opened.scan().to_arrow_array(arrow_type=pa.struct(schema))
        )
    return None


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

    return tail.built(flat)
