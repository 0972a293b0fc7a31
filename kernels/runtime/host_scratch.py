"""Host memory that a thread uses again, for tables that it soon drops.

The system gives a large array new pages, and touching those takes longer than filling them.
"""

from __future__ import annotations

import mmap
import threading

import numpy as np
from numpy.typing import NDArray

_WORDS = 4 << 20  # only the pages that are used take memory


class ScratchTable(threading.local):
    """Each thread has its own."""

    def __init__(self) -> None:
        self._words = np.empty(0, np.int64)

    def take(self, rows: int, columns: int) -> NDArray[np.int64]:
        """It holds anything, and may be overwritten by this thread's next one."""
        if rows * columns > _WORDS:
            return np.empty((rows, columns), np.int64)
        if not len(self._words):
            self._words = np.frombuffer(mmap.mmap(-1, 8 * _WORDS, mmap.MAP_PRIVATE), np.int64)
        return np.ndarray((rows, columns), np.int64, self._words)
