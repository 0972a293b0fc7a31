"""The loop over text that `hashing.py` needs. It is apart because Numba is slow to import."""

from __future__ import annotations

from typing import Any

import numpy as np

from tailrace.kernels.runtime.jit import compiled


@compiled(nogil=True, allocates=True)
def digests(offsets: Any, data: Any, multiplier: np.uint64) -> Any:
    """Folds each text's length and its little-endian words of 8 bytes into one word."""
    states = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(states)):
        first, end = offsets[row], offsets[row + 1]
        state = np.uint64(0xE17A1465) ^ np.uint64(end - first) * np.uint64(0xC6A4A7935BD1E995)
        for start in range(first, end, 8):
            for k in range(min(8, end - start)):
                state ^= np.uint64(data[start + k]) << np.uint64(8 * k)
            state *= multiplier
        states[row] = state
    return states
