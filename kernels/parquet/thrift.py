"""Chosen fields of a struct in Thrift's compact protocol, found by compiled code in one walk.

The root and each wanted list have a table, with a row for each item. A field's value goes into the
row of the nearest item around it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine, subroutine
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.source import Bytes

ABSENT = -1
LONG_LIST = 15  # in a list's header, this says that its length follows
# The types that a field's header names. Compiled code takes them as plain numbers.
Wire = enum.IntEnum("Wire", "TRUE FALSE BYTE I16 I32 I64 DOUBLE BINARY LIST SET MAP STRUCT")
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = map(
    int, Wire
)
_MAX_DEPTH = 64
_MAX_FIELD_ID = 31
_UNWANTED, _ROOT = 0, 1
# These index a row of `Fields.plan`, which has one for each wanted field. The row's number is the
# field's code, and a list's items have the code after the list's own.
_WIRE, _TABLE, _SLOT, _WIDTH, _OUTER_TABLE = range(5)
# An item's row starts with the number of the row around it, and the item's own value.
_OWNER, _VALUE = 0, 1
# Sound metadata fills far fewer words of a table than this for each of its bytes.
_MOST_WORDS = 4
_DAMAGED = "its footer is damaged"

# This divides a number of structs into shares, and calls the work with each one's start and stop.
Sharing: TypeAlias = Callable[[int, Callable[[int, int], list[Ints]]], Sequence[list[Ints]]]


class Field(NamedTuple):
    """A wanted field.

    I64 stands for all integers and TRUE for bools, and a value of another type counts as absent.
    """

    path: tuple[int, ...]  # the ids that lead to it from the root
    wire: int = _I64
    is_list: bool = False  # if so, `wire` is the items' type; the items of a plain LIST are skipped


class Fields:
    """The fields that are wanted. The structs on a path must be wanted too, and come before it."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        plan = [[0, 0, 0, 0, ABSENT], [_STRUCT, 0, _VALUE, 0, ABSENT]]
        self.children = np.full((2 * len(fields) + 2, _MAX_FIELD_ID + 1), _UNWANTED)
        self.codes: dict[str, int] = {}
        self.widths = [_VALUE + 1]
        by_path: dict[tuple[int, ...], int] = {(): _ROOT}
        for name, (path, wire, is_list) in fields.items():
            outer = by_path[path[:-1]]
            table, self.children[outer, path[-1]] = plan[outer][_TABLE], len(plan)
            plan.append([_LIST if is_list else wire, table, self.widths[table], 0, ABSENT])
            self.widths[table] += 1
            if is_list:
                plan.append([wire, len(self.widths), _VALUE, 0, table])
                self.widths.append(_VALUE + 1)
            by_path[path] = self.codes[name] = len(plan) - 1
        self.plan: Ints = np.array(plan, np.int64)
        self.plan[:, _WIDTH] = np.take(self.widths, self.plan[:, _TABLE])


class Parsed:
    """The wanted values of a struct, or of several that lie end to end and stop at `ends`.

    Each array that it gives has an entry for each item of the nearest list around the field, or
    of the field itself if it is a list. Outside any list, it has one for each struct.
    """

    def __init__(
        self,
        data: bytes,
        fields: Fields,
        ends: Ints | None = None,
        in_shares: Sharing = lambda count, work: [work(0, count)],
    ) -> None:
        self.data, self._fields = data, fields
        edges = np.array([0, len(data)]) if ends is None else np.append(0, ends)
        self._shares = in_shares(len(edges) - 1, lambda a, b: self._tables(edges[a : b + 1]))

    def numbers(self, name: str) -> Ints:
        """Returns a field's integers, bools as 0 and 1, or spans for `unpacked`; or ABSENT."""
        return self._column(self._fields.codes[name])

    def owners(self, name: str) -> Ints:
        """Returns, for each item of a list, the number of the item or struct that has the list."""
        _, table, _, _, outer = self._fields.plan[self._fields.codes[name]].tolist()
        found, earlier = [], 0
        for tables in self._shares:
            found.append(tables[table][:, _OWNER] + earlier)
            earlier += len(tables[outer])
        return np.concatenate(found)

    def spans(self, name: str, whole_list: bool = False) -> tuple[Ints, Ints]:
        """Returns the start in `data` and the length of a binary, struct or list; or ABSENT."""
        return unpacked(self._column(self._fields.codes[name] - whole_list))

    def list_lengths(self, name: str) -> Ints:
        """Returns a plain LIST's number of items, capped at LONG_LIST, or 0 if it is absent."""
        starts, _ = self.spans(name)
        headers = np.frombuffer(self.data, np.uint8)[starts] * (starts >= 0)
        return np.array(headers >> 4, np.int64)

    def _column(self, code: int) -> Ints:
        _, table, slot, *_ = self._fields.plan[code].tolist()
        return np.concatenate([tables[table][:, slot] for tables in self._shares])

    def _tables(self, edges: Ints) -> list[Ints]:
        """Parses the structs between those edges into tables."""
        fields, nbytes = self._fields, int(edges[-1] - edges[0])
        walked = np.frombuffer(self.data, np.uint8), edges, fields.children, fields.plan
        stack, spare = np.empty((_MAX_DEPTH, 5), np.int64), max(fields.widths) * (len(edges) - 1)
        room = nbytes // 2 + spare
        while True:  # twice at most, since the first walk counts what it has no room for
            counts = np.zeros(len(fields.widths), np.int64)
            words = np.empty((len(counts), room), np.int64)
            _walk(*walked, stack, counts, words)
            if (needed := int((counts * fields.widths).max())) <= room:
                break
            require(needed <= _MOST_WORDS * nbytes + spare, _DAMAGED)
            room = needed
        shapes = zip(words, counts.tolist(), fields.widths, strict=True)
        return [table[: rows * width].reshape(rows, width) for table, rows, width in shapes]


