"""LIKE on the host, for any pattern. PyArrow takes none from a column."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.compute.expressions.operations.text_arrays import Bytes, Integers
from tailrace.kernels.runtime import jit

_ANY, _ONE = ord("%"), ord("_")


@jit.subroutine
def _match(text: Bytes, pattern: Bytes, escape: int) -> int:
    """Matches one text. After a mismatch, only the latest % takes more of the text."""
    escapes = 0
    while escapes < len(pattern) and pattern[len(pattern) - 1 - escapes] == escape:
        escapes += 1
    if escapes % 2:
        return -1
    at, place, retry_at, retry_place = 0, 0, 0, -1
    while place < len(pattern) or at < len(text):
        symbol = np.int64(pattern[place] if place < len(pattern) else -2)
        escaped = 1 if symbol == escape else 0
        if symbol == _ANY and not escaped:
            place += 1
            if place == len(pattern):
                return 1
            retry_at, retry_place = at, place
        elif at == len(text):
            return 0
        elif symbol == _ONE and not escaped:
            at, place = at + 1, place + 1
            while at < len(text) and text[at] & 0xC0 == 0x80:
                at += 1
        elif symbol >= 0 and text[at] == pattern[place + escaped]:
            at, place = at + 1, place + 1 + escaped
        elif retry_place < 0:
            return 0
        else:
            retry_at += 1
            at, place = retry_at, retry_place
    return 1


@jit.compiled(nogil=True)
def match_rows(
    offsets: Integers,
    data: Bytes,
    pattern_offsets: Integers,
    patterns: Bytes,
    escape: int,
    outcomes: NDArray[np.int8],
) -> None:
    """Sets each outcome to 1 for a match, 0 for none, or -1 if the pattern ends with its escape."""
    for row in range(len(outcomes)):
        i, k = min(row, len(offsets) - 2), min(row, len(pattern_offsets) - 2)
        pattern = patterns[pattern_offsets[k] : pattern_offsets[k + 1]]
        outcomes[row] = _match(data[offsets[i] : offsets[i + 1]], pattern, escape)
