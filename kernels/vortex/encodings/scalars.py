"""Vortex's protobuf scalars."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.vortex.container import protobuf
from tailrace.kernels.vortex.limits import MAX_SCALAR_VALUES
from tailrace.kernels.vortex.recipes.messages import Messages

NULL, BOOL, SIGNED, UNSIGNED, FLOAT32, FLOAT64, TEXT, BINARY, LIST, FLOAT16 = range(1, 11)
NULL_SCALAR = b"\x08\x00"

_LOW_BITS = 2**63 - 1
_MISMATCH = "a constant does not fit its type"
# Early writers stored a float16's bits as an unsigned integer.
_FLOAT_TAGS = {2: (FLOAT16, UNSIGNED), 4: (FLOAT32,), 8: (FLOAT64,)}


def integer_bits(scalars: Messages) -> Ints:
    """The bits of integers that may not be null. Writers use either tag for either sign."""
    require(scalars.has(SIGNED, UNSIGNED), _MISMATCH)
    return _integer_bits(scalars)


def words(scalars: Messages, dtype: DType) -> list[Ints]:
    """Fixed-width values as 64-bit words, the lowest first; 0 for a null."""
    tags: tuple[int, ...]
    if dtype.kind is Kind.DECIMAL:
        require(scalars.size(BINARY) <= 32, _MISMATCH)
        tags, found = (BINARY,), [scalars.word(BINARY, k) for k in range(dtype.width // 8)]
    elif dtype.kind is Kind.INTEGER:
        tags, found = (SIGNED, UNSIGNED), [_integer_bits(scalars)]
    else:
        tags = (BOOL,) if dtype.kind is Kind.BOOL else _FLOAT_TAGS[dtype.width]
        found = [functools.reduce(operator.or_, map(scalars.value, tags))]
    _require_one_of(scalars, tags)
    return found


def byte_ranges(scalars: Messages) -> tuple[Ints, Ints]:
    """Where each string lies in the messages' data, and its size."""
    _require_one_of(scalars, (TEXT, BINARY))
    is_text = scalars.has(TEXT)
    is_binary = 1 - is_text
    sizes = is_text * scalars.size(TEXT) + is_binary * scalars.size(BINARY)
    return (is_text * scalars.value(TEXT) + is_binary * scalars.value(BINARY)) * (sizes > 0), sizes


def to_arrow(encoded: Sequence[bytes], dtype: DType) -> pa.Array:
    """Scalars of any type as an array, in the form that `nested.from_host` takes."""
    sizes = np.array([len(item) for item in encoded], np.int64)
    data = np.frombuffer(b"".join(encoded), np.uint8).copy()
    scalars = Messages.of(data, np.array((np.cumsum(sizes) - sizes, sizes)))
    nulls = np.asarray(scalars.has(NULL)) != 0
    if dtype.kind is Kind.NULL:
        return pa.nulls(len(encoded))
    if dtype.kind is Kind.BOOL:
        return pa.array(np.asarray(words(scalars, dtype)[0]) != 0, mask=nulls)
    if dtype.kind is Kind.BYTES:
        ranges = zip(*map(np.asarray, byte_ranges(scalars)), strict=True)
        return pa.array([data[a : a + n].tobytes() for a, n in ranges], pa.binary(), mask=nulls)
    validity = pa.array(~nulls).buffers()[1]
    if not dtype.is_nested:
        found = list(map(np.asarray, words(scalars, dtype)))
        values = np.stack(found, axis=1).view(np.uint8)[:, : dtype.width]
        buffers = [validity, pa.py_buffer(values.tobytes())]
        return pa.Array.from_buffers(pa.binary(dtype.width), len(encoded), buffers)

    _require_one_of(scalars, (LIST,))
    rows = [_items(message) for message in scalars.message(LIST).as_bytes()]
    if dtype.kind is Kind.LIST:
        offsets = pa.array(np.cumsum([0, *map(len, rows)]), pa.int32())
        items = to_arrow([item for row in rows for item in row], dtype.children[0])
        return pa.ListArray.from_arrays(offsets, items, mask=pa.array(nulls))
    size = len(dtype.children) if dtype.kind is Kind.STRUCT else dtype.list_size
    require(
        size * len(rows) <= MAX_SCALAR_VALUES, f"a constant has over {MAX_SCALAR_VALUES:,} values"
    )
    rows = [[NULL_SCALAR] * size if null else row for row, null in zip(rows, nulls, strict=True)]
    require(all(len(row) == size for row in rows), _MISMATCH)
    if dtype.kind is Kind.STRUCT:
        children = [to_arrow([row[k] for row in rows], c) for k, c in enumerate(dtype.children)]
        arrow = pa.struct([(str(k), child.type) for k, child in enumerate(children)])
    else:
        children = [to_arrow([item for row in rows for item in row], dtype.children[0])]
        arrow = pa.list_(children[0].type, size)
    return pa.Array.from_buffers(arrow, len(rows), [validity], children=children)


def _items(message: bytes) -> list[bytes]:
    return [item for tag, item in protobuf.fields(message) if tag == 1 and isinstance(item, bytes)]


def _integer_bits(scalars: Messages) -> Ints:
    folded = scalars.value(SIGNED)
    unfolded: Ints = (folded >> 1 & _LOW_BITS) ^ (0 - (folded & 1))
    return unfolded | scalars.value(UNSIGNED)


def _require_one_of(scalars: Messages, tags: Sequence[int]) -> None:
    require(scalars.has(*tags, NULL), _MISMATCH)
