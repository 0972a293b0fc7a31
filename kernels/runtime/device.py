"""What every device offers. `cuda/` and `emulator/` implement it; docs/device.md is the manual.

Work goes to the current stream unless a call names another. Arrays are in `memory.py`.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime import tracing
from tailrace.kernels.runtime.compile.cache import Compiler
from tailrace.kernels.runtime.launch import TensorMap
from tailrace.kernels.runtime.limits import Limits
from tailrace.kernels.runtime.loader import Instances, Loader
from tailrace.kernels.runtime.memory import DeviceArray as DeviceArray
from tailrace.kernels.runtime.memory import Memory
from tailrace.kernels.runtime.modules import Image, Module
from tailrace.kernels.runtime.streams import Graph, Stream, Timer

if TYPE_CHECKING:
    from tailrace.kernels.runtime.staging import Staging

Ints: TypeAlias = NDArray[np.int64]
DEFLATE_ALIGNMENT = 4


class Driver(NamedTuple):
    """Functions of ctypes, as `native_io` calls them. Each returns 0 or a status."""

    copy: Any  # target, source, size, stream
    record: Any  # event, stream
    wait: Any  # event
    fetch: Any  # as `copy`, from the device
    enter: Callable[[], object]  # readies a new thread for them


class _ThreadState(threading.local):
    graph: Graph | None = None


class Device(Memory):
    """One GPU, or its emulation: memory, compiled modules, streams and tracing.

    A process has one for each device, from `tailrace.device`. docs/device.md describes its use.
    """

    backend: str
    uuid: str | None = None
    compute_capability: tuple[int, int] | None = None
    multiprocessors: int

    def __init__(self, ordinal: int, compiler: Compiler) -> None:
        super().__init__()
        self.ordinal = ordinal
        self._loader = Loader(compiler, self._load)
        self._constants: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        self._thread, self._lock = _ThreadState(), threading.Lock()

    def __repr__(self) -> str:
        return f"<tailrace device {self.backend}:{self.ordinal} {self.name}>"

    # Description

    def describe(self) -> dict[str, Any]:
        """As plain data."""
        limits = self.limits._asdict().items()
        return {
            "backend": self.backend,
            "ordinal": self.ordinal,
            "name": self.name,
            "uuid": self.uuid,
            "compute_capability": self.compute_capability and list(self.compute_capability),
            "multiprocessors": self.multiprocessors,
            "free_memory": self.free_memory(),
            "total_memory": self.total_memory,
            "limits": {key: list(x) if isinstance(x, tuple) else x for key, x in limits},
            "versions": self.versions(),
        }

    @property
    @abstractmethod
    def limits(self) -> Limits: ...

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    @abstractmethod
    def can_access(self, peer: Device) -> bool:
        """Whether this device's kernels can be given that one's memory."""

    @abstractmethod
    def enable_peer_access(self, peer: Device) -> None: ...

    @abstractmethod
    def fault(self) -> str:
        """What has made the device unusable in this process, or nothing. Waits for it."""

    # Staging

    @functools.cached_property
    def staging(self) -> Staging:
        from tailrace.kernels.runtime.staging import Staging  # Numba is slow to import

        return Staging(self)

    def upload_table(self, table: NDArray[Any]) -> DeviceArray:
        """As `upload`, but it does not wait for a file's bytes that are on their way."""
        return self.upload(table)

    def table_programs(self) -> list[tuple[str, tuple[str, ...]]]:
        """The source and options of what `upload_table` may compile, for compiling it ahead."""
        return []

    @abstractmethod
    def staging_driver(self) -> Driver: ...

    # Modules

    def compile(
        self,
        source: str,
        options: Sequence[str] = (),
        *,
        constants: Mapping[str, object] = {},
        instances: Instances = (),
    ) -> Module:
        """Compile CUDA C++, unless it is loaded or in the cache on disk."""
        return self._loader.keep_variables(
            self._loader.compile(source, options, constants, instances)
        )

    def load(
        self,
        code: str | os.PathLike[str] | bytes,
        options: Sequence[str] = (),
        *,
        constants: Mapping[str, object] = {},
        instances: Instances = (),
    ) -> Module:
        """A `.cu`, `.ptx` or `.cubin` file, or the bytes of PTX or a cubin."""
        if not isinstance(code, str | os.PathLike | bytes | bytearray):
            raise UsageError(f"load takes a path or bytes; got {type(code).__name__}")
        given = bytes(code) if isinstance(code, bytes | bytearray) else Path(code).expanduser()
        return self._loader.load(given, options, constants, instances)

    def resident(self, source: str, options: Sequence[str] = ()) -> Module:
        """As `compile`, for callers that have nowhere to keep the module."""
        return self._loader.resident(source, tuple(options))

    def has_compiled(self, source: str, options: Sequence[str] = ()) -> bool:
        return self._loader.has(source, tuple(options))

    def constant(self, array: Any) -> DeviceArray:
        """One copy on the device for all who hold the same values. Do not write to it."""
        host = np.asarray(array, order="C")
        key = host.dtype, host.shape, hashlib.sha256(host.tobytes()).digest()
        with self._lock:
            if (found := self._constants.get(key)) is None:
                found = self._constants[key] = self.upload(np.array(host))
                self.synchronize()  # its next holder may be on any stream
        return found

    @abstractmethod
    def tensor_map(self, array: DeviceArray, box: Sequence[int], swizzle: int = 0) -> TensorMap:
        """For copying tiles of the shape `box` with the Tensor Memory Accelerator."""

    # Streams and graphs

    def stream(self, priority: int = 0, independent: bool = False) -> Stream:
        """One from the pool, to which it returns when it is dropped.

        Unless it is `independent`, its work and the default stream's wait for each other.
        """
        urgent, least = self.limits.stream_priorities
        if not (isinstance(priority, int | np.integer) and urgent <= priority <= least):
            raise UsageError(
                f"priority is from {urgent}, the most urgent, to {least}; got {priority!r}"
            )
        return self._stream(int(priority), bool(independent))

    def resolve(self, stream: Any) -> Stream:
        """The stream that a call's `stream` argument stands for."""
        if stream is None:
            return self.current_stream()
        found = stream if isinstance(stream, Stream) else self._foreign_stream(stream)
        if found is None or found.device is not self:
            raise UsageError(f"stream must be one of {self!r}; got {stream!r}")
        if found.graph is not self._thread.graph:
            raise UsageError("while a graph is captured, work goes to the current stream alone")
        return found

    def synchronize(self) -> None:
        """Wait for the work queued on the current stream."""
        self.current_stream().synchronize()

    def timer(self, stream: Stream | None = None) -> Timer:
        return Timer(self.resolve(stream))

    @contextlib.contextmanager
    def capture(self) -> Iterator[Graph]:
        """This thread's launches and copies in the block go into a graph, and do not run."""
        self.refuse_in_capture("another capture")
        stream, graph = self.stream(independent=True), self._graph()
        with stream.as_current(), graph.capturing(stream):
            stream.graph = self._thread.graph = graph
            try:
                yield graph
            finally:
                stream.graph = self._thread.graph = None
        graph.is_complete = True

    def refuse_in_capture(self, what: str) -> None:
        if self._thread.graph:
            raise UsageError(f"{what} cannot be captured in a graph")

    # Tracing and libraries

    def trace(self) -> AbstractContextManager[tracing.Trace]:
        return tracing.using(tracing.Trace())

    def using(self, strategy: tracing.Strategy) -> AbstractContextManager[tracing.Strategy]:
        """Every launch and library call of this thread in the block goes through `strategy`."""
        if not callable(strategy):
            raise UsageError(
                f"a strategy is called with a name, a length and a stream; got {strategy!r}"
            )
        return tracing.using(strategy)

    def bracket(self, name: str, length: int, stream: Stream) -> AbstractContextManager[object]:
        strategy = tracing.current.get()
        if strategy is None or stream.graph:
            return contextlib.nullcontext()
        return strategy(name, length, stream)

    def annotation(self, name: str) -> AbstractContextManager[object]:
        """A range for profilers."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def library(self, name: str, length: int = 0, stream: Stream | None = None) -> Iterator[Any]:
        """Gives CuPy or NumPy. What the block queues is on that stream, and traced as one call."""
        self.refuse_in_capture("a library call")
        stream = self.resolve(stream)
        with stream, self.bracket(name, length, stream):
            yield self.arrays

    def zstd_problem(self) -> str:
        """Why Zstandard is unavailable, or nothing."""
        return ""

    @abstractmethod
    def compress_zstd(self, sources: Ints, sizes: Ints) -> tuple[DeviceArray, Ints, Ints]:
        """A frame for each span of device memory: what holds them, their addresses and sizes."""

    @abstractmethod
    def decompress_deflate(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        """Decode sound, bare Deflate streams, and wait. Returns the batches it took.

        Sources are multiples of `DEFLATE_ALIGNMENT`. It needs the same library as Zstandard.
        """

    def _foreign_stream(self, stream: object) -> Stream | None:
        return None

    @abstractmethod
    def _stream(self, priority: int, independent: bool) -> Stream: ...

    @abstractmethod
    def _graph(self) -> Graph: ...

    @abstractmethod
    def _load(self, binary: bytes, is_ours: bool) -> Image: ...


def struct(*words: int) -> np.void:
    """A kernel argument of 64-bit fields."""
    return np.void(np.array(words, np.int64).tobytes())
