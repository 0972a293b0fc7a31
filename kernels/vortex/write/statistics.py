"""Zone tables and a file's statistics, from the keys that `zones.py` gathers.

They are a few bytes for each 8,192 rows and are complete only at the end, so the host writes them.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.container.tail import Summary
from tailrace.kernels.vortex.encodings import scalars
from tailrace.kernels.vortex.write import messages
from tailrace.kernels.vortex.write.arrays import Flags, Holds
from tailrace.kernels.vortex.write.columns import is_extension
from tailrace.kernels.vortex.write.forest import NONE, Buffers, Forest
from tailrace.kernels.vortex.write.leaves import U32
from tailrace.kernels.vortex.write.work import BOUND_BYTES, ZONE
from tailrace.kernels.vortex.write.zones import NANS, NULLS, Group, Zones

_SIGN = np.int64(-(2**63))
_ZONED_VERSION = b"\x01"
_SURROGATES, _LAST_CHARACTER = range(0xD800, 0xE000), 0x10FFFF


class Bounds(NamedTuple):
    """Lower or upper bounds, with a row for each column and an entry for each zone."""

    values: NDArray[np.uint8]  # the bytes of each, as Arrow has them; zeros if there is none
    is_valid: Flags
    sizes: Ints | None = None  # the bounds' lengths, if they are text
    is_cut: Flags | None = None  # which texts are not values of the column, but only bound them


@functools.cache
def zoned_metadata(holds: int) -> bytes:
    """Lists the fields of the zone table, each with its options."""
    skips_nans, limit = b"\x08\x01", struct.pack("<Q", BOUND_BYTES)
    aggregates = {"max": skips_nans, "min": skips_nans} if holds != Holds.MASK else {}
    if holds == Holds.TEXT:
        aggregates = {"bounded_max": limit, "bounded_min": limit}
    aggregates |= {"nan_count": b""} if holds == Holds.FLOAT else {}
    listed = (
        _field(2, _field(1, f"vortex.{name}".encode()) + _field(2, options))
        for name, options in (aggregates | {"null_count": b""}).items()
    )
    (length,) = messages.as_bytes(messages.fields({1: ZONE}))
    return _ZONED_VERSION + length + b"".join(listed)


def zone_tables(forest: Forest, group: Group, zones: Zones, dtypes: Sequence[DType]) -> Ints:
    """Adds the zone table of each of the group's columns to the forest, as a struct array."""
    count, fields = len(dtypes), []
    if group.holds != Holds.MASK:
        low, high = _bounds(group, zones, dtypes)
        is_storage = np.array([is_extension(dtype) for dtype in dtypes])
        for bounds in (high, low):
            nodes = _array(forest, group.holds, bounds)
            if is_storage.any():
                nodes[is_storage] = forest.add("ext", int(is_storage.sum()), [nodes[is_storage]])
            fields.append(nodes)
        if group.holds == Holds.TEXT:
            parts = [_validity(forest, low.is_valid), fields[0]]
            is_unknown = _bools(forest, low.is_valid & ~high.is_valid)
            fields[0] = forest.add("struct", count, [*parts, is_unknown])
    for kind in (NANS, NULLS) if group.holds == Holds.FLOAT else (NULLS,):
        counts = np.ascontiguousarray(zones.counts[kind])
        everywhere = Bounds(counts[..., None].view(np.uint8), np.ones(counts.shape, bool))
        fields.append(_array(forest, Holds.UNSIGNED, everywhere))
    return forest.add("struct", count, fields)


def summaries(group: Group, zones: Zones, dtypes: Sequence[DType]) -> list[Summary]:
    whole = zones.merged()
    nulls, nans = whole.counts[[NULLS, NANS], :, 0].tolist()
    if group.holds == Holds.MASK:
        return [Summary(count) for count in nulls]
    ends = _bounds(group, whole, dtypes)
    values = (_scalars(group.holds, bounds, dtypes) for bounds in ends)
    are_exact = ([True] * len(dtypes) if e.is_cut is None else ~e.is_cut[:, 0] for e in ends)
    nans = nans if group.holds == Holds.FLOAT else [None] * len(dtypes)
    return list(map(Summary, nulls, nans, *values, *are_exact))


def _bounds(group: Group, zones: Zones, dtypes: Sequence[DType]) -> tuple[Bounds, Bounds]:
    has_value = zones.low <= zones.high
    low, high = (np.ascontiguousarray(keys)[..., None].view(np.uint8) for keys in zones[1:])
    if group.holds == Holds.TEXT:
        return _text(low, has_value, dtypes, False), _text(high, has_value, dtypes, True)
    return _numbers(low, has_value, group), _numbers(high, has_value, group)


def _numbers(keys: NDArray[np.uint8], has_value: Flags, group: Group) -> Bounds:
    words = keys.view(">i8")[..., ::-1].astype(np.int64, order="C")
    if group.holds == Holds.FLOAT:
        words = np.where(words < 0, words ^ _SIGN, ~words) >> (64 - 8 * group.width)
    elif group.holds in (Holds.SIGNED, Holds.DECIMAL):
        words[..., -1] ^= _SIGN
    words *= has_value[..., None]
    return Bounds(words.view(np.uint8)[..., : max(group.width, 1)], has_value)


