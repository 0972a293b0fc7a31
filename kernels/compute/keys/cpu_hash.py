"""Numbering many 64-bit keys in Numba. PyArrow's table is several times slower, as it regrows."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.device import Ints

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def numbered(keys: Ints) -> tuple[Ints, int]:
    """The same number for equal keys, counted from 0; and how many differ."""
    rows = len(keys)
    bits = (rows + rows // 2).bit_length()
    slots: NDArray[np.integer] = np.zeros(1 << bits, np.uint32 if rows < 2**32 else np.int64)
    codes = np.empty(rows, np.int64)
    return codes, _number(keys.view(np.uint64), slots, 64 - bits, np.empty(rows, np.uint64), codes)


@jit.compiled(nogil=True)
def _number(
    keys: NDArray[np.uint64],
    slots: NDArray[np.integer],
    shift: int,
    seen: NDArray[np.uint64],
    codes: Ints,
) -> int:
    """A slot holds a key's number plus 1, and `seen` the keys by their numbers."""
    count = 0
    for i in range(len(keys)):
        mixed = keys[i] * _MIXER
        slot = np.int64((mixed ^ mixed >> np.uint64(32)) * _MIXER >> np.uint64(shift))
        while slots[slot] and seen[slots[slot] - 1] != keys[i]:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            seen[count] = keys[i]
            count += 1
            slots[slot] = count
        codes[i] = slots[slot] - 1
    return count
