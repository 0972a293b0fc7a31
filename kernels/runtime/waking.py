"""Starting CUDA in the background, while a new process does its imports.

This module imports almost nothing, so that it can run first. Whoever then needs CUDA waits for it,
and meets any error itself.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import sys
import threading


@functools.cache
def wake_first_gpu() -> None:
    """Starts the driver and makes the first GPU's context."""
    _start(makes_context=True)


def wake_driver() -> None:
    """Starts the driver alone, for a process that only counts the GPUs."""
    _start(makes_context=False)


def _start(makes_context: bool) -> None:
    is_awake = "tailrace.kernels.runtime.cuda.device" in sys.modules
    if not is_awake and importlib.util.find_spec("cupy"):
        threading.Thread(target=_wake, args=(makes_context,), name="tailrace-waking").start()


def _wake(makes_context: bool) -> None:
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        first, context = ctypes.c_int(), ctypes.c_void_p()
        if not (driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(first), 0)) and makes_context:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), first)
