"""Dask preloads this in each worker of a cluster that we start."""

from __future__ import annotations

import ctypes
import os
import signal

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DASKS_TRIM_THRESHOLD = "65536"
_LARGEST_REUSED_BYTES = 16 << 20


def end_with_parent() -> None:
    """Has the kernel kill this process with its parent.

    Dask's own watch on the driver is a Python thread, which a task can starve.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _reuse_freed_memory() -> None:
    """Keeps freed memory. With Dask's setting glibc returns it, and each task faults it in anew."""
    library = ctypes.CDLL(None)
    is_dasks = os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASKS_TRIM_THRESHOLD
    if is_dasks and hasattr(library, "mallopt"):
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        library.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED_BYTES)


def dask_setup(worker: object) -> None:
    end_with_parent()
    _reuse_freed_memory()
    # Ctrl-C is the driver's to handle. Unlike a mask, a handler does not pass to a task's children.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
