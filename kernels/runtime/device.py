"""What every device offers. `cuda.py` and `emulate.py` implement it.

Work is ordered on the device's current stream unless a call names another. Memory is pooled in
that order too, so an array may be dropped as soon as the last launch that uses it is queued.
"""

from __future__ import annotations

import contextlib
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tailrace.kernels.errors import DeviceMemoryError, UsageError
from tailrace.kernels.runtime import stopwatch, tracing
from tailrace.kernels.runtime.cache import Compiler, cached_binary
from tailrace.kernels.runtime.staging import Staging

DeviceArray: TypeAlias = Any  # a CuPy array on `cuda`, a NumPy array on `emulate`
Ints: TypeAlias = NDArray[np.int64]
Extent: TypeAlias = tuple[int, int, int]

MAX_BLOCK_THREADS = 1024
DEFAULT_BLOCK = 256
# Below this, a copy from pageable memory is over before the staging threads have woken.
STAGED_UPLOAD_BYTES = 1 << 20


class Event(Protocol):
    def synchronize(self) -> None: ...
    def seconds_since(self, start: Any) -> float: ...


class Stream(Protocol):
    def record(self, timing: bool = False) -> Event: ...
    def wait_event(self, event: Any) -> None: ...
    def synchronize(self) -> None: ...


