"""Dask preloads this in each worker of a cluster that we start."""

from __future__ import annotations

import ctypes
import signal

_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Dask's own watch on the driver is a Python thread, which a task can starve."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def dask_setup(worker: object) -> None:
    end_with_parent()
    # Ctrl-C is the driver's to handle. Unlike a mask, a handler does not pass to a task's children.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
