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
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime import tracing
from tailrace.kernels.runtime.compile.cache import Compiler
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.runtime.launch import Kernel, TensorMap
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
    """The driver's functions, as ctypes objects that `native_io` can call without the GIL.

    Each returns 0 for success, or else the driver's status.
    """

    copy: Any  # target, source, size, stream
    record: Any  # event, stream
    wait: Any  # event
    fetch: Any  # like `copy`, but from the device to the host
    enter: Callable[[], object]  # prepares a new thread to call the others


class _ThreadState(threading.local):
    graph: Graph | None = None


class Device(Memory):
    """One GPU, or its emulation: its memory, compiled modules, streams and tracing.

    `tailrace.device` returns it; the constructor is not public, and neither are the methods that
    docs/device.md leaves out. The examples of the runtime's calls all continue from this one.

    >>> device = tailrace.device("emulate")  # Use "cuda" for a GPU.
    >>> source = '''
    ... __device__ float step = 1;
    ... extern "C" __global__ void add(float* x, long long n) {
    ...   const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    ...   if (i < n) x[i] += step;
    ... }'''
    >>> module = device.compile(source)
    >>> add, x = module.kernel("add"), device.zeros(3, np.float32)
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
        # Callers note here the kernels of `resident` modules, under keys that are quick to find.
        self.generated_kernels: MutableMapping[Hashable, Kernel] = weakref.WeakValueDictionary()
        self._thread, self._lock = _ThreadState(), freed_by_fork(threading.Lock())

    def __repr__(self) -> str:
        return f"<tailrace device {self.backend}:{self.ordinal} {self.name}>"

    # Description

    def describe(self) -> dict[str, Any]:
        """Returns the device's name, memory, limits and library versions as a plain dict.

        >>> device.describe()["ordinal"]
        0
        """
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
        """Returns whether this device's kernels can be given the memory of `peer`.

        >>> tailrace.device("cuda", 0).can_access(tailrace.device("cuda", 1))  # doctest: +SKIP
        True
        """

    @abstractmethod
    def enable_peer_access(self, peer: Device) -> None:
        """Lets this device's kernels take the arrays of `peer` as arguments.

        >>> first, second = tailrace.device("cuda", 0), tailrace.device("cuda", 1)  # doctest: +SKIP
        >>> first.enable_peer_access(second)  # doctest: +SKIP
        """

    @abstractmethod
    def fault(self) -> str:
        """Waits for the device, and returns the error that has made it unusable, or ""."""

    # Staging

    @functools.cached_property
    def staging(self) -> Staging:
        from tailrace.kernels.runtime.staging import Staging  # Numba is slow to import

        return Staging(self)

    def upload_table(self, table: NDArray[Any]) -> DeviceArray:
        """Uploads a kernel's table of arguments without queueing behind a file's upload."""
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
        """Compiles CUDA C++ source into a module, unless it is already loaded or cached on disk.

        `options` go to the compiler, and `constants` become macros. `instances` lists the templates
        to compile with it, as in `[("axpy", np.float32)]`. An error has the compiler's log.

        >>> device.compile(source).kernel("add").name
        'add'
        """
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
        """Loads a module from a `.cu`, `.ptx` or `.cubin` file, or from PTX or a cubin as bytes.

        The other arguments are as for `compile`, and apply only to a `.cu` file.

        >>> from pathlib import Path
        >>> _ = Path("add.cu").write_text(source)
        >>> device.load("add.cu").kernel("add").name
        'add'
        """
        if not isinstance(code, str | os.PathLike | bytes | bytearray):
            raise UsageError(f"load takes a path or bytes; got {type(code).__name__}")
        given = bytes(code) if isinstance(code, bytes | bytearray) else Path(code).expanduser()
        return self._loader.load(given, options, constants, instances)

    def resident(self, source: str, options: Sequence[str] = ()) -> Module:
        """Compiles as `compile` does and keeps the module loaded, so that callers need not."""
        return self._loader.resident(source, tuple(options))

    def has_compiled(self, source: str, options: Sequence[str] = ()) -> bool:
        return self._loader.has(source, tuple(options))

    def constant(self, array: Any) -> DeviceArray:
        """Returns a device copy of an array, which everyone who asks for the same values shares.

        Do not write to it.

        >>> device.constant(np.arange(3)) is device.constant(np.arange(3))
        True
        """
        host = np.asarray(array, order="C")
        key = host.dtype, host.shape, hashlib.sha256(host.tobytes()).digest()
        with self._lock:
            if (found := self._constants.get(key)) is None:
                found = self._constants[key] = self.upload(np.array(host))
                self.synchronize()  # its next holder may be on any stream
        return found

    @abstractmethod
    def tensor_map(self, array: DeviceArray, box: Sequence[int], swizzle: int = 0) -> TensorMap:
        """Returns a kernel argument with which the Tensor Memory Accelerator copies tiles.

        `box` is a tile's shape, in the array's order of axes, and `swizzle` is 0, 32, 64 or 128. It
        needs a Hopper GPU or a later one.

        >>> tiles = device.tensor_map(device.zeros((40, 64), np.float32), (8, 16))  # doctest: +SKIP
        """

    # Streams and graphs

    def stream(self, priority: int = 0, independent: bool = False) -> Stream:
        """Takes a stream from the device's pool, to which it returns when it is dropped.

        A lower `priority` is more urgent. Unless the stream is `independent`, its work and the
        default stream's wait for each other.

        >>> with device.stream() as stream:
        ...     add.launch(x, np.int64(3), elements=3)
        >>> stream.synchronize()
        """
        urgent, least = self.limits.stream_priorities
        if not (isinstance(priority, int | np.integer) and urgent <= priority <= least):
            raise UsageError(
                f"priority is from {urgent}, the most urgent, to {least}; got {priority!r}"
            )
        return self._stream(int(priority), bool(independent))

    def resolve(self, stream: Any) -> Stream:
        """Returns the stream that a call's `stream` argument stands for."""
        if stream is None:
            return self.current_stream()
        found = stream if isinstance(stream, Stream) else self._foreign_stream(stream)
        if found is None or found.device is not self:
            raise UsageError(f"stream must be one of {self!r}; got {stream!r}")
        if found.graph is not self._thread.graph:
            raise UsageError("while a graph is captured, work goes to the current stream alone")
        return found

    def synchronize(self) -> None:
        """Waits for the work that is queued on the current stream.

        >>> add.launch(x, np.int64(3), elements=3)
        >>> device.synchronize()
        """
        self.current_stream().synchronize()

    def timer(self, stream: Stream | None = None) -> Timer:
        """Returns a context manager whose `seconds` are the device's time for the block's work.

        >>> with device.timer() as timer:
        ...     add.launch(x, np.int64(3), elements=3)
        >>> seconds = timer.seconds
        """
        return Timer(self.resolve(stream))

    @contextlib.contextmanager
    def capture(self) -> Iterator[Graph]:
        """Records this thread's launches and copies in the block as a graph, without running them.

        >>> with device.capture() as graph:
        ...     add.launch(x, np.int64(3), elements=3)
        >>> device.download(x).tolist()
        [0.0, 0.0, 0.0]
        >>> graph.replay()
        >>> device.download(x).tolist()
        [1.0, 1.0, 1.0]
        """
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
        """Returns a context manager that times each launch and library call of this thread.

        >>> with device.trace() as trace:
        ...     add.launch(x, np.int64(3), elements=3)
        >>> [(launch.name, launch.length) for launch in trace.launches]
        [('add', 3)]
        """
        return tracing.using(tracing.Trace())

    def using(self, strategy: tracing.Strategy) -> AbstractContextManager[tracing.Strategy]:
        """Sends every launch and library call of this thread in the block through `strategy`.

        `strategy(name, length, stream)` returns a context manager, inside which the work is queued.

        >>> import contextlib
        >>> def logged(name, length, stream):
        ...     print("launching", name)
        ...     return contextlib.nullcontext()
        >>> with device.using(logged):
        ...     add.launch(x, np.int64(3), elements=3)
        launching add
        """
        if not callable(strategy):
            raise UsageError(
                f"a strategy is called with a name, a length and a stream; got {strategy!r}"
            )
        return tracing.using(strategy)

    def bracket(self, name: str, length: int, stream: Stream) -> AbstractContextManager[object]:
        """Returns the context in which this thread's launch strategy wraps a piece of work."""
        strategy = tracing.current.get()
        if strategy is None or stream.graph:
            return contextlib.nullcontext()
        return strategy(name, length, stream)

    def annotation(self, name: str) -> AbstractContextManager[object]:
        """Returns a context that profilers show as a named range."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def library(self, name: str, length: int = 0, stream: Stream | None = None) -> Iterator[Any]:
        """Gives the block CuPy, or NumPy on emulate, with its calls queued on that stream.

        A trace shows all that the block queues as one call, with that `name` and `length`.

        >>> with device.library("sum", length=3) as xp:
        ...     float(xp.sum(x + 2))
        6.0
        """
        self.refuse_in_capture("a library call")
        stream = self.resolve(stream)
        with stream, self.bracket(name, length, stream):
            yield self.arrays

    def zstd_problem(self) -> str:
        """Returns why Zstandard is unavailable on this device, or "" if it is available."""
        return ""

    @abstractmethod
    def compress_zstd(self, sources: Ints, sizes: Ints) -> tuple[DeviceArray, Ints, Ints]:
        """Compresses each span of device memory into a Zstandard frame.

        Returns the array that holds the frames, and their addresses and sizes.
        """

    @abstractmethod
    def decompress_deflate(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        """Decodes raw Deflate streams, waits for them, and returns the number of batches used.

        The streams must be valid, and their addresses multiples of `DEFLATE_ALIGNMENT`. This needs
        the same library as Zstandard.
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
    """Packs integers into one kernel argument, a struct of 64-bit fields."""
    return np.void(np.array(words, np.int64).tobytes())
