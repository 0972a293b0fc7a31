"""Sending kernels' argument tables to the device while a file is being uploaded.

An ordinary copy would queue behind the file's for milliseconds, and hold up the host meanwhile. So
a table goes into a ring of pinned memory, and a kernel fetches it from there.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime import tracing
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.forks import freed_by_fork

if TYPE_CHECKING:
    from tailrace.kernels.runtime.device import Device, DeviceArray
    from tailrace.kernels.runtime.streams import Event

SOURCE = "runtime/table_ring.cu"
HALF_BYTES = 2 << 20
_UNIT = 16


class TableRing:
    """One stream's ring, in two halves. A half is refilled once its readers have run."""

    def __init__(self, device: Device) -> None:
        self._device, self.stream = device, device.current_stream()
        self._halves = device.pinned((2, HALF_BYTES))
        self._kernel = device.resident(*self.program()).kernel("fetch_table")
        self._half = self._filled = 0
        self._other_is_read: Event | None = None
        self._lock = freed_by_fork(threading.Lock())

    @staticmethod
    def program() -> tuple[str, tuple[str, ...]]:
        return sources.load(SOURCE), ()

    def upload(self, table: NDArray[Any]) -> DeviceArray:
        data = np.ascontiguousarray(table).reshape(-1).view(np.uint8)
        target = self._device.empty(len(data) + -len(data) % _UNIT)
        untraced = tracing.current.set(None)  # a copy should not appear in the trace
        try:
            with self._lock:
                for start in range(0, len(data), HALF_BYTES):
                    self._send(data[start:][:HALF_BYTES], self._device.address(target) + start)
        finally:
            tracing.current.reset(untraced)
        return target[: len(data)].view(table.dtype).reshape(table.shape)

    def _send(self, data: NDArray[np.uint8], target: int) -> None:
        if self._filled + len(data) > HALF_BYTES:
            if self._other_is_read:
                self._other_is_read.synchronize()
            self._half, self._filled, self._other_is_read = 1 - self._half, 0, self.stream.record()
        room, units = self._halves[self._half, self._filled :], -(-len(data) // _UNIT)
        room[: len(data)] = data
        self._filled += units * _UNIT
        self._kernel.launch(*map(np.uint64, (target, room.ctypes.data, units)), elements=units)
