"""Numbering the keys of many rows in Numba. PyArrow's hash table is several times slower."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.compute.intrinsics import count_ones, prefetch
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.device import Ints

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_ROWS_AHEAD = 16
_entry_point = jit.entry_point(Path(__file__).parent)


def hashed(keys: Ints) -> tuple[Ints, int]:
    """Numbers the distinct keys from 0. Returns each row's number, and how many there are."""
    rows = len(keys)
    bits = (rows + rows // 2).bit_length()
    slots: NDArray[np.integer] = np.zeros(1 << bits, np.uint32 if rows < 2**32 else np.int64)
    codes = np.empty(rows, np.int64)
    return codes, _hash(keys, slots, 64 - bits, np.empty(rows, np.int64), codes)


def rank(codes: Ints, size: int) -> Ints:
    """Replaces codes below `size` by their ranks, as `dense.cu` does. Gives a row for each rank."""
    present = np.zeros(size // 64 + 1, np.int64)
    before = np.empty_like(present)
    leaders = np.empty(_mark(codes, present, before), np.int64)
    _rank(codes, present, before, leaders)
    return leaders


@jit.subroutine
def _slot(key: int, shift: int) -> int:
    mixed = np.uint64(key) * _MIXER
    return int(np.int64((mixed ^ mixed >> np.uint64(32)) * _MIXER >> np.uint64(shift)))


@_entry_point
def _hash(keys: Ints, slots: NDArray[np.integer], shift: int, seen: Ints, codes: Ints) -> int:
    """Numbers the keys. A slot holds a key's number plus 1, and `seen` the keys by number."""
    count, last = 0, len(keys) - 1
    for i in range(len(keys)):
        prefetch(slots, _slot(keys[min(i + 2 * _ROWS_AHEAD, last)], shift))
        prefetch(seen, slots[_slot(keys[min(i + _ROWS_AHEAD, last)], shift)] - 1)
        slot = _slot(keys[i], shift)
        while slots[slot] and seen[slots[slot] - 1] != keys[i]:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            seen[count] = keys[i]
            count += 1
            slots[slot] = count
        codes[i] = slots[slot] - 1
    return count


@_entry_point
def _mark(codes: Ints, present: Ints, before: Ints) -> int:
    for i in range(len(codes)):
        present[codes[i] >> 6] |= 1 << (codes[i] & 63)
    count = 0
    for word in range(len(present)):
        before[word] = count
        count += count_ones(present[word])
    return count


@_entry_point
def _rank(codes: Ints, present: Ints, before: Ints, leaders: Ints) -> None:
    for i in range(len(codes)):
        word, lower = codes[i] >> 6, ~(-1 << (codes[i] & 63))
        codes[i] = before[word] + count_ones(present[word] & lower)
        leaders[codes[i]] = i
