"""Flatbuffers with every access checked.

`FlatTable` reads the few small tables of the tail. Layout and array trees have a node per chunk, so
compiled code flattens them into rows of integers. (The `flatbuffers` library does neither: it
checks no bounds and makes a Python object per table.)
"""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.vortex.container.source import Bytes, Ints
from tailrace.kernels.vortex.limits import Refused

# The columns of a flattened tree. Nodes are in breadth-first order, so siblings are neighbours.
# A layout's items are its segments; an array's are its buffers.
ID, ROWS, METADATA_AT, METADATA_SIZE, FIRST_CHILD, CHILD_COUNT, ITEMS_AT, ITEM_COUNT = range(8)
NODE_COLUMNS = 8
SMALLEST_NODE_BYTES = 8

_OUT_OF_RANGE = "its metadata is damaged: a flatbuffer points outside itself"


class FlatTable:
    def __init__(self, data: bytes, position: int | None = None) -> None:
        self._data = data
        self._position = self._follow(0) if position is None else position
        self._vtable = self._position - self._integer(self._position, 4, signed=True)
        self._vtable_size = self._integer(self._vtable, 2)

    def integer(self, slot: int, size: int, signed: bool = False) -> int:
        at = self._field(slot)
        return self._integer(at, size, signed) if at else 0

    def has(self, slot: int) -> bool:
        return bool(self._field(slot))

    def table(self, slot: int) -> FlatTable | None:
        at = self._field(slot)
        return FlatTable(self._data, self._follow(at)) if at else None

    def child(self, slot: int) -> FlatTable:
        table = self.table(slot)
        if table is None:
            raise Refused("its metadata is damaged: a required table is missing")
        return table

    def count(self, slot: int) -> int:
        return self._vector(slot, 4)[1]

    def tables(self, slot: int) -> list[FlatTable]:
        return [FlatTable(self._data, at) for at in self._targets(slot)]

    def strings(self, slot: int) -> list[str]:
        return [self._text(at) for at in self._targets(slot)]

    def string(self, slot: int) -> str:
        at = self._field(slot)
        return self._text(self._follow(at)) if at else ""

    def raw(self, slot: int, item_size: int = 1) -> bytes:
        at, count = self._vector(slot, item_size)
        return self._slice(at, count * item_size)

    def _slice(self, at: int, size: int) -> bytes:
        if at < 0 or at + size > len(self._data):
            raise Refused(_OUT_OF_RANGE)
        return self._data[at : at + size]

    def _integer(self, at: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(self._slice(at, size), "little", signed=signed)

    def _follow(self, at: int) -> int:
        return at + self._integer(at, 4)

    def _field(self, slot: int) -> int:
        entry = 4 + 2 * slot
        offset = self._integer(self._vtable + entry, 2) if entry < self._vtable_size else 0
        return offset and self._position + offset

    def _vector(self, slot: int, item_size: int) -> tuple[int, int]:
        at = self._field(slot)
        if not at:
            return 0, 0
        at = self._follow(at)
        count = self._integer(at, 4)
        if at + 4 + count * item_size > len(self._data):
            raise Refused(_OUT_OF_RANGE)
        return at + 4, count

    def _targets(self, slot: int) -> list[int]:
        at, count = self._vector(slot, 4)
        return [self._follow(at + 4 * k) for k in range(count)]

    def _text(self, at: int) -> str:
        size = self._integer(at, 4)
        if size > 1 << 16:
            raise Refused("a name in its metadata is longer than 65,536 bytes")
        try:
            return self._slice(at + 4, size).decode()
        except UnicodeDecodeError:
            raise Refused("a name in its metadata is not UTF-8") from None


@compiled("i8(u1[::1], i8, i8)")
def unsigned(data: Bytes, at: int, size: int) -> int:
    if at < 0 or at + size > len(data):
        raise Refused(_OUT_OF_RANGE)
    value = 0
    for k in range(size):
        value |= int(data[at + k]) << (8 * k)
    return value


@compiled("i8(u1[::1], i8, i8)")
def field(data: Bytes, table: int, slot: int) -> int:
    """Where a slot's value lies, or 0."""
    vtable = table - (unsigned(data, table, 4) << 32 >> 32)
    if 4 + 2 * slot >= unsigned(data, vtable, 2):
        return 0
    offset = unsigned(data, vtable + 4 + 2 * slot, 2)
    return table + offset if offset else 0


@compiled("(u1[::1], i8, i8, i8)")
def vector(data: Bytes, table: int, slot: int, item_size: int) -> tuple[int, int]:
    """Where a vector's items begin, and how many there are."""
    at = field(data, table, slot)
    if not at:
        return 0, 0
    at += unsigned(data, at, 4)
    count = unsigned(data, at, 4)
    if at + 4 + count * item_size > len(data):
        raise Refused(_OUT_OF_RANGE)
    return at + 4, count


@compiled("i8(u1[::1], i8, b1, i8[:, ::1])")
def flatten(data: Bytes, root: int, is_layout: bool, nodes: Ints) -> int:
    """Write the tree at `root` to `nodes` and return their count. A cycle overflows `nodes`."""
    shift = 1 if is_layout else 0
    if not len(nodes):
        raise Refused(_OUT_OF_RANGE)
    # Until a node's turn comes, its ID holds the position of its table.
    nodes[0, ID] = root
    count, current = 1, 0
    while current < count:
        node = nodes[current]
        table = node[ID]
        at = field(data, table, 0)
        node[ID] = unsigned(data, at, 2) if at else 0
        at = field(data, table, 1) if is_layout else 0
        node[ROWS] = unsigned(data, at, 8) if at else 0
        node[METADATA_AT], node[METADATA_SIZE] = vector(data, table, 1 + shift, 1)
        node[ITEMS_AT], node[ITEM_COUNT] = vector(data, table, 3 + shift, 2 << shift)
        at, children = vector(data, table, 2 + shift, 4)
        node[FIRST_CHILD], node[CHILD_COUNT] = count, children
        if count + children > len(nodes):
            raise Refused("its metadata is damaged: a tree has more nodes than its bytes can hold")
        for k in range(children):
            nodes[count + k, ID] = at + 4 * k + unsigned(data, at + 4 * k, 4)
        count += children
        current += 1
    return count


@compiled()
def flatten_layouts(data: Bytes) -> Ints:
    """The layout tree, with each node's first segment in place of ITEMS_AT."""
    nodes = np.empty((len(data) // SMALLEST_NODE_BYTES, NODE_COLUMNS), np.int64)
    count = flatten(data, unsigned(data, 0, 4), True, nodes)
    for k in range(count):
        nodes[k, ITEMS_AT] = unsigned(data, nodes[k, ITEMS_AT], 4) if nodes[k, ITEM_COUNT] else -1
    return nodes[:count]
