"""A device made of host memory that runs the same CUDA source, with threads as fibers.

Everything happens at the call, so streams and events have nothing to wait for.
"""

from __future__ import annotations

import ctypes
import os
import tempfile
import threading
import time
import uuid
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import DeviceError, UsageError, ZstdError
from tailrace.kernels.runtime import sources
from tailrace.kernels.runtime.cache import cached_binary
from tailrace.kernels.runtime.device import (
    Device,
    DeviceArray,
    Extent,
    Ints,
    Kernel,
    Module,
    Stream,
)
from tailrace.kernels.runtime.host_compiler import EmulatingCompiler, HostCompiler

_ALIGNMENT = 256  # as cudaMalloc gives
_POISON = 0xA5  # so that a value which no kernel wrote does not pass for a zero
_FAILURES = {
    1: "its threads wait at barriers or warp operations that can never complete",
    2: "there was no memory for its threads' stacks",
    3: "it called __trap",
}
_TRAPPED = 3


class ImmediateStream:
    """Both a stream and its events."""

    def __init__(self) -> None:
        self._made_at = time.perf_counter()

    def record(self, timing: bool = False) -> ImmediateStream:
        return ImmediateStream()

    def seconds_since(self, start: ImmediateStream) -> float:
        return self._made_at - start._made_at

    def wait_event(self, event: Any) -> None:
        pass

    def synchronize(self) -> None:
        pass


class EmulatedKernel(Kernel):
    device: EmulatedDevice

    def __init__(self, device: EmulatedDevice, name: str, library: ctypes.CDLL) -> None:
        super().__init__(device, name)
        self._entry = library[f"emulator_entry_{name}"]
        get_sizes = library[f"emulator_sizes_{name}"]
        get_sizes.restype = ctypes.POINTER(ctypes.c_uint)
        sizes = get_sizes()
        self._sizes = [sizes[1 + position] for position in range(sizes[0])]

    def _launch(
        self,
        arguments: tuple[Any, ...],
        grid: Extent,
        block: Extent,
        shared: int,
        stream: Stream | None,
    ) -> None:
        values = [
            np.array(np.uint64(item.ctypes.data) if isinstance(item, np.ndarray) else item)
            for item in arguments
        ]
        sizes = [value.nbytes for value in values]
        if sizes != self._sizes:
            raise UsageError(
                f"kernel {self.name} takes arguments of {self._sizes} bytes; got {sizes}"
            )
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        shared_memory = self.device.empty(shared)
        with self.device.launch_lock:
            failure = self.device.scheduler.emulator_launch(
                self._entry,
                pointers,
                (ctypes.c_uint * 6)(*grid, *block),
                ctypes.c_void_p(shared_memory.ctypes.data),
            )
        if failure == _TRAPPED:
            self.device.trapped = self.name
        if failure:
            raise DeviceError(f"kernel {self.name} failed: {_FAILURES[failure]}")


class EmulatedModule(Module):
    def __init__(self, device: EmulatedDevice, binary: bytes) -> None:
        super().__init__()
        self._device = device
        self._library = _open_library(binary)

    def _find(self, name: str) -> Kernel | None:
        if not hasattr(self._library, f"emulator_entry_{name}"):
            return None
        return EmulatedKernel(self._device, name, self._library)


class EmulatedDevice(Device):
    backend = "emulate"
    name = "the emulated device"

    def __init__(self) -> None:
        host = HostCompiler()
        super().__init__(0, EmulatingCompiler(host))
        self.total_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        source = sources.load("runtime/emulator/scheduler.cpp")
        self.scheduler = _open_library(cached_binary(host, source))
        # Shared memory is static storage, so only one block can run at a time.
        self.launch_lock = threading.Lock()
        self.trapped = ""

    def fault(self) -> str:
        return self.trapped and f"kernel {self.trapped} trapped"

    def download(self, array: DeviceArray) -> NDArray[Any]:
        return np.array(array)

    def owns(self, array: object) -> bool:
        return isinstance(array, np.ndarray)

    def address(self, array: DeviceArray) -> int:
        return int(array.ctypes.data)

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        return np.empty(nbytes, np.uint8)

    def copy_in(self, address: int, data: NDArray[np.uint8], stream: Stream) -> None:
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def current_stream(self) -> Stream:
        return ImmediateStream()

    def stream(self) -> Stream:
        return ImmediateStream()

    def decompress_zstd(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        import pyarrow as pa

        frames = np.array([sources, sizes, targets, decoded]).T.tolist()
        for source, size, target, decoded_size in frames:
            try:
                data = pa.decompress(ctypes.string_at(source, size), decoded_size, "zstd")
            except OSError as error:
                raise ZstdError(str(error)) from None
            ctypes.memmove(target, data.address, decoded_size)
        return 1

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        # An allocation of the exact size lets AddressSanitizer see the first byte past its end.
        nbytes = int(np.prod(shape)) * dtype.itemsize
        return np.asarray(_Allocation(nbytes)).view(dtype).reshape(shape)

    def _clear(self, array: DeviceArray) -> None:
        ctypes.memset(array.ctypes.data, 0, array.nbytes)

    def _load(self, binary: bytes) -> Module:
        return EmulatedModule(self, binary)


class _Allocation:
    _libc = ctypes.CDLL(None)

    def __init__(self, nbytes: int) -> None:
        self._pointer = ctypes.c_void_p()
        sizes = ctypes.c_size_t(_ALIGNMENT), ctypes.c_size_t(max(nbytes, 1))
        if self._libc.posix_memalign(ctypes.byref(self._pointer), *sizes):
            raise MemoryError
        ctypes.memset(self._pointer, _POISON, nbytes)
        data = (self._pointer.value, False)
        self.__array_interface__ = {"shape": (nbytes,), "typestr": "|u1", "data": data}

    def __del__(self) -> None:
        self._libc.free(self._pointer)


def _open_library(binary: bytes) -> ctypes.CDLL:
    # The loader knows libraries by path, so no path may ever come back.
    with tempfile.NamedTemporaryFile(prefix=f"tailrace-{uuid.uuid4().hex}", suffix=".so") as file:
        file.write(binary)
        file.flush()
        return ctypes.CDLL(file.name)
