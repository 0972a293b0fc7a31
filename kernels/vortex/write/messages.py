"""Protobuf messages, made for many chunks at once.

`Messages` has a row of bytes for each chunk. Rows differ in length, so ABSENT may stand anywhere.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.encodings import scalars
from tailrace.kernels.vortex.write.arrays import Flags, Holds

Messages: TypeAlias = NDArray[np.int16]
ABSENT = -1
_SHIFTS = np.arange(0, 64, 7, dtype=np.uint64)
_PLACES = np.arange(8)


def varints(*columns: ArrayLike) -> Messages:
    """At least one of the columns must have a number for each chunk."""
    numbers = np.empty((max(map(np.size, columns)), len(columns), 1), np.int64)
    for index, column in enumerate(columns):
        numbers[:, index, 0] = column
    unsigned = numbers.view(np.uint64)
    rest = unsigned >> _SHIFTS[: int(unsigned.max()).bit_length() // 7 + 1]
    encoded = np.where(rest > 127, rest & 127 | 128, rest).astype(np.int16)
    encoded[:, :, 1:][rest[:, :, 1:] == 0] = ABSENT
    return encoded.reshape(len(numbers), -1)


def fields(numbers: Mapping[int, ArrayLike]) -> Messages:
    """Numbers by their tags."""
    return varints(*(part for tag, number in numbers.items() for part in (8 * tag, number)))


def nested(tag: int, messages: Messages) -> Messages:
    return joined(varints(8 * tag + 2, (messages != ABSENT).sum(axis=1)), messages)


def joined(*parts: Messages) -> Messages:
    return np.concatenate(parts, axis=1)


def only(is_present: Flags, messages: Messages) -> Messages:
    return np.where(is_present[:, None], messages, np.int16(ABSENT))


def as_bytes(messages: Messages) -> list[bytes]:
    return [bytes(byte for byte in row if byte != ABSENT) for row in messages.tolist()]


def scalar(holds: Ints, width: Ints, bits: Ints, is_valid: Flags | bool = True) -> Messages:
    """Vortex's scalars, for values of up to 64 bits other than decimals."""
    tags: Ints = _TAGS[holds, width] * is_valid
    is_fixed = (tags == scalars.FLOAT32) | (tags == scalars.FLOAT64)
    number = np.where(tags == scalars.SIGNED, bits << 1 ^ bits >> 63, bits) * is_valid
    message = varints(_KEYS[tags], number)
    if is_fixed.any():
        message[is_fixed, 1:] = ABSENT
        fixed = np.ascontiguousarray(bits).view(np.uint8).reshape(-1, 8).astype(np.int16)
        fixed[(width * is_fixed)[:, None] <= _PLACES] = ABSENT
        return joined(message, fixed)
    return message


def _tags() -> Ints:
    tags = np.zeros((len(Holds), 9), np.int64)
    tags[[Holds.BOOL, Holds.MASK]] = scalars.BOOL
    tags[Holds.UNSIGNED], tags[Holds.SIGNED] = scalars.UNSIGNED, scalars.SIGNED
    tags[Holds.FLOAT, [2, 4, 8]] = scalars.FLOAT16, scalars.FLOAT32, scalars.FLOAT64
    return tags


_TAGS = _tags()  # by what an array holds, and its width
# By tag, with 0 standing for null. The low bits are the wire type.
_KEYS = 8 * np.array([scalars.NULL, *range(1, scalars.FLOAT16 + 1)])
_KEYS[[scalars.FLOAT32, scalars.FLOAT64]] += 5, 1
