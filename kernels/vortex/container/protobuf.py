"""Protobuf messages, read without a schema."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.source import Bytes

NUMBERS, BYTES = 0, 2  # the wire types of a varint and of a string or message
_EIGHT_BYTES, _FOUR_BYTES = 1, 5
MALFORMED = "its metadata is damaged: a protobuf message is malformed"


def repeated(data: Bytes, places: Ints, tag: int, wire: int = BYTES) -> tuple[Ints, Ints]:
    """Every value of a repeated field in some messages, and how many values each message has.

    `places` has a row of starts in `data` and a row of sizes. The values are returned in the same
    form, except that for a field of NUMBERS the first row has the numbers themselves.
    """
    # A field takes two bytes or more, and an empty message can have the size -1.
    found = np.empty((2, int(places[1].sum() + places.shape[1]) // 2), np.int64)
    counts = np.empty(places.shape[1], np.int64)
    return found[:, : _find_all(data, places, tag, wire, found, counts)].copy(), counts


def fields(message: bytes | int) -> Iterator[tuple[int, bytes | int]]:
    """Each (tag, value) in order, repeated ones included."""
    if isinstance(message, int):
        raise Refused(MALFORMED)
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        wire = key & 7
        if wire == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
            continue
        require(wire in (1, 2, 5), MALFORMED)
        size, at = _varint(message, at) if wire == 2 else (8 if wire == 1 else 4, at)
        require(at + size <= len(message), MALFORMED)
        data, at = message[at : at + size], at + size
        yield key >> 3, data if wire == 2 else int.from_bytes(data, "little")


def numbers(message: bytes | int) -> dict[int, int]:
    return {tag: value for tag, value in fields(message) if isinstance(value, int)}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << (7 * index)
        if byte < 128:
            return value & (2**64 - 1), at + index + 1
    raise Refused(MALFORMED)


@shared_subroutine
def varint_at(data: Bytes, at: int, end: int) -> tuple[int, int]:
    value = 0
    for index in range(10 if end - at > 10 else end - at):
        value |= (int(data[at + index]) & 127) << (7 * index)
        if data[at + index] < 128:
            return value, at + index + 1
    raise Refused(MALFORMED)


@shared_subroutine
def next_field(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """A field's key; a number's bits and 0, or the place and size of its bytes; and its end."""
    key, at = varint_at(data, at, end)
    if key & 7 == NUMBERS:
        value, at = varint_at(data, at, end)
        return key, value, 0, at
    if key & 7 == BYTES:
        size, at = varint_at(data, at, end)
        if size < 0 or size > end - at:
            raise Refused(MALFORMED)
        return key, at, size, at + size
    size, value = 8 * (key & 7 == _EIGHT_BYTES) + 4 * (key & 7 == _FOUR_BYTES), 0
    if size == 0 or size > end - at:
        raise Refused(MALFORMED)
    for k in range(size):
        value |= int(data[at + k]) << (8 * k)
    return key, value, 0, at + size


@compiled()
def _find_all(data: Bytes, places: Ints, tag: int, wanted: int, found: Ints, counts: Ints) -> int:
    total = 0
    for chunk in range(places.shape[1]):
        at, end, before = places[0, chunk], places[0, chunk] + places[1, chunk], total
        while at < end:
            key, value, size, at = next_field(data, at, end)
            if key >> 3 == tag:
                if key & 7 != wanted:
                    raise Refused(MALFORMED)
                found[0, total], found[1, total] = value, size
                total += 1
        counts[chunk] = total - before
    return total
