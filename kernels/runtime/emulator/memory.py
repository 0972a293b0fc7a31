"""Host memory that stands for a device's, or for page-locked memory."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.memory import Allocation, HostBytes

_ALIGNMENT = 256  # as cudaMalloc gives
_POISON = 0xA5  # so that a value which no kernel wrote does not pass for a zero
_libc = ctypes.CDLL(None)


class Tracked(HostBytes):
    """Bytes that `locate` knows for as long as they live."""

    known: dict[int, Allocation] = {}  # noqa: RUF012 - one for the process, as its addresses are

    def __init__(self, space: str, address: int, nbytes: int, owner: object) -> None:
        super().__init__(address, nbytes, owner)
        self.space, self.known[id(self)] = space, Allocation(space, address, nbytes)

    def __del__(self) -> None:
        self.known.pop(id(self), None)


class _Block:
    """Of the exact size, which lets AddressSanitizer see the first byte past its end."""

    _free = _libc.free

    def __init__(self, nbytes: int) -> None:
        self.pointer = ctypes.c_void_p()
        sizes = ctypes.c_size_t(_ALIGNMENT), ctypes.c_size_t(max(nbytes, 1))
        if _libc.posix_memalign(ctypes.byref(self.pointer), *sizes):
            raise MemoryError
        ctypes.memset(self.pointer, _POISON, nbytes)

    def __del__(self) -> None:
        self._free(self.pointer)


def allocate(space: str, nbytes: int) -> NDArray[np.uint8]:
    block = _Block(nbytes)
    return np.asarray(Tracked(space, block.pointer.value or 0, nbytes, block))


def locate(address: int) -> Allocation:
    for found in list(Tracked.known.values()):
        if 0 <= address - (found.start or 0) < (found.nbytes or 1):
            return found
    return Allocation("host")


def is_on_device(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, Tracked) and array.space == "device"
