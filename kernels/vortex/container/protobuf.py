"""Protobuf messages, read without a schema: one at a time, or the same message of many chunks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.source import Bytes

NUMBERS, BYTES = 0, 2  # the wire types of a varint and of a string or message
_TAGS = 12
_EMPTY = -1  # the size of a field that is present but has no bytes
_MALFORMED = "its metadata is damaged: a protobuf message is malformed"


class Messages:
    """One message per chunk. Most accessors give an array with an entry per chunk.

    The others answer for all chunks at once, which spares a small file hundreds of NumPy calls.
    """

    __slots__ = ("_differing", "_in_all", "_in_any", "_largest", "_table", "data", "places")

    def __init__(self, data: Bytes, places: Ints) -> None:
        """`places` has their starts in `data`, and then their sizes."""
        self.data, self.places = data, places
        # For each tag its values and their sizes. The masks have a bit for each.
        self._table = np.zeros((_TAGS, 2, places.shape[1]), np.int64)
        largest = np.zeros(_TAGS, np.uint64)
        self._in_any, self._in_all, self._differing = _parse(data, places, self._table, largest)
        self._largest: list[int] = largest.tolist()

    def __len__(self) -> int:
        return int(self.places.shape[1])

    def has(self, tag: int) -> NDArray[np.bool_]:
        present: NDArray[np.bool_] = self._table[tag, 1].astype(bool)
        return present

    def any_has(self, tag: int) -> bool:
        return self._in_any >> tag & 1 == 1

    def each_has(self, *tags: int) -> bool:
        """At least one of them."""
        for tag in tags:
            if self._in_all >> tag & 1:
                return True
        return len(tags) > 1 and bool(self._table[tags, 1].any(axis=0).all())

    def value(self, tag: int) -> Ints:
        """A number's 64 bits, or where in `data` a string of bytes begins; 0 if absent."""
        values: Ints = self._table[tag, 0]
        return values

    def largest(self, tag: int) -> int:
        """The largest value of that field, taken as unsigned."""
        return self._largest[tag]

    def differs(self, tag: int) -> bool:
        return self._differing >> tag & 1 == 1

    def size(self, tag: int) -> Ints:
        sizes: Ints = np.maximum(self._table[tag, 1], 0)
        return sizes

    def count(self, tag: int, most: int = MAX_CHUNK_VALUES) -> Ints:
        if self._largest[tag] > most:
            raise Refused(f"a count or width in a chunk's metadata is above its limit of {most:,}")
        values: Ints = self._table[tag, 0]
        return values

    def message(self, tag: int) -> Messages:
        return Messages(self.data, self._table[tag])

    def repeated(self, tag: int) -> tuple[Messages, Ints]:
        """A repeated message: those of all chunks, end to end; and how many each chunk has."""
        places, counts = repeated(self.data, self.places, tag)
        return Messages(self.data, places), counts

    def packed(self, tag: int, most: int) -> tuple[Ints, Ints]:
        """A repeated number: by chunk its first `most` values, then zeros; and how many it has."""
        values, counts = np.zeros((len(self), most), np.int64), np.zeros(len(self), np.int64)
        _unpack(self.data, self.value(tag), self.size(tag), values, counts)
        return values, counts

    def contents(self, tag: int) -> list[bytes]:
        return self._slices(self.value(tag), self.value(tag) + self.size(tag))

    def encoded(self) -> list[bytes]:
        starts, sizes = self.places
        return self._slices(starts, starts + np.maximum(sizes, 0))

    def _slices(self, starts: Ints, ends: Ints) -> list[bytes]:
        return [self.data[a:b].tobytes() for a, b in zip(starts, ends, strict=True)]


