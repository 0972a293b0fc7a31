"""Protobuf messages, made for many chunks at once.

`Messages` has a row of bytes for each chunk. Rows differ in length, so ABSENT may stand anywhere.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.vortex.encodings import scalars
from tailrace.kernels.vortex.write.arrays import Flags, Holds

Messages: TypeAlias = NDArray[np.int16]
ABSENT = -1
_LONGEST_FIELD = 11
# A key is eight times a tag, plus one of these. NO_KEY is for a number in a packed list.
_VARINT, _FIXED64, _SIZED, _FIXED32, _NO_KEY = 0, 1, 2, 5, 0
_SIGNED_KEY = 8 * scalars.SIGNED


def fields(numbers: Mapping[int, Ints | int]) -> Messages:
    """Messages with those numbers, by tag. A plain integer is the same for all chunks."""
    count = max(1 if isinstance(column, int) else len(column) for column in numbers.values())
    table = np.empty((2, len(numbers), count), np.int64)
    for index, (tag, column) in enumerate(numbers.items()):
        table[0, index], table[1, index] = 8 * tag + _VARINT, column
    return _encoded(table, False)


def packed(tag: int, numbers: Ints, counts: Ints) -> Messages:
    """A packed repeated field. Each chunk has the first `counts` of its row of `numbers`."""
    table = np.empty((2, *numbers.T.shape), np.int64)
    table[0] = np.where(np.arange(numbers.shape[1])[:, None] < counts, _NO_KEY, ABSENT)
    table[1] = numbers.T
    return nested(tag, _encoded(table, False))


def nested(tag: int, messages: Messages) -> Messages:
    table = np.empty((2, 1, len(messages)), np.int64)
    table[0], table[1] = 8 * tag + _SIZED, (messages != ABSENT).sum(axis=1)
    return joined(_encoded(table, False), messages)


def scalar(
    holds: Ints | int, width: Ints | int, bits: Ints, is_valid: Flags | None = None
) -> Messages:
    """Vortex's scalars, for values of up to 64 bits other than decimals."""
    table = np.empty((2, 1, len(bits)), np.int64)
    table[0], table[1] = _SCALAR_KEYS[holds, width], bits
    if is_valid is not None:
        table[:, 0, ~is_valid] = [[8 * scalars.NULL], [0]]
    return _encoded(table, True)


def joined(*parts: Messages) -> Messages:
    return np.concatenate(parts, axis=1)


def only(is_present: Flags, messages: Messages) -> Messages:
    return np.where(is_present[:, None], messages, np.int16(ABSENT))


def as_bytes(messages: Messages) -> list[bytes]:
    return [bytes(byte for byte in row if byte != ABSENT) for row in messages.tolist()]


def _encoded(table: Ints, is_scalar: bool) -> Messages:
    """`table` has the keys and then the values, each by field and by chunk."""
    messages = np.empty((table.shape[2], _LONGEST_FIELD * table.shape[1]), np.int16)
    _encode(table, is_scalar, messages)
    return messages


@compiled()
def _encode(table: Ints, is_scalar: bool, messages: Messages) -> None:
    for chunk in range(len(messages)):
        at = 0
        for field in range(table.shape[1]):
            key, value = table[0, field, chunk], table[1, field, chunk]
            if key == ABSENT:
                continue
            if key != _NO_KEY:
                messages[chunk, at], at = key, at + 1
            if is_scalar and key == _SIGNED_KEY:
                value = value << 1 ^ value >> 63
            if key % 8 == _FIXED64 or key % 8 == _FIXED32:
                for k in range(8 if key % 8 == _FIXED64 else 4):
                    messages[chunk, at], at = value >> 8 * k & 255, at + 1
                continue
            while value >> 7 != 0:
                messages[chunk, at], at = value & 127 | 128, at + 1
                value = value >> 7 & (1 << 57) - 1
            messages[chunk, at], at = value, at + 1
        for k in range(at, messages.shape[1]):
            messages[chunk, k] = ABSENT


def _scalar_keys() -> Ints:
    """The protobuf key of a scalar, indexed by what an array holds and then by its width."""
    keys = np.zeros((Holds.TEXT + 1, 9), np.int64)
    keys[[Holds.BOOL, Holds.MASK]] = 8 * scalars.BOOL
    keys[Holds.UNSIGNED], keys[Holds.SIGNED] = 8 * scalars.UNSIGNED, _SIGNED_KEY
    keys[Holds.FLOAT, 2] = 8 * scalars.FLOAT16
    keys[Holds.FLOAT, [4, 8]] = 8 * scalars.FLOAT32 + _FIXED32, 8 * scalars.FLOAT64 + _FIXED64
    return keys


_SCALAR_KEYS = _scalar_keys()
