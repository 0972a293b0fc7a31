"""The old INT96 timestamps on the host: a Julian day, and the nanoseconds within it.

Spark writes far dates with a negative day and a negative time, which PyArrow takes for unsigned
ones. So where the unit reaches such dates, PyArrow is told that the values are 12 plain bytes.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.types import storage_type, with_children
from tailrace.kernels.parquet.spec import Physical
from tailrace.kernels.parquet.thrift import Field, Fields, Parsed, Wire
from tailrace.kernels.runtime.device import Ints

JULIAN_DAY_OF_1970 = 2_440_588
_NANOSECONDS_A_DAY = 86_400 * 10**9
_STORED = np.dtype([("time", "<i8"), ("day", "<i4")])
_TYPES = Fields(
    {
        "element": Field((2,), Wire.STRUCT, is_list=True),
        "element_type": Field((2, 1)),
        "group": Field((4,), Wire.STRUCT, is_list=True),
        "chunks": Field((4, 1), Wire.STRUCT, is_list=True),
        "chunk": Field((4, 1, 3), Wire.STRUCT),
        "chunk_type": Field((4, 1, 3, 1)),
    }
)
# These are Thrift fields for the type and its length. They state their ids in full, so they can be
# appended to a struct, where they replace the earlier ones.
_AS_BYTES = bytes([Wire.I32, 2, 2 * Physical.FIXED_LEN_BYTE_ARRAY])
_OF_TWELVE = bytes([Wire.I32, 4, 2 * _STORED.itemsize])


class Reach(NamedTuple):
    """The range and precision of some timestamps, which decide the unit that can hold them."""

    lowest: int  # in milliseconds since 1970
    highest: int
    has_nanoseconds: bool


def footer_with_bytes(footer: bytes) -> bytes:
    """Returns a footer in which every INT96 leaf is declared as 12 plain bytes."""
    parsed = Parsed(footer, _TYPES)
    added: dict[int, bytes] = {}
    for name, fields in ("element", _AS_BYTES + _OF_TWELVE), ("chunk", _AS_BYTES):
        ends = np.add(*parsed.spans(name))[parsed.numbers(f"{name}_type") == Physical.INT96]
        added |= dict.fromkeys((ends - 1).tolist(), fields)
    edges = sorted(added)
    pieces = zip([0, *edges], [*edges, len(footer)], strict=True)
    return b"".join(footer[start:stop] + added.get(stop, b"") for start, stop in pieces)


def reach_of(arrays: Iterable[pa.Array]) -> Reach:
    """Measures the timestamps in flat arrays of raw INT96 bytes."""
    found = Reach(0, 0, False)
    for array in arrays:
        stored = _stored(array.drop_null())
        counts = _counts(stored, 10**6)
        found = Reach(
            int(counts.min(initial=found.lowest)),
            int(counts.max(initial=found.highest)),
            found.has_nanoseconds or bool((stored["time"] % 1000).any()),
        )
    return found


def in_microseconds(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Converts the raw INT96 bytes in an array, perhaps nested, where `kind` has timestamps."""
    if "timestamp" not in str(storage_type(kind)) or array.type == kind:
        return array
    array, kind = pa.concat_arrays([getattr(array, "storage", array)]), storage_type(kind)
    own = array.buffers()[: array.type.num_buffers]
    if not kind.num_fields:
        counts = pa.py_buffer(_counts(_stored(array), 1000))
        return pa.Array.from_buffers(pa.timestamp("us", _zone(kind)), len(array), [own[0], counts])
    fields = [array.type.field(k) for k in range(kind.num_fields)]
    parts = map(array.field, range(len(fields))) if pa.types.is_struct(kind) else [array.values]
    children = [in_microseconds(part, kind.field(k).type) for k, part in enumerate(parts)]
    typed = [field.with_type(child.type) for field, child in zip(fields, children, strict=True)]
    return pa.Array.from_buffers(with_children(array.type, typed), len(array), own, -1, 0, children)


def _zone(kind: pa.DataType) -> str | None:
    return getattr(getattr(kind, "value_type", kind), "tz", None)


def _stored(array: pa.Array) -> np.ndarray[tuple[int], np.dtype[np.void]]:
    data = array.buffers()[1] or b""
    return np.frombuffer(data, _STORED, len(array), array.offset * _STORED.itemsize)


def _counts(stored: np.ndarray[tuple[int], np.dtype[np.void]], nanoseconds: int) -> Ints:
    """Converts to a unit of that many `nanoseconds`, wrapping around as `read/fixed.cu` does."""
    days, times = stored["day"].astype(np.int64), stored["time"]
    is_negative = (days <= 0) & (times < 0)
    units = (np.where(is_negative, -times, times).view(np.uint64) // nanoseconds).view(np.int64)
    counts: Ints = (days - JULIAN_DAY_OF_1970) * (_NANOSECONDS_A_DAY // nanoseconds)
    return counts + np.where(is_negative, -units, units)