def repeated(data: Bytes, places: Ints, tag: int, wire: int = BYTES) -> tuple[Ints, Ints]:
    """Every value of a field in the messages at those places, and how many each message has.

    The values are places too; or, of a field of NUMBERS, the first row has those.
    """
    # A field takes two bytes or more, and an empty message can have the size -1.
    found = np.empty((2, int(places[1].sum() + places.shape[1]) // 2), np.int64)
    counts = np.empty(places.shape[1], np.int64)
    return found[:, : _find_all(data, places, tag, wire, found, counts)].copy(), counts


def fields(message: bytes | int) -> Iterator[tuple[int, bytes | int]]:
    """Each (tag, value) in order, repeated ones included."""
    if isinstance(message, int):
        raise Refused(_MALFORMED)
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        wire = key & 7
        if wire == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
            continue
        require(wire in (1, 2, 5), _MALFORMED)
        size, at = _varint(message, at) if wire == 2 else (8 if wire == 1 else 4, at)
        require(at + size <= len(message), _MALFORMED)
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
    raise Refused(_MALFORMED)


@shared_subroutine
def _compiled_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    value = 0
    for index in range(10 if end - at > 10 else end - at):
        value |= (int(data[at + index]) & 127) << (7 * index)
        if data[at + index] < 128:
            return value, at + index + 1
    raise Refused(_MALFORMED)


@compiled()
def _parse(data: Bytes, places: Ints, table: Ints, largest: Any) -> tuple[int, int, int]:
    in_any, in_all, differing = 0, -1, 0
    for chunk in range(places.shape[1]):
        at, end, present = places[0, chunk], places[0, chunk] + places[1, chunk], 0
        while at < end:
            key, at = _compiled_varint(data, at, end)
            wire, value, size = key & 7, 0, 0
            if wire == 0:
                value, at = _compiled_varint(data, at, end)
            elif wire == 2:
                size, value = _compiled_varint(data, at, end)
                if not 0 <= size <= end - value:
                    raise Refused(_MALFORMED)
                at = value + size
            else:
                width = 8 if wire == 1 else 4
                if (wire != 1 and wire != 5) or width > end - at:
                    raise Refused(_MALFORMED)
                for k in range(width):
                    value |= int(data[at + k]) << (8 * k)
                at += width
            tag = key >> 3
            if 0 <= tag < _TAGS:
                table[tag, 0, chunk], table[tag, 1, chunk] = value, size if size > 0 else _EMPTY
                present |= 1 << tag
        in_any, in_all = in_any | present, in_all & present
        for tag in range(_TAGS):
            if in_any >> tag & 1:
                if table[tag, 0, chunk] != table[tag, 0, 0]:
                    differing |= 1 << tag
                if np.uint64(table[tag, 0, chunk]) > largest[tag]:
                    largest[tag] = table[tag, 0, chunk]
    return in_any, in_all, differing


@compiled()
def _find_all(data: Bytes, places: Ints, tag: int, wanted: int, found: Ints, counts: Ints) -> int:
    total = 0
    for chunk in range(places.shape[1]):
        at, end, before = places[0, chunk], places[0, chunk] + places[1, chunk], total
        while at < end:
            key, at = _compiled_varint(data, at, end)
            wire, value, size = key & 7, 0, 0
            if wire == NUMBERS:
                value, at = _compiled_varint(data, at, end)
            elif wire == BYTES:
                size, at = _compiled_varint(data, at, end)
                value = at
            else:
                size = 8 if wire == 1 else 4 if wire == 5 else -1
            if not 0 <= size <= end - at or (key >> 3 == tag and wire != wanted):
                raise Refused(_MALFORMED)
            if key >> 3 == tag:
                found[0, total], found[1, total] = value, size
                total += 1
            at += size
        counts[chunk] = total - before
    return total


@compiled()
def _unpack(data: Bytes, starts: Ints, lengths: Ints, values: Ints, counts: Ints) -> None:
    for chunk in range(len(starts)):
        at, end = starts[chunk], starts[chunk] + lengths[chunk]
        while at < end:
            value, at = _compiled_varint(data, at, end)
            if counts[chunk] < values.shape[1]:
                values[chunk, counts[chunk]] = value
            counts[chunk] += 1
