"""Starting CUDA takes seconds, which a new process can spend on its imports. So this has few."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import sys
import threading


@functools.cache
def wake_first_gpu() -> None:
    """Make its context in the background. Whoever then needs it waits, and meets any error."""
    if "tailrace.kernels.runtime.cuda.device" not in sys.modules and importlib.util.find_spec(
        "cupy"
    ):
        threading.Thread(target=_make_context, name="tailrace-waking").start()


def _make_context() -> None:
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        first, context = ctypes.c_int(), ctypes.c_void_p()
        if not (driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(first), 0)):
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), first)
