"""A device with no memory that runs nothing, for counting what a real one would be asked to do."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.device import Device, DeviceArray, Ints, Kernel, Module, Stream
from tailrace.kernels.runtime.emulate import ImmediateStream
from tailrace.kernels.runtime.staging import Staging


class _IdleKernel(Kernel):
    def _launch(self, *_: object) -> None:
        pass


class IdleDevice(Device, Module):
    """Every array reads as zeros. It is also the one module that all source compiles to."""

    backend = name = "idle"
    total_memory = sys.maxsize

    def __init__(self) -> None:
        self.ordinal = 0
        self.staging = Staging(self)
        Module.__init__(self)

    def compile(self, source: str, options: Sequence[str] = ()) -> Module:
        return self

    def has_compiled(self, source: str, options: Sequence[str] = ()) -> bool:
        return True

    def upload(self, array: Any) -> DeviceArray:
        return self.empty(array.shape, array.dtype)

    def download(self, array: DeviceArray) -> NDArray[Any]:
        return np.array(array)

    def owns(self, array: object) -> bool:
        return True

    def address(self, array: DeviceArray) -> int:
        return 0

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        return np.empty(nbytes, np.uint8)

    def copy_in(self, address: int, data: NDArray[np.uint8], stream: Stream) -> None:
        pass

    def copy(self, target: int, source: int, nbytes: int) -> None:
        pass

    def current_stream(self) -> Stream:
        return ImmediateStream()

    def stream(self) -> Stream:
        return ImmediateStream()

    def decompress_zstd(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        return 1

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return np.broadcast_to(np.zeros((), dtype), shape)

    def _clear(self, array: DeviceArray) -> None:
        pass

    def _load(self, binary: bytes) -> Module:
        return self

    def _find(self, name: str) -> Kernel:
        return _IdleKernel(self, name)