def unpacked(spans: Ints) -> tuple[Ints, Ints]:
    """Splits words that each hold a start and a length."""
    return spans >> 32, spans << 32 >> 32


@subroutine
def _byte(data: Bytes, at: int) -> int:
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@subroutine
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Returns a varint's value, and the position after it."""
    value = shift = 0
    while at < end and shift < 70:
        byte, at = _byte(data, at), at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
        shift += 7
    raise Refused(_DAMAGED)


@shared_subroutine
def _signed(zigzag: int) -> int:
    return (zigzag >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(zigzag & 1)


@subroutine
def _place(plan: Ints, counts: Ints, words: Ints, code: int) -> int:
    """Returns the index in `words` for a value of that code, or ABSENT if its table is full.

    A list's item starts a new row.
    """
    rule = plan[np.uint64(code)]
    table, width, room = np.uint64(rule[_TABLE]), rule[_WIDTH], words.shape[1]
    is_item = rule[_SLOT] == _VALUE
    counts[table] += is_item
    row = (counts[table] - 1) * width
    if row + width > room:
        return ABSENT
    if is_item:
        for slot in range(width):
            words[table, np.uint64(row + slot)] = ABSENT
        words[table, np.uint64(row + _OWNER)] = counts[rule[_OUTER_TABLE]] - 1
    return rule[_TABLE] * room + row + rule[_SLOT]  # type: ignore[no-any-return]


@compiled(nogil=True)
def _walk(
    data: Bytes, edges: Ints, children: Ints, plan: Ints, stack: Ints, counts: Ints, words: Ints
) -> None:
    """Counts each table's rows, and fills those that it has room for.

    The state of the open struct or list is its code (`outer`); the last field's id, or the number
    of items left (`progress`); the types of its even and odd items, or 0 for a struct (`kinds`);
    and the word and the start for its span. The states of those around it wait on `stack`. Indexes
    are unsigned to spare Numba's test for a negative one.
    """
    flat = words.flat
    for number in range(len(edges) - 1):
        at, end, depth = edges[number], edges[number + 1], 0
        outer, progress, kinds, span, start = _ROOT, 0, 0, _place(plan, counts, words, _ROOT), at
        while True:
            if kinds and not progress:
                kind = code = 0
            elif at >= end:
                raise Refused(_DAMAGED)
            elif kinds:
                kind, code, progress = kinds >> 4 * (progress & 1) & 15, outer, progress - 1
            else:
                header, at = _byte(data, at), at + 1
                kind, progress = header & 15, progress + (header >> 4)
                if kind and header < 16:
                    progress, at = _varint(data, at, end)
                    progress = _signed(progress)
                is_known = 0 <= progress <= _MAX_FIELD_ID
                code = children[np.uint64(outer), np.uint64(progress)] if is_known else _UNWANTED
            if kind == 0:
                if span >= 0:
                    flat[span] = start << 32 | at - start
                if depth == 0:
                    break
                depth -= 1
                frame = stack[np.uint64(depth)]
                outer, progress, kinds = frame[0], frame[1], frame[2]
                span, start = frame[3], frame[4]
                continue

            value, wire = 0, kind
            if _I16 <= kind <= _I64:
                value, at = _varint(data, at, end)
                value, wire = _signed(value), _I64
            elif kind == _BINARY:
                length, at = _varint(data, at, end)
                if not 0 <= length <= end - at:
                    raise Refused(_DAMAGED)
                value, at = at << 32 | length, at + length
            elif kind <= _FALSE:  # a field's header holds a bool, and an item takes a byte
                value, wire = 1 if (_byte(data, at) if kinds else kind) == _TRUE else 0, _TRUE
                at += kinds != 0
            elif kind in (_BYTE, _DOUBLE):
                at += 1 if kind == _BYTE else 8
            elif kind > _STRUCT or depth + 1 >= _MAX_DEPTH or at >= end:
                raise Refused(_DAMAGED)
            code = code if plan[np.uint64(code), _WIRE] == wire else _UNWANTED
            place = _place(plan, counts, words, code) if code else ABSENT
            if kind < _LIST:
                if place >= 0:
                    flat[place] = value
                continue

            frame = stack[np.uint64(depth)]
            frame[0], frame[1], frame[2], frame[3], frame[4] = outer, progress, kinds, span, start
            outer, progress, kinds, span, start, depth = code, 0, 0, place, at, depth + 1
            if kind == _MAP:
                progress, at = _varint(data, at, end)
                if progress and at < end:
                    kinds, at = _byte(data, at) >> 4 | (_byte(data, at) & 15) << 4, at + 1
                progress = 2 * progress if 0 <= progress <= end else ABSENT
            elif kind != _STRUCT:
                progress, kinds, at = _byte(data, at) >> 4, (_byte(data, at) & 15) * 17, at + 1
                if progress == LONG_LIST:
                    progress, at = _varint(data, at, end)
                has_rows = code + 1 < len(plan) and plan[code + 1, _OUTER_TABLE] != ABSENT
                outer = code + 1 if has_rows else _UNWANTED
            if kind != _STRUCT:
                if progress and not (0 < progress <= end - at and kinds & 15 and kinds >> 4):
                    raise Refused(_DAMAGED)
                kinds |= 256  # an empty list need not name a type
