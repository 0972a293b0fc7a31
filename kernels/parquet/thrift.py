"""Chosen fields of a struct in Thrift's compact protocol, found by compiled code."""

from __future__ import annotations

import enum
from collections.abc import Mapping

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.storage.source import Bytes

ABSENT = -1
# The types that a field's header names. Compiled code takes them as plain numbers.
Wire = enum.IntEnum("Wire", "TRUE FALSE BYTE I16 I32 I64 DOUBLE BINARY LIST SET MAP STRUCT")
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = map(
    int, Wire
)
# In place of a length, for values that are not bytes.
_IS_NUMBER, _IS_STRUCT = -1, -2
_MAX_DEPTH = 64
_MAX_FIELD_ID = 31
_UNWANTED, _ROOT = 0, 1
_DAMAGED = "its footer is damaged"


class Fields:
    """The fields that are wanted, each named by the ids that lead to it from the root.

    A list's items count as values of its field. The structs on a path must be wanted too.
    """

    def __init__(self, paths: Mapping[str, tuple[int, ...]]) -> None:
        self.codes = {name: code for code, name in enumerate(paths, _ROOT + 1)}
        by_path = {(): _ROOT} | {paths[name]: code for name, code in self.codes.items()}
        self.children = np.full((len(by_path) + 1, _MAX_FIELD_ID + 1), _UNWANTED)
        for name, path in paths.items():
            self.children[by_path[path[:-1]], path[-1]] = self.codes[name]


class Parsed:
    """The wanted values of one struct. An `owner` is a wanted struct that lies around a field."""

    def __init__(self, data: bytes, fields: Fields) -> None:
        self._data, self._codes = data, fields.codes
        walked = np.frombuffer(data, np.uint8), fields.children, np.empty((_MAX_DEPTH, 4), np.int64)
        values = np.empty((3, _walk(*walked, np.empty((3, 0), np.int64))), np.int64)
        _walk(*walked, values)
        self._fields, self._numbers, self._lengths = values

    def count(self, name: str) -> int:
        return len(self._structs(name))

    def owners(self, name: str, owner: str) -> Ints:
        """For each struct of that field, the number of the one around it."""
        return self._owners(self._structs(name), owner)

    def all_numbers(self, name: str, owner: str) -> tuple[Ints, Ints]:
        """The owner of each of a field's integers, and its value."""
        (found,) = np.nonzero((self._fields == self._codes[name]) & (self._lengths == _IS_NUMBER))
        return self._owners(found, owner), self._numbers[found]

    def numbers(self, name: str, owner: str) -> Ints:
        """One for each owner, or ABSENT."""
        owners, values = self.all_numbers(name, owner)
        numbers = np.full(self.count(owner), ABSENT)
        numbers[owners] = values
        return numbers

    def spans(self, name: str, owner: str) -> Ints:
        """For each owner, where a field's bytes start and how many they are; or ABSENT."""
        (found,) = np.nonzero((self._fields == self._codes[name]) & (self._lengths >= 0))
        spans = np.full((self.count(owner), 2), ABSENT)
        spans[self._owners(found, owner)] = np.c_[self._numbers[found], self._lengths[found]]
        return spans

    def bytes_at(self, spans: Ints) -> list[bytes | None]:
        return [None if size < 0 else self._data[at : at + size] for at, size in spans.tolist()]

    def text(self, name: str) -> str:
        """Of a field of the root."""
        for k in np.flatnonzero((self._fields == self._codes[name]) & (self._lengths >= 0)):
            return self._data[self._numbers[k] :][: self._lengths[k]].decode(errors="replace")
        return ""

    def _structs(self, name: str) -> Ints:
        return np.flatnonzero((self._fields == self._codes[name]) & (self._lengths == _IS_STRUCT))

    def _owners(self, places: Ints, owner: str) -> Ints:
        return self._structs(owner).searchsorted(places) - 1


@shared_subroutine
def _varint(data: Bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        byte, at = int(data[at]), at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise Refused(_DAMAGED)


@shared_subroutine
def _signed(zigzag: int) -> int:
    return (zigzag >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(zigzag & 1)


@compiled()
def _walk(data: Bytes, children: Ints, stack: Ints, values: Ints) -> int:
    """Counts the wanted values. Those that `values` has room for get a code, a number and a length.

    Each open struct or list has a row of `stack`: its code; the last field's id or the items that
    are left; and the types of its even and its odd items, which are 0 for a struct.
    """
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = _ROOT, 0, 0, 0
    at = depth = count = 0
    while depth >= 0:
        code, is_item = stack[depth, 0], stack[depth, 2] != 0
        if is_item and stack[depth, 1] == 0:
            depth -= 1
            continue
        if at >= len(data):
            raise Refused(_DAMAGED)
        if is_item:
            kind = stack[depth, 2 + stack[depth, 1] % 2]
            stack[depth, 1] -= 1
        else:
            kind, step, at = int(data[at]) & 15, int(data[at]) >> 4, at + 1
            if kind == 0:
                depth -= 1
                continue
            field = stack[depth, 1] + step
            if step == 0:
                field, at = _varint(data, at)
                field = _signed(field)
            stack[depth, 1] = field
            code = children[code, field] if 0 <= field <= _MAX_FIELD_ID else _UNWANTED

        number, length = 0, _IS_NUMBER
        if kind in (_TRUE, _FALSE):
            code, at = _UNWANTED, at + is_item
        elif kind in (_BYTE, _DOUBLE):
            code, at = _UNWANTED, at + (1 if kind == _BYTE else 8)
        elif _I16 <= kind <= _I64:
            number, at = _varint(data, at)
            number = _signed(number)
        elif kind == _BINARY:
            length, number = _varint(data, at)
            if not 0 <= length <= len(data) - number:
                raise Refused(_DAMAGED)
            at = number + length
        elif _LIST <= kind <= _STRUCT and depth + 1 < _MAX_DEPTH and at < len(data):
            items = even = odd = 0
            if kind == _MAP:
                items, at = _varint(data, at)
                if items != 0 and at < len(data):
                    even, odd, at = int(data[at]) >> 4, int(data[at]) & 15, at + 1
                code, items = _UNWANTED, 2 * items
            elif kind != _STRUCT:
                items, even, at = int(data[at]) >> 4, int(data[at]) & 15, at + 1
                odd = even
                if items == 15:
                    items, at = _varint(data, at)
            if kind != _STRUCT and items == 0:
                continue
            if kind != _STRUCT and not (0 < items <= len(data) and even != 0):
                raise Refused(_DAMAGED)
            depth += 1
            stack[depth, 0], stack[depth, 1] = code, items
            stack[depth, 2], stack[depth, 3] = even, odd
            if kind != _STRUCT:
                continue
            length = _IS_STRUCT
        else:
            raise Refused(_DAMAGED)

        if code != _UNWANTED:
            if count < values.shape[1]:
                values[0, count], values[1, count], values[2, count] = code, number, length
            count += 1
    return count
