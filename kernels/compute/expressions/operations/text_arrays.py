"""Arrays of text on the host, as bytes and as characters. text.cuh says what a character is."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]
EMPTY = pa.scalar(b"", pa.large_binary())
_REPLACEMENT = 0xFFFD
_LEADING_ONES = np.array([8 - (255 - byte).bit_length() for byte in range(256)])


def row_count(*arrays: Any) -> int:
    """Returns the number of rows, given that an array of one value stands for every row."""
    return next((len(array) for array in arrays if len(array) != 1), 1)


def spread(text: pa.Array, *others: Any) -> pa.Array:
    """Repeats a single text, if need be, to have a value for each row of the others."""
    rows = row_count(text, *others)
    return text if len(text) == rows else pa.repeat(text[0], rows)


def buffers(text: pa.Array) -> tuple[Integers, Bytes]:
    """Returns offsets that start at 0, and just the bytes that they cover."""
    if not len(text):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, 8 * text.offset)
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return offsets - offsets[0], data[offsets[0] : offsets[-1]]


def from_buffers(offsets: Integers, data: Bytes | bytes) -> pa.Array:
    parts = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, parts)


def offsets_of(sizes: Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(sizes)])


def sizes_of(text: pa.Array) -> Integers:
    return np.asarray(pc.binary_length(text))


def spans(data: Bytes, starts: Integers, stops: Integers) -> pa.Array:
    """Copies spans of bytes into an array. They must be in order, and must not overlap."""
    ends = np.concatenate([[0], np.column_stack([starts, np.maximum(starts, stops)]).ravel()])
    return from_buffers(ends, data).take(np.arange(1, len(ends) - 1, 2))


def blanked(text: pa.Array, is_blank: NDArray[np.bool_]) -> pa.Array:
    if not is_blank.any():
        return text
    text = spread(text, is_blank)
    return pc.if_else(np.broadcast_to(is_blank, len(text)), EMPTY, text)


def per_row(function: Callable[..., Any], *arrays: Any) -> NDArray[np.object_]:
    """Calls a Python function for each row, where PyArrow takes only a constant argument."""
    values = (a.to_numpy(zero_copy_only=False) if isinstance(a, pa.Array) else a for a in arrays)
    found: NDArray[np.object_] = np.frompyfunc(function, len(arrays), 1)(*values)
    return found


def encoded_sizes(codes: Integers) -> Integers:
    return np.searchsorted([0x80, 0x800, 0x10000], codes, "right") + 1


def encoded(codes: Integers) -> Bytes:
    return np.frombuffer(codes.astype("<u4").tobytes().decode("utf-32-le").encode(), np.uint8)


def is_code_point(codes: Integers) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = (codes >= 0) & (codes <= 0x10FFFF) & (codes >> 11 != 0xD800 >> 11)
    return found


class Characters:
    """The characters of all of an array's values, numbered from its first."""

    def __init__(self, text: pa.Array) -> None:
        self.offsets, self.data = buffers(text)
        self.is_ascii = self.data.max(initial=0) < 0x80
        # The number of each value's first character, and then the number of them all.
        self.firsts = self.offsets if self.is_ascii else np.searchsorted(self.starts, self.offsets)
        self.lengths = np.diff(self.firsts)

    @functools.cached_property
    def starts(self) -> Integers:
        """Where each character starts in `data`, and where the last one ends."""
        is_start = np.append(self.data & 0xC0 != 0x80, True)
        is_start[self.offsets] = True
        return np.flatnonzero(is_start)

    def rows(self) -> Integers:
        """Returns the row that each character belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def codes(self) -> Integers:
        if self.is_ascii:
            return self.data.astype(np.int64)
        codes, sizes = self.data[self.starts[:-1]].astype(np.int64), np.diff(self.starts)
        (others,) = np.nonzero((codes >= 0x80) | (sizes > 1))
        starts, sizes, leads = self.starts[others], sizes[others], codes[others]
        found = leads & 0x7F >> np.minimum(sizes, 4)
        for k in (1, 2, 3):
            following = self.data.take(starts + k, mode="clip") & 0x3F
            found = np.where(k < sizes, found << 6 | following, found)
        is_sound = (sizes > 1) & (_LEADING_ONES[leads] == sizes) & (encoded_sizes(found) == sizes)
        codes[others] = np.where(is_sound & is_code_point(found), found, _REPLACEMENT)
        return codes

    def changed(self, changes: NDArray[np.bool_], codes: Integers) -> pa.Array:
        """Returns the text with `codes` for the characters that change.

        A code of -1 removes one.
        """
        old_sizes = np.diff(self.starts)
        sizes = old_sizes.copy()
        sizes[changes] = np.where(codes < 0, 0, encoded_sizes(codes))
        is_new = np.repeat(changes, sizes)
        data = np.empty(len(is_new), np.uint8)
        data[is_new] = encoded(codes[codes >= 0])
        data[~is_new] = self.data[np.repeat(~changes, old_sizes)]
        return from_buffers(offsets_of(sizes)[self.firsts], data)

    def between(self, start: Any, stop: Any) -> pa.Array:
        """Returns each value's characters from `start` up to `stop`, as far as it has them."""
        ends = [self.firsts[:-1] + np.clip(end, 0, self.lengths) for end in (start, stop)]
        return spans(self.data, *(ends if self.is_ascii else [self.starts[end] for end in ends]))


@functools.cache
def runs(name: str) -> bytes:
    """Packs a table of text_tables.py as four int32 for each run."""
    from tailrace.kernels.compute.expressions.operations import text_tables

    numbers = getattr(text_tables, name).replace(",", " ").split()
    return np.array([int(number, 16) for number in numbers], "<i4").tobytes()


def shifts(codes: Integers, table: bytes) -> Integers:
    """Returns what the table adds to each code point."""
    listed, found = np.frombuffer(table, "<i4").reshape(-1, 4), np.zeros_like(codes)
    (places,) = np.nonzero(codes >= listed[0, 0])
    codes = codes[places]
    first, last, step, shift = listed[np.searchsorted(listed[:, 0], codes, "right") - 1].T
    found[places] = np.where((codes <= last) & ((codes - first) % step == 0), shift, 0)
    return found