def _text(
    keys: NDArray[np.uint8], has_value: Flags, dtypes: Sequence[DType], is_high: bool
) -> Bounds:
    values, sizes = keys[..., :BOUND_BYTES].copy(), keys[..., -1].astype(np.int64) * has_value
    is_valid, is_cut = has_value.copy(), sizes > BOUND_BYTES
    for column, zone in zip(*is_cut.nonzero(), strict=True):
        start, is_binary = values[column, zone].tobytes(), dtypes[column].arrow == pa.binary()
        bound = _above(start, is_binary) if is_high else _below(start, is_binary)
        values[column, zone, : len(bound)] = np.frombuffer(bound, np.uint8)
        sizes[column, zone], is_valid[column, zone] = len(bound), bool(bound) or not is_high
    return Bounds(values, is_valid, sizes, is_cut)


def _below(start: bytes, is_binary: bool) -> bytes:
    """A lower bound for a text that was cut: the whole characters that it starts with."""
    try:
        return start if is_binary else start.decode().encode()
    except UnicodeDecodeError as error:
        return start[: error.start]


def _above(start: bytes, is_binary: bool) -> bytes:
    """An upper bound for all texts that begin with `start`, and no longer; empty if none exists."""
    if is_binary:
        start = start.rstrip(b"\xff")
        return start and start[:-1] + bytes([start[-1] + 1])
    text = _below(start, False).decode()
    for end in reversed(range(len(text))):
        following = ord(text[end]) + 1
        following = _SURROGATES.stop if following in _SURROGATES else following
        bound = (text[:end] + chr(following)).encode() if following <= _LAST_CHARACTER else b""
        if 0 < len(bound) <= len(start):
            return bound
    return b""


def _array(forest: Forest, holds: int, bounds: Bounds) -> Ints:
    values, is_valid, sizes, _ = bounds
    count, zones, width = values.shape
    validity = _validity(forest, is_valid)
    if holds == Holds.BOOL:
        return _bools(forest, values[..., 0] != 0, validity)
    if sizes is not None:
        offsets = np.zeros((count, zones + 1), np.uint32)
        offsets[:, 1:] = sizes.cumsum(axis=1)
        children = [forest.add("primitive", count, buffers=[_rows(offsets, 4)]), validity]
        data = Buffers(values[np.arange(width) < sizes[..., None]], offsets[:, -1])
        return forest.add("varbin", count, children, _each(count, U32), [data])
    buffers = [_rows(values, min(width, 16))]
    if holds == Holds.DECIMAL:
        metadata = _each(count, width.bit_length() - 1)
        return forest.add("decimal", count, [validity], metadata, buffers)
    nodes = forest.add("primitive", count, [validity], None, buffers)
    is_constant = (values == values[:, :1]).all(axis=(1, 2)) & (validity == NONE)
    if zones > 1 and is_constant.any():
        value = Buffers.of_messages(_number_scalars(holds, values[is_constant, 0]))
        nodes[is_constant] = forest.add("constant", int(is_constant.sum()), buffers=[value])
    return nodes


def _each(count: int, first_field: int) -> messages.Messages:
    return messages.fields({1: np.full(count, first_field)})


def _validity(forest: Forest, is_valid: Flags) -> Ints:
    if is_valid.all():
        return np.full(len(is_valid), NONE)
    return np.where(is_valid.all(axis=1), NONE, _bools(forest, is_valid))


def _bools(forest: Forest, flags: Flags, *validity: Ints) -> Ints:
    bits = np.packbits(flags, axis=1, bitorder="little")
    return forest.add("bool", len(flags), validity, None, [_rows(bits, 1)])


def _rows(values: NDArray[Any], alignment: int) -> Buffers:
    data = np.ascontiguousarray(values).view(np.uint8).ravel()
    return Buffers(data, len(data) // len(values), alignment)


def _number_scalars(holds: int, values: NDArray[np.uint8]) -> messages.Messages:
    width = values.shape[1]
    kind = f"{'i' if holds == Holds.SIGNED else 'u'}{width}"
    bits = np.ascontiguousarray(values).view(kind)[:, 0].astype(np.int64)
    return messages.scalar(holds, width, bits)


def _scalars(holds: int, bounds: Bounds, dtypes: Sequence[DType]) -> list[bytes | None]:
    """Each column's bound in the first zone as a Vortex scalar, or None if it has none."""
    values = bounds.values[:, 0]
    if bounds.sizes is not None:
        tags = (scalars.BINARY if d.arrow == pa.binary() else scalars.TEXT for d in dtypes)
        texts = (row[:size].tobytes() for row, size in zip(values, bounds.sizes[:, 0], strict=True))
        found = list(map(_field, tags, texts))
    elif holds == Holds.DECIMAL:
        found = [_field(scalars.BINARY, row.tobytes()) for row in values]
    else:
        found = messages.as_bytes(_number_scalars(holds, values))
    return [value if ok else None for value, ok in zip(found, bounds.is_valid[:, 0], strict=True)]


def _field(tag: int, content: bytes) -> bytes:
    """A protobuf field that holds fewer than 128 bytes."""
    return bytes([8 * tag + 2, len(content)]) + content
