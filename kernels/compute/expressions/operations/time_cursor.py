"""A place in every row's text at once, for reading dates and times with NumPy."""

from __future__ import annotations

import copy
import functools
import string
from typing import Any

import numpy as np
import pyarrow as pa

# Reading text gives a count or one of these, which no date or time has. NO_MATCH is for text that
# DuckDB refuses too. UNSUPPORTED is for text that only DuckDB reads, such as 'infinity', so no null
# may stand for it.
NO_MATCH, UNSUPPORTED = -(2**63), 1 - 2**63

BLANKS, DIGITS = string.whitespace, string.digits
OF_ZONE = string.ascii_letters + string.digits + "_/+-:"
_LOWERED = np.frombuffer(bytes(range(256)).lower(), np.uint8)


@functools.cache
def _members(characters: str) -> Any:
    is_member = np.zeros(256, bool)
    is_member[list(characters.encode())] = True
    return is_member


class Cursor:
    """The `Cursor` of time_reading.cuh. A method acts only on the rows in `where`."""

    def __init__(self, text: pa.Array) -> None:
        """Starts at the beginning of each text. The array must have 64-bit offsets."""
        _, offsets, data = text.buffers()
        ends = np.frombuffer(offsets or bytes(8), np.int64)[text.offset :][: len(text) + 1]
        used = np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
        self._data = np.append(used, np.uint8(0))
        self._at, self._end = ends[:-1] - ends[0], ends[1:] - ends[0]
        self._next: Any = None  # what `peek` gave at this place
        self.failed = np.zeros(len(text), bool)

    def fork(self) -> Cursor:
        """Copies the cursor. Its arrays are replaced and never changed, so both can share them."""
        return copy.copy(self)

    def is_done(self) -> Any:
        return self._at == self._end

    def byte_at(self, ahead: int) -> Any:
        at = self._at + ahead
        return self._data.take(at, mode="clip") * (at < self._end)

    def peek(self) -> Any:
        if self._next is None:
            self._next = self.byte_at(0)
        return self._next

    def sees(self, characters: str) -> Any:
        return _members(characters).take(self.peek())

    def need(self, condition: Any, where: Any = True) -> None:
        self.failed = self.failed | (~condition & where)

    def advance(self, count: Any) -> None:
        if count.any():
            self._at, self._next = self._at + count, None

    def take(self, byte: Any, where: Any = True) -> Any:
        code = ord(byte) if isinstance(byte, str) else byte
        is_next = (self.peek() == code) & ~self.is_done() & where
        self.advance(is_next)
        return is_next

    def sees_word(self, word: str, where: Any = True, ahead: int = 0) -> Any:
        """Whether the word comes next, in upper or lower case."""
        for k, code in enumerate(word.lower().encode(), ahead):
            where = (_LOWERED.take(self.byte_at(k) if k else self.peek()) == code) & where
            if not where.any():
                break
        return where

    def take_word(self, word: str, where: Any = True) -> Any:
        is_next = self.sees_word(word, where)
        self.advance(len(word) * is_next)
        return is_next

    def skip(self, characters: str, where: Any = True) -> None:
        self.advance(self.sees(characters) & where)
        # Most runs are of one character. A search finds the others' ends, however long they are.
        if (in_run := self.sees(characters) & where).any():
            stops = np.flatnonzero(~_members(characters)[self._data])
            found = np.minimum(stops[np.searchsorted(stops, self._at)], self._end)
            self.advance(in_run * (found - self._at))

    def number(self, fewest: Any, most: int, where: Any = True) -> Any:
        x, start, is_reading = np.zeros(len(self._at), np.int64), self._at, where
        for _ in range(most):
            digit = self.peek() - np.uint8(ord("0"))
            is_reading = (digit < 10) & is_reading
            if not is_reading.any():
                break
            x = np.where(is_reading, 10 * x + digit, x)
            self.advance(is_reading)
        self.need(self._at - start >= fewest, where)
        return x

    def fraction(self, fewest: int, most: int, where: Any = True) -> Any:
        """Reads the digits after a point as nanoseconds."""
        start = self._at
        return self.number(fewest, most, where) * 10 ** (9 - (self._at - start))

    def offset(self, where: Any = True, may_break_off: bool = False) -> Any:
        """Reads +HH, +HHMM, +HH:MM or +HH:MM:SS as seconds.

        With `may_break_off`, a space may follow a colon.
        """

        def pair(rows: Any) -> Any:
            return self.number(2 * ~(self.sees(" ") & may_break_off), 2, rows)

        is_behind = self.take("-", where)
        self.need(is_behind | self.take("+", ~is_behind & where), where)
        seconds = 3600 * self.number(2, 2, where)
        has_colon = self.take(":", where)
        seconds += 60 * pair(has_colon | (self.sees(DIGITS) & where))
        seconds += pair(self.take(":", has_colon))
        return np.where(is_behind, -seconds, seconds)

    def other_zone(self, where: Any = True) -> Any:
        """Reads a zone's name, and returns whether it is a zone other than UTC."""
        start = self._at
        is_utc = self.sees_word("utc", where) | self.sees_word("gmt", where)
        self.skip(OF_ZONE, where)
        return (self._at > start) & ~(is_utc & (self._at == start + 3))

    def ends(self) -> Any:
        self.skip(BLANKS)
        return self.is_done() & ~self.failed
