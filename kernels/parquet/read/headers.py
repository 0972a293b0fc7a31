"""Page headers, read and parsed by compiled code. Each one gives the place of the next."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.parquet.spec import PageType
from tailrace.kernels.parquet.thrift import Wire
from tailrace.kernels.runtime import native_io
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import CFunction, c_function, shared_subroutine
from tailrace.kernels.runtime.pointers import bytes_at, words_at
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.storage.source import Bytes, ByteSource

# These index the words of a header's row. From TYPE on, each is a Thrift field or MISSING.
SPAN, HEADER_AT, BODY_AT, TYPE, DECODED_BYTES, STORED_BYTES, CHECKSUM, ENTRIES, ENCODING = range(9)
# Version 1 has the levels' encodings here, and version 2 their bytes.
REPETITIONS, DEFINITIONS, ROWS, IS_COMPRESSED = range(9, 13)
WORDS = 13
MISSING = -(2**40)
MAX_HEADER_BYTES = 16 << 20

_GUESSED_BYTES, _FIRST_BUFFER_BYTES, _MAX_DEPTH = 256, 1 << 14, 32
_FIRST_ROWS, _USUAL_PAGE_ENTRIES = 256, 20_000
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = map(
    int, Wire
)
_DATA, _DICTIONARY, _DATA_V2 = map(int, (PageType.DATA, PageType.DICTIONARY, PageType.DATA_V2))
# This maps field ids to words. Row 0 is for the header itself, and the others are for the struct of
# each type of page.
_WORD_OF = np.zeros((5, 9), np.int64)
_WORD_OF[0, 1:5] = TYPE, DECODED_BYTES, STORED_BYTES, CHECKSUM
_WORD_OF[1 + _DATA, 1:5] = ENTRIES, ENCODING, DEFINITIONS, REPETITIONS
_WORD_OF[1 + _DICTIONARY, 1:3] = ENTRIES, ENCODING
_WORD_OF[1 + _DATA_V2, 1:8] = ENTRIES, 0, ROWS, ENCODING, DEFINITIONS, REPETITIONS, IS_COMPRESSED
# These index a walk's state. The first four say where it stands, so it can resume with more room.
_SPAN, _AT, _SEEN, _COUNT, _DESCRIPTOR, _SPAN_COUNT = range(6)
_ROWS, _ROW_ROOM, _BUFFER, _BUFFER_ROOM, _STACK = range(6, 11)
_SPANS = _STACK + 2 * _MAX_DEPTH
# These say why a walk stopped. It can also return a failure of `native_io`, which is negative.
_DONE, _NO_ROW, _CUT_SHORT, _MALFORMED, _PAST_END = range(5)


class BadHeader(Refused):
    def __init__(self, span: int, problem: str) -> None:
        super().__init__(f"its data is damaged: {problem}")
        self.span = span


class HeaderWalk:
    """Reads the headers in some spans of whole pages, which must have been prefetched.

    It makes a row for each dictionary page and each data page that has entries. A span also ends
    once it has given its `most_entries`, unless that is 0. Before `finish`, another thread may call
    `walker()` with `address`, which gets as far as there is room.
    """

    def __init__(
        self, source: ByteSource, offsets: Ints, lengths: Ints, most_entries: Ints
    ) -> None:
        likely = np.minimum(most_entries // _USUAL_PAGE_ENTRIES, lengths // 64).sum()
        self._rows = np.empty((_FIRST_ROWS + 3 * len(offsets) + likely, WORDS), np.int64)
        self._buffer = np.empty(_FIRST_BUFFER_BYTES, np.uint8)
        spans = offsets, offsets + lengths, most_entries
        self._words = np.concatenate([np.zeros(_SPANS, np.int64), *spans])
        self._words[[_DESCRIPTOR, _SPAN_COUNT, _AT]] = source.descriptor, len(offsets), -1
        self.address: int = self._words.ctypes.data
        self._give_room()

    def finish(self) -> Ints:
        while outcome := walker().call(self.address):
            native_io.require_whole(outcome)
            if outcome == _NO_ROW:
                self._rows = np.concatenate([self._rows, np.empty_like(self._rows)])
            elif outcome == _CUT_SHORT and len(self._buffer) < MAX_HEADER_BYTES:
                self._buffer = np.empty(4 * len(self._buffer), np.uint8)
            else:
                problem = "a page reaches past its chunk's end"
                problem = problem if outcome == _PAST_END else "a page's header is malformed"
                raise BadHeader(int(self._words[_SPAN]), problem)
            self._give_room()
        return self._rows[: self._words[_COUNT]]

    def _give_room(self) -> None:
        rows, buffer = self._rows, self._buffer
        self._words[_ROWS:_STACK] = rows.ctypes.data, len(rows), buffer.ctypes.data, len(buffer)


def read_headers(source: ByteSource, offsets: Ints, lengths: Ints, most_entries: Ints) -> Ints:
    return HeaderWalk(source, offsets, lengths, most_entries).finish()


def walker() -> CFunction:
    return c_function(_walk)


@shared_subroutine
def _byte(data: Bytes, at: int) -> int:
    """Loads a byte as int64, since Numba makes a float of mixed signed and unsigned words."""
    return int(np.int64(data[at]))


@shared_subroutine
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Returns a varint's value and its end, which is past `end` if it is cut short or too long."""
    value = shift = 0
    while at < end and shift < 64:
        value, at = value | (_byte(data, at) & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
        shift += 7
    return 0, end + 1


@shared_subroutine
def _parse(data: Bytes, end: int, stack: Ints, row: Ints) -> int:
    """Fills the row, and returns the header's length, or else -_CUT_SHORT or -_MALFORMED.

    For the open struct or list, `progress` is the last field's id or the number of items left, and
    `kinds` has the types of its even and odd items, or 0 for a struct. The states of those around
    it wait on `stack`.
    """
    at = depth = progress = kinds = 0
    while at < end:
        if kinds and progress:
            kind, progress = kinds >> 4 * (~progress & 1) & 15, progress - 1
        elif kinds:
            kind = 0
        else:
            kind, step, at = _byte(data, at) & 15, _byte(data, at) >> 4, at + 1
            progress += step
            if kind and not step:
                progress, at = _varint(data, at, end)
                progress = progress >> 1 ^ -(progress & 1)
        value = int(kind == _TRUE)
        if kind == 0 and depth == 0:
            return at
        if kind == 0:
            depth -= 1
            progress, kinds = stack[2 * depth], stack[2 * depth + 1]
            continue
        if kind <= _FALSE:
            at += kinds != 0
        elif _I16 <= kind <= _I64:
            value, at = _varint(data, at, end)
            value = value >> 1 ^ -(value & 1)
        elif kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif kind == _BINARY:
            length, at = _varint(data, at, end)
            at = at + length if 0 <= length <= end else end + 1
        elif kind > _STRUCT or depth == _MAX_DEPTH:
            return -_MALFORMED
        else:
            stack[2 * depth], stack[2 * depth + 1] = progress, kinds
            depth, progress, kinds = depth + 1, 0, 0
            if kind == _MAP:
                progress, at = _varint(data, at, end)
                kinds = _byte(data, at) if progress and at < end else _BYTE
                progress, at = 2 * progress, at + (progress != 0)
            elif kind != _STRUCT and at < end:
                progress, kinds, at = (
                    _byte(data, at) >> 4,
                    17 * (_byte(data, at) & 15 or _BYTE),
                    at + 1,
                )
                if progress == 15:
                    progress, at = _varint(data, at, end)
            continue
        # The struct for a type of page is field 5, 7 or 8, and counts only in that type.
        is_own = depth == 1 and 0 <= row[TYPE] <= _DATA_V2 and stack[0] == 5 + row[TYPE]
        if (depth == 0 or is_own) and not kinds and 0 < progress < 9:
            word = _WORD_OF[depth * (1 + row[TYPE]), progress]
            if word and (kind <= _FALSE if word == IS_COMPRESSED else kind == _I32):
                if not -(2**31) <= value < 2**31:
                    return -_MALFORMED
                row[word] = value
    return -_CUT_SHORT


def _walk(address: int) -> int:
    """Runs the walk whose state is at `address`. Its "arrays" are plain pointers into that."""
    state, stack = words_at(address), words_at(address + 8 * _STACK)
    buffer, count = bytes_at(state[_BUFFER]), state[_SPAN_COUNT]
    while state[_SPAN] < count:
        span = state[_SPAN]
        start, end = state[_SPANS + span], state[_SPANS + count + span]
        at, most = state[_AT] if state[_AT] >= 0 else start, state[_SPANS + 2 * count + span]
        if at >= end or 0 < most <= state[_SEEN]:
            state[_SPAN], state[_AT], state[_SEEN] = span + 1, -1, 0
            continue
        if state[_COUNT] == state[_ROW_ROOM]:
            return _NO_ROW
        row = words_at(state[_ROWS] + 8 * WORDS * state[_COUNT])
        size, length = _GUESSED_BYTES // 4, -_CUT_SHORT
        while length == -_CUT_SHORT:  # statistics make headers of any length
            if size == state[_BUFFER_ROOM]:
                return _CUT_SHORT
            size *= 4
            got = size if size < end - at else end - at
            outcome = native_io.fetch(state[_DESCRIPTOR], at, got, state[_BUFFER])
            if outcome != native_io.WHOLE:
                return outcome
            for word in range(WORDS):
                row[word] = MISSING
            length = _parse(buffer, got, stack, row)
            if length == -_CUT_SHORT and got == end - at:
                return _PAST_END
        is_data = row[TYPE] == _DATA or row[TYPE] == _DATA_V2
        is_known = is_data or row[TYPE] == _DICTIONARY
        is_sized = row[STORED_BYTES] >= 0 and row[DECODED_BYTES] >= 0 and row[TYPE] != MISSING
        if length < 0 or not is_sized or (is_known and (row[ENTRIES] < 0 or row[ENCODING] < 0)):
            return _MALFORMED
        if row[STORED_BYTES] > end - at - length:
            return _PAST_END
        row[SPAN], row[HEADER_AT], row[BODY_AT] = span, at, at + length
        state[_AT] = at + length + row[STORED_BYTES]
        state[_SEEN] += row[ENTRIES] if is_data else 0
        state[_COUNT] += row[ENTRIES] > 0 if is_data else is_known
    return _DONE
