"""Thrift's compact protocol, for writing.

A file has thousands of pages but few kinds of struct. So a `Spelt` holds one field of many structs,
already serialised, and Python's work for each struct is a single join.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tailrace.kernels.parquet.thrift import Wire

_SHIFTS = np.arange(0, 56, 7)
_STOP = b"\0"


class Spelt(NamedTuple):
    """Serialised values of one type. None leaves a field out; a single item serves every struct."""

    wire: Wire
    items: Sequence[bytes | None]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def i32(numbers: ArrayLike) -> Spelt:
    """Serialises 32-bit integers. A negative number leaves the field out."""
    return Spelt(Wire.I32, i64(numbers).items)


def i64(numbers: ArrayLike) -> Spelt:
    """Serialises 64-bit integers. A negative number leaves the field out."""
    if isinstance(numbers, int):
        return Spelt(Wire.I64, [varint(2 * numbers)])
    given = np.asarray(numbers, np.int64)
    rest = 2 * given[:, None] >> _SHIFTS
    digits = (rest & 127 | (rest > 127) << 7).astype(np.uint8)
    # NumPy drops a string's trailing zero bytes, which trims every varint but 0 to its length.
    items: list[bytes | None] = [item or b"\0" for item in digits.view("S8")[:, 0].tolist()]
    for k in np.flatnonzero(given < 0).tolist():
        items[k] = None
    return Spelt(Wire.I64, items)


def flags(truths: Iterable[bool | None]) -> Spelt:
    spellings = {True: bytes([Wire.TRUE]), False: bytes([Wire.FALSE]), None: None}
    return Spelt(Wire.TRUE, [spellings[truth] for truth in truths])


def binaries(values: Iterable[bytes | None]) -> Spelt:
    return Spelt(Wire.BINARY, [None if v is None else varint(len(v)) + v for v in values])


def lists(spelt: Spelt, edges: Sequence[int] | None = None) -> Spelt:
    """Makes a list between each two edges, or one of all items. Items that are None are skipped."""
    wire = Wire.FALSE if spelt.wire is Wire.TRUE else spelt.wire  # what readers expect of bools
    found = []
    for first, stop in itertools.pairwise((0, len(spelt.items)) if edges is None else edges):
        items = [item for item in spelt.items[first:stop] if item is not None]
        count = len(items)
        head = bytes([count << 4 | wire]) if count < 15 else bytes([0xF0 | wire]) + varint(count)
        found.append(head + b"".join(items))
    return Spelt(Wire.LIST, found)


def structs(fields: Mapping[int, Spelt]) -> Spelt:
    """Serialises structs from their fields, which are keyed by id in ascending order."""
    count = max(len(spelt.items) for spelt in fields.values())
    columns: list[Iterable[bytes]] = []
    last_id: int | None = 0  # None where structs differ in their last field
    for field_id, (wire, items) in fields.items():
        if not items:
            return Spelt(Wire.STRUCT, [])
        step = field_id - last_id if last_id is not None and field_id - last_id < 16 else 0
        named = b"" if step else varint(2 * field_id)
        has_gaps = None in items
        if wire is Wire.TRUE:  # a bool's value takes the place of its type
            column = [bytes([step << 4 | item[0]]) + named if item else b"" for item in items]
        else:
            head = bytes([step << 4 | wire]) + named
            column = [b"" if item is None else head + item for item in items]
        columns.append(column if len(column) == count else column * count)
        last_id = None if has_gaps else field_id
    return Spelt(Wire.STRUCT, list(map(b"".join, zip(*columns, [_STOP] * count, strict=True))))


def only_where(spelt: Spelt, wanted: Iterable[object]) -> Spelt:
    pairs = zip(spelt.items, wanted, strict=True)
    return Spelt(spelt.wire, [item if is_wanted else None for item, is_wanted in pairs])


def spellings(spelt: Spelt) -> list[bytes]:
    return [item or b"" for item in spelt.items]


def fields_of(data: bytes) -> dict[int, Spelt]:
    """Parses a struct that PyArrow has just written, so that `structs` can write it changed."""
    return _struct(data, 0)[0]


def structs_in(spelt: Spelt) -> list[dict[int, Spelt]]:
    """Returns the fields of each struct in one list, or of one struct."""
    data, found = spellings(spelt)[0], []
    count, at = _list_head(data, 0)[1:] if spelt.wire is Wire.LIST else (1, 0)
    for _ in range(count):
        fields, at = _struct(data, at)
        found.append(fields)
    return found


def number_of(spelt: Spelt) -> int:
    return _varint_at(spellings(spelt)[0], 0)[0] >> 1


def _varint_at(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] > 127:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def _list_head(data: bytes, at: int) -> tuple[int, int, int]:
    count, wire = divmod(data[at], 16)
    return wire, *(_varint_at(data, at + 1) if count == 15 else (count, at + 1))


def _struct(data: bytes, at: int) -> tuple[dict[int, Spelt], int]:
    fields, field_id = {}, 0
    while data[at]:
        (step, wire), at = divmod(data[at], 16), at + 1
        if step:
            field_id += step
        else:
            doubled, at = _varint_at(data, at)
            field_id = doubled >> 1
        if wire <= Wire.FALSE:
            fields[field_id] = flags([wire == Wire.TRUE])
        else:
            start, at = at, _end_of(data, at, wire)
            fields[field_id] = Spelt(Wire(wire), [data[start:at]])
    return fields, at + 1


def _end_of(data: bytes, at: int, wire: int) -> int:
    if wire == Wire.STRUCT:
        return _struct(data, at)[1]
    if wire == Wire.LIST:
        wire, count, at = _list_head(data, at)
        for _ in range(count):
            at = _end_of(data, at, wire)
        return at
    if wire <= Wire.BYTE or wire == Wire.DOUBLE:
        return at + (8 if wire == Wire.DOUBLE else 1)
    number, at = _varint_at(data, at)
    return at + number if wire == Wire.BINARY else at
