"""Host memory that a thread reuses for short-lived tables.

The system gives a large array new pages, and touching those takes longer than filling them.
"""

from __future__ import annotations

import mmap
import threading

import numpy as np
from numpy.typing import NDArray

_WORDS = 4 << 20  # only the pages that are used take memory


class ScratchTable(threading.local):
    """A reusable buffer for one table of integers. Each thread has its own."""

    def __init__(self) -> None:
        self._words = np.empty(0, np.int64)

    def take(self, rows: int, columns: int) -> NDArray[np.int64]:
        """Returns an uninitialised table, which this thread's next call may overwrite."""
        if rows * columns > _WORDS:
            return np.empty((rows, columns), np.int64)
        if not len(self._words):
            self._words = np.frombuffer(mmap.mmap(-1, 8 * _WORDS, mmap.MAP_PRIVATE), np.int64)
        return np.ndarray((rows, columns), np.int64, self._words)
