"""SQL's `hash`. Users store its values, so nothing here may change. docs/sql.md defines it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions.operations.operation import Operation, always
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector

_MULTIPLIER, _OF_NULL = np.uint64(0xD6E8FEB86659FD93), np.uint64(0xBF58476D1CE4E5B9)
_NAN_BITS, _WORD = np.uint64(0x7FF8000000000000), 2**64 - 1


def _step(x: Any) -> Any:
    return (x ^ x >> 32) * _MULTIPLIER


def _of_words(x: Any) -> Any:
    x = _step(_step(x))
    return x ^ x >> 32


def _of_values(x: Any) -> Any:
    if isinstance(x, pa.Array):
        from tailrace.kernels.compute.expressions.operations.text_digest import digests  # Numba

        offsets = np.frombuffer(x.buffers()[1], np.int64)[x.offset :][: len(x) + 1]
        data = np.frombuffer(x.buffers()[2] or b"", np.uint8)
        return _of_words(digests(offsets, data, _MULTIPLIER))
    if x.dtype.kind == "f":
        return _of_words(np.where(x != x, _NAN_BITS, np.where(x == 0, 0, x).view(np.uint64)))
    if x.dtype != object:
        return _of_words(x.astype(np.uint64))
    high = np.where((x < -(2**63)) | (x >= 0), x >> 64 & _WORD, 0)
    return _of_words((x & _WORD).astype(np.uint64)) ^ _of_words(high.astype(np.uint64))


def _hash(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
    hashes = (np.where(each.valid, _of_values(each.x), _OF_NULL) for each in arguments)
    state = functools.reduce(lambda state, value: _step(state) ^ value, hashes)
    fault = functools.reduce(np.maximum, (argument.fault for argument in arguments))
    return Vector(state.astype(object), fault == 0, fault)


OPERATIONS = {
    # It takes counts, doubles and text, and gives a value for a null too.
    "hash": Operation(
        always(pa.uint64()),
        lambda call: f"hash_of({', '.join(call.arguments)})",
        _hash,
        header="hashing.cuh",
    ),
}
