"""Host memory that a thread reuses for short-lived tables.

The system gives a large array new pages, and touching those takes longer than filling them.
"""

from __future__ import annotations

import mmap
import threading

import numpy as np
from numpy.typing import NDArray

_WORDS = 4 << 20
_thread = threading.local()


def lazy_words(count: int = _WORDS) -> NDArray[np.int64]:
    """Makes an array of which only the pages that are used take memory."""
    return np.frombuffer(mmap.mmap(-1, 8 * count, mmap.MAP_PRIVATE), np.int64)


def own_scratch() -> NDArray[np.int64]:
    """Returns this thread's array, which is the same at every call."""
    if not hasattr(_thread, "words"):
        _thread.words = lazy_words()
    words: NDArray[np.int64] = _thread.words
    return words
