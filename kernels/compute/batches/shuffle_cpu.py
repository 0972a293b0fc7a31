"""`shuffle.cu` for the `cpu` backend. It gives the same rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine

# Numba makes a float of a signed and an unsigned integer, so hashes are computed in `_U` alone.
_U = np.uint64


@shared_subroutine
def _mixed(key: Any, number: Any) -> Any:
    x = _U(key) + (_U(number) + _U(1)) * _U(0x9E3779B97F4A7C15)
    x = (x ^ x >> _U(30)) * _U(0xBF58476D1CE4E5B9)
    x = (x ^ x >> _U(27)) * _U(0x94D049BB133111EB)
    return np.int64(x ^ x >> _U(31))


@shared_subroutine
def _permuted(place: int, size: int, key: int) -> int:
    half = 2
    while 1 << 2 * half < size:
        half += 1
    mask = (1 << half) - 1
    while True:
        left, right = place >> half, place & mask
        for turn in range(6):
            left, right = right, left ^ (_mixed(key, turn << 32 | right) & mask)
        place = left << half | right
        if place < size:
            return place


@compiled(nogil=True)
def draw_rows(draw: Ints, blocks: NDArray[np.int64], rows: Ints) -> None:
    is_shuffled, key, window_rows, slots = draw[0], draw[1], draw[2], draw[3]
    first_slot, first_step, batch_rows, is_remainder = draw[4], draw[5], draw[6], draw[7]
    for i in range(len(rows)):
        step, place = first_step + i // batch_rows, i % batch_rows
        if not is_shuffled:
            rows[i] = step * slots + first_slot + place - blocks[0, 0]
            continue
        slot = first_slot + _permuted(place, batch_rows, _mixed(~key, step))
        if is_remainder:
            slot = ((slot + 1) * slots - 1) // (window_rows % slots)
        start, stop = slot * window_rows // slots, (slot + 1) * window_rows // slots
        position = start + _permuted(step, stop - start, _mixed(key, slot))
        low, high = 0, len(blocks)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if blocks[middle, 0] <= position else (low, middle)
        within = _permuted(position - blocks[low, 0], blocks[low, 1], blocks[low, 2])
        rows[i] = blocks[low, 3] + within
