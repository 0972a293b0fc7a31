"""A device made of host memory."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.compile.cache import cached_binary
from tailrace.kernels.runtime.device import DEFLATE_ALIGNMENT, Device, DeviceArray, Driver, Ints
from tailrace.kernels.runtime.emulator import memory
from tailrace.kernels.runtime.emulator.compiler import EmulatingCompiler, HostCompiler
from tailrace.kernels.runtime.emulator.modules import EmulatedImage, open_library
from tailrace.kernels.runtime.emulator.streams import ImmediateStream, RecordedGraph
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.runtime.launch import TensorMap
from tailrace.kernels.runtime.limits import Limits
from tailrace.kernels.runtime.memory import Allocation, HostBytes
from tailrace.kernels.runtime.modules import Image
from tailrace.kernels.runtime.streams import Graph, Stream

# Hopper's, so that a launch that passes here passes there.
_LIMITS = Limits(
    1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 227 << 10, 1 << 16, 1 << 16, 32, (-5, 0)
)


class EmulatedDevice(Device):
    backend = "emulate"
    name = "the emulated device"
    multiprocessors = 1
    arrays = np

    def __init__(self) -> None:
        self._host = HostCompiler()
        super().__init__(0, EmulatingCompiler(self._host))
        self.total_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        source = sources.load("runtime/emulator/scheduler.cpp")
        self.scheduler = open_library(cached_binary(self._host, source))
        # Shared memory is static storage, so only one block can run at a time.
        self.launch_lock = freed_by_fork(threading.Lock())
        self.thread_streams, self._default_stream = threading.local(), ImmediateStream(self)
        self.trapped = ""

    @property
    def limits(self) -> Limits:
        return _LIMITS

    def free_memory(self) -> int:
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def versions(self) -> dict[str, str]:
        return {"compiler": self._host.version.partition("\n")[0]}

    def can_access(self, peer: Device) -> bool:
        return peer is self

    def enable_peer_access(self, peer: Device) -> None:
        if peer is not self:
            raise _cannot("peer access")

    def fault(self) -> str:
        return self.trapped and f"kernel {self.trapped} trapped"

    def tensor_map(self, array: DeviceArray, box: Sequence[int], swizzle: int = 0) -> TensorMap:
        raise _cannot("TMA tensor maps")

    def release_memory(self, beyond: int = 0) -> None:
        pass

    def owns(self, array: object) -> bool:
        return isinstance(array, np.ndarray)

    def address(self, array: DeviceArray) -> int:
        return int(array.ctypes.data)

    def pointer(self, array: Any) -> bytes | None:
        is_fit = isinstance(array, np.ndarray) and array.flags.forc and not array.dtype.hasobject
        return self.address(array).to_bytes(8, "little") if is_fit else None

    def copy_bytes(self, target: int, source: int, nbytes: int, stream: Any = None) -> None:
        copy = functools.partial(ctypes.memmove, target, source, nbytes)
        (stream or self.current_stream()).run(copy)

    def staging_driver(self) -> Driver:
        def copy(target: int, source: int, nbytes: int, _: int) -> int:
            ctypes.memmove(target, source, nbytes)
            return 0

        as_c = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)
        return Driver(as_c(copy), as_c(lambda *_: 0), as_c(lambda *_: 0), as_c(copy), lambda: None)

    def current_stream(self) -> ImmediateStream:
        return vars(self.thread_streams).get("current") or self._default_stream

    def compress_zstd(self, sources: Ints, sizes: Ints) -> tuple[DeviceArray, Ints, Ints]:
        import pyarrow as pa

        with self.library("zstd", int(sizes.sum())):
            spans = map(ctypes.string_at, sources.tolist(), sizes.tolist())
            frames = [pa.compress(span, "zstd", asbytes=True) for span in spans]
        joined = self.upload(np.frombuffer(b"".join(frames), np.uint8))
        lengths = np.array(list(map(len, frames)), np.int64)
        return joined, self.address(joined) + lengths.cumsum() - lengths, lengths

    def decompress_deflate(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        members = np.array([sources, sizes, targets, decoded]).T.tolist()
        with self.library("deflate", int(decoded.sum())):
            for source, size, target, decoded_size in members:
                try:
                    data = zlib.decompress(ctypes.string_at(source, size), -zlib.MAX_WBITS)
                except zlib.error as error:
                    raise DeviceError(f"a Deflate stream is not sound: {error}") from None
                if source % DEFLATE_ALIGNMENT or len(data) != decoded_size:
                    raise DeviceError("a Deflate stream is misaligned, or has another size")
                ctypes.memmove(target, data, decoded_size)
        return 1

    def _adopted(self, array: Any) -> DeviceArray | None:
        return array if memory.is_on_device(array) and array.flags.c_contiguous else None

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        array = memory.allocate("device", math.prod(shape) * dtype.itemsize)
        self.current_stream().hold(array)
        return array.view(dtype).reshape(shape)

    def _download(self, array: DeviceArray) -> NDArray[Any]:
        return np.array(array)

    def _fill(self, array: DeviceArray, byte: int, stream: ImmediateStream) -> None:
        if not array.flags.writeable:
            raise DeviceError("the array is read-only")
        stream.run(functools.partial(ctypes.memset, array.ctypes.data, byte, array.nbytes))

    def _pin(self, nbytes: int) -> NDArray[np.uint8]:
        return memory.allocate("pinned", nbytes)

    def _register(self, array: NDArray[Any]) -> HostBytes:
        return memory.Tracked("pinned", array.ctypes.data, array.nbytes, array)

    def _locate(self, address: int) -> Allocation:
        return memory.locate(address)

    def _stream(self, priority: int, independent: bool) -> Stream:
        return ImmediateStream(self, priority, holds_arguments=True)

    def _graph(self) -> Graph:
        return RecordedGraph(self)

    def _load(self, binary: bytes, is_ours: bool) -> Image:
        if not is_ours:
            raise _cannot("PTX or cubins; give it the CUDA source")
        return EmulatedImage(self, binary)


def _cannot(what: str) -> DeviceError:
    return DeviceError(f"the emulate backend does not support {what}")
