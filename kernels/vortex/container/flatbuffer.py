"""Reads the small flatbuffers of a file's tail, with the bounds checks that the library lacks."""

from __future__ import annotations

import struct

from tailrace.kernels.storage.refusals import Refused

OUT_OF_RANGE = "its metadata is damaged: a flatbuffer points outside itself"

# The `struct` codes of integers by their size in bytes, which is negative for a signed one.
_CODES = {1: "B", 2: "H", 4: "I", 8: "Q", -1: "b", -2: "h", -4: "i", -8: "q"}
_UNPACKERS = {size: struct.Struct(f"<{code}").unpack_from for size, code in _CODES.items()}


class FlatTable:
    """A table of a flatbuffer.

    Fields are asked for by slot: their position in the table's schema.
    """

    def __init__(self, data: bytes, position: int | None = None) -> None:
        self._data = data
        self._position = position = self._integer(0, 4) if position is None else position
        self._vtable = position - self._integer(position, -4)
        self._vtable_size = self._integer(self._vtable, 2)

    def integer(self, slot: int, size: int, signed: bool = False) -> int:
        at = self._field(slot)
        return self._integer(at, -size if signed else size) if at else 0

    def has(self, slot: int) -> bool:
        return bool(self._field(slot))

    def place(self, slot: int) -> int:
        """Where in the flatbuffer a slot's value lies."""
        return self._field(slot)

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

    def item(self, slot: int, index: int) -> FlatTable:
        """One table of a vector of tables. The index must be less than `count(slot)`."""
        return FlatTable(self._data, self._follow(self._vector(slot, 4)[0] + 4 * index))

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
            raise Refused(OUT_OF_RANGE)
        return self._data[at : at + size]

    def _integer(self, at: int, size: int) -> int:
        try:
            if at >= 0:
                return _UNPACKERS[size](self._data, at)[0]  # type: ignore[no-any-return]
        except struct.error:
            pass
        raise Refused(OUT_OF_RANGE)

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
            raise Refused(OUT_OF_RANGE)
        return at + 4, count

    def _targets(self, slot: int) -> list[int]:
        at, count = self._vector(slot, 4)
        return [self._follow(at + 4 * k) for k in range(count)]

    def _text(self, at: int) -> str:
        text = self._slice(at + 4, self._integer(at, 4))
        if len(text) > 1 << 16:
            raise Refused("a name in its metadata is longer than 65,536 bytes")
        try:
            return text.decode()
        except UnicodeDecodeError:
            raise Refused("a name in its metadata is not UTF-8") from None
