"""CUDA IPC: reading another process's device memory in place. Both must be on one host."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cupy
from cuda.bindings import driver

from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime.device import Device, DeviceArray


class Shared(NamedTuple):
    """An exported array: the handle of a pool's whole allocation, and an offset."""

    handle: bytes
    offset: int
    nbytes: int


def share(device: Device, array: DeviceArray) -> Shared:
    """Exports an array, which must stay alive and unchanged until every reader is done."""
    if not array.nbytes:
        return Shared(b"", 0, 0)
    with _errors("shared"), cupy.cuda.Device(device.ordinal):
        cupy.cuda.runtime.free(0)  # makes the context current, which the driver's call needs
        status, base, _ = driver.cuMemGetAddressRange(device.address(array))
        if status:
            raise DeviceError(f"device memory cannot be shared: {status.name}")
        handle = cupy.cuda.runtime.ipcGetMemHandle(int(base))
    return Shared(handle, device.address(array) - int(base), array.nbytes)


@contextlib.contextmanager
def borrowing(device: Device) -> Iterator[Callable[[Shared], DeviceArray]]:
    """Gives a function that opens shared bytes. They may be read until the block ends."""
    bases: dict[bytes, int] = {}

    def borrow(shared: Shared) -> DeviceArray:
        if not shared.nbytes:
            return device.empty(0)
        if shared.handle not in bases:
            with _errors("opened"):
                bases[shared.handle] = cupy.cuda.runtime.ipcOpenMemHandle(shared.handle)
        address = bases[shared.handle] + shared.offset
        memory = cupy.cuda.UnownedMemory(address, shared.nbytes, None, device.ordinal)
        return cupy.ndarray(shared.nbytes, "u1", cupy.cuda.MemoryPointer(memory, 0))

    with cupy.cuda.Device(device.ordinal):
        try:
            yield borrow
        finally:
            device.synchronize()
            for base in bases.values():
                cupy.cuda.runtime.ipcCloseMemHandle(base)


@contextlib.contextmanager
def _errors(verb: str) -> Iterator[None]:
    try:
        yield
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"device memory cannot be {verb} through CUDA IPC: {error}") from None
