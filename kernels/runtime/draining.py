"""Writing device memory to a file.

The bytes pass through two pinned buffers, so that one is written while the other fills.
"""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime import native_io as native
from tailrace.kernels.runtime import stopwatch

if TYPE_CHECKING:
    from tailrace.kernels.runtime.device import Device, DeviceArray

PIECE_BYTES = 2 << 20


def prepare() -> None:
    """Compiles the loop ahead of time, so that the threads that write need not each do it."""
    native.drain(0, 0, 0, 0, 0, 0)


def drain(device: Device, data: DeviceArray, descriptor: int) -> None:
    """Writes `data` to an open file, while other work on the device goes on.

    The copies use a stream of their own, so the kernels that fill `data` must have finished.
    """
    driver = device.staging_driver()
    driver.enter()
    stream, buffers = device.stream(independent=True), device.pinned((2, PIECE_BYTES))
    events = [stream.record_for_sleeping() for _ in buffers]
    words = native.thread_words((driver.fetch, driver.record, driver.wait), buffers, events)
    arguments = device.address(data), len(data), PIECE_BYTES, native.handle_of(stream), descriptor
    with stopwatch.stage("download"):
        started = time.perf_counter()
        status = native.drain(words.ctypes.data, *arguments)
        stream.synchronize()  # after a failure, a buffer may still be filling
        stopwatch.charge(
            "write", min(words.item(native.WRITING) / 1e9, time.perf_counter() - started)
        )
    if status < 0:
        raise OSError(-status, os.strerror(-status))
    if status:
        raise DeviceError(f"work on the device failed: a copy ended with status {status}")
