"""A device with no memory that runs nothing, for counting what a real one would be asked to do."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tailrace.kernels.runtime.compile.cache import Compiler
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.emulator.device import EmulatedDevice
from tailrace.kernels.runtime.emulator.streams import ImmediateStream
from tailrace.kernels.runtime.limits import Limits
from tailrace.kernels.runtime.modules import Module


class _Nothing:
    """The module that all source compiles to, and each of its kernels."""

    def kernel(self, name: str) -> _Nothing:
        return self

    def launch(self, *_: object, **__: object) -> None:
        pass

    launch_packed = launch


class IdleDevice(EmulatedDevice):
    """A device for dry runs. It needs no compiler, and every array of it reads as zeros."""

    backend = name = "idle"

    def __init__(self, like: Device | None = None) -> None:
        """Takes the limits of `like`. The sources that it is asked for collect in `programs`."""
        self.programs: dict[tuple[str, tuple[str, ...]], None] = {}
        self._like = like
        Device.__init__(self, 0, cast(Compiler, None))
        self.total_memory = sys.maxsize
        self.thread_streams, self._default_stream = threading.local(), ImmediateStream(self)

    @property
    def limits(self) -> Limits:
        return self._like.limits if self._like else super().limits

    def zstd_problem(self) -> str:
        return self._like.zstd_problem() if self._like else ""

    def resident(self, source: str, options: Sequence[str] = ()) -> Module:
        self.programs[source, tuple(options)] = None
        return cast(Module, _Nothing())

    def has_compiled(self, source: str, options: Sequence[str] = ()) -> bool:
        return True

    def upload(self, array: Any) -> DeviceArray:
        return self.empty(array.shape, array.dtype)

    def address(self, array: DeviceArray) -> int:
        return 0

    def copy_bytes(self, target: int, source: int, nbytes: int, stream: Any = None) -> None:
        pass

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=(0,) * len(shape))

    def _fill(self, array: DeviceArray, byte: int, stream: Any) -> None:
        pass