class Kernel(ABC):
    def __init__(self, device: Device, name: str) -> None:
        self.device = device
        self.name = name

    def launch(
        self,
        *arguments: object,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int = 0,
        stream: Stream | None = None,
    ) -> None:
        """Queue the kernel. Arguments are device arrays, or NumPy scalars of the exact C type."""
        for position, argument in enumerate(arguments):
            if not isinstance(argument, np.generic) and not self.device.owns(argument):
                raise UsageError(
                    f"argument {position} of kernel {self.name} is a {type(argument).__name__}; "
                    "pass an array on this device or a NumPy scalar such as np.int32(n)"
                )
        threads = _extent("block", block)
        if math.prod(threads) > MAX_BLOCK_THREADS:
            raise UsageError(f"a block has at most {MAX_BLOCK_THREADS} threads; got {block}")
        blocks, strategy = _extent("grid", grid), tracing.current.get()
        length = math.prod(blocks) * math.prod(threads)
        with (
            strategy(self.name, length, stream or self.device.current_stream())
            if strategy
            else contextlib.nullcontext()
        ):
            self._launch(arguments, blocks, threads, shared, stream)

    def launch_over(self, threads: int, *arguments: object) -> None:
        """Queue at least that many threads, in whole warps; with none, nothing."""
        if threads:
            self.launch(*arguments, grid=-(-threads // DEFAULT_BLOCK), block=DEFAULT_BLOCK)

    @abstractmethod
    def _launch(
        self,
        arguments: tuple[Any, ...],
        grid: Extent,
        block: Extent,
        shared: int,
        stream: Stream | None,
    ) -> None: ...


class Module(ABC):
    def __init__(self) -> None:
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, name: str) -> Kernel:
        """The `extern "C" __global__` function of that name."""
        if name not in self._kernels:
            found = self._find(name)
            if found is None:
                raise UsageError(f'the module has no extern "C" __global__ function {name!r}')
            self._kernels[name] = found
        return self._kernels[name]

    @abstractmethod
    def _find(self, name: str) -> Kernel | None: ...


class Device(ABC):
    backend: str
    name: str
    total_memory: int

    def __init__(self, ordinal: int, compiler: Compiler) -> None:
        self.ordinal = ordinal
        self.staging = Staging(self)
        self._compiler = compiler
        self._modules: dict[tuple[str, tuple[str, ...]], Module] = {}
        self._modules_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<tailrace device {self.backend}:{self.ordinal} {self.name}>"

    def compile(self, source: str, options: Sequence[str] = ()) -> Module:
        """Compile CUDA C++, or take the result from this process's cache or the one on disk."""
        key = (source, tuple(options))
        if key not in self._modules:
            with stopwatch.stage("compile"):
                binary = cached_binary(self._compiler, *key)
            with self._modules_lock:
                if key not in self._modules:
                    self._modules[key] = self._load(binary)
        return self._modules[key]

    def has_compiled(self, source: str, options: Sequence[str] = ()) -> bool:
        return (source, tuple(options)) in self._modules

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> DeviceArray:
        dimensions = shape if isinstance(shape, tuple) else (shape,)
        nbytes = math.prod(map(int, dimensions)) * np.dtype(dtype).itemsize
        try:
            if nbytes <= self.total_memory:
                return self._allocate(dimensions, np.dtype(dtype))
        except MemoryError:
            pass
        raise DeviceMemoryError(
            f"{self.name} cannot allocate {nbytes:,} more bytes "
            f"(it has {self.total_memory:,} in all); take fewer rows or columns at a time"
        )

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> DeviceArray:
        array = self.empty(shape, dtype)
        self._clear(array)
        return array

    def upload(self, array: Any) -> DeviceArray:
        """A contiguous copy of a host array on the device; the host array is free on return."""
        host = np.asarray(array, order="C")
        if host.dtype.hasobject or not host.dtype.isnative:
            raise UsageError(f"an array of dtype {host.dtype} cannot go to a device")
        result = self.empty(host.shape, host.dtype)
        data = host.reshape(-1).view(np.uint8)
        if len(data) >= STAGED_UPLOAD_BYTES:
            self.staging.upload(data, result)
        elif len(data):
            # Copied, because the driver would read pinned memory only later.
            self.copy_in(self.address(result), data.copy(), self.current_stream())
        return result

    def synchronize(self) -> None:
        """Wait for the work queued on the current stream."""
        self.current_stream().synchronize()

    @abstractmethod
    def download(self, array: DeviceArray) -> NDArray[Any]:
        """A host copy of a device array, after the work queued on the current stream."""

    @abstractmethod
    def owns(self, array: object) -> bool: ...

    @abstractmethod
    def address(self, array: DeviceArray) -> int: ...

    @abstractmethod
    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        """Page-locked host memory, from which `copy_in` runs at the bus's full speed."""

    @abstractmethod
    def copy_in(self, address: int, data: NDArray[np.uint8], stream: Stream) -> None:
        """Queue a copy to the device. Pinned `data` must stay unchanged until it has run."""

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy between two device addresses."""

    @abstractmethod
    def current_stream(self) -> Stream: ...

    @abstractmethod
    def stream(self) -> Stream:
        """A new stream that runs independently of all others."""

    def fault(self) -> str:
        """What has made the device unusable in this process, or nothing. Waits for it."""
        return ""

    def release_memory(self, beyond: int = 0) -> None:
        """Give the pool's idle memory back to the driver, if the pool has more bytes than that."""
        return

    def versions(self) -> dict[str, str]:
        return {}

    def zstd_problem(self) -> str:
        """Why `decompress_zstd` is unavailable, or nothing."""
        return ""

    @abstractmethod
    def decompress_zstd(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        """Decode sound Zstandard frames between device addresses. Returns the batches it took."""

    @abstractmethod
    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray: ...

    @abstractmethod
    def _clear(self, array: DeviceArray) -> None: ...

    @abstractmethod
    def _load(self, binary: bytes) -> Module: ...


def struct(*words: int) -> np.void:
    """A kernel argument of 64-bit fields."""
    return np.void(np.array(words, np.int64).tobytes())


def _extent(name: str, value: int | Sequence[int]) -> Extent:
    sizes = list(value) if isinstance(value, Sequence) else [value]
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(size, int | np.integer) and 0 < size < 2**31 for size in sizes
    ):
        raise UsageError(f"{name} must be one to three positive integers; got {value!r}")
    x, y, z, *_ = *map(int, sizes), 1, 1
    return x, y, z
