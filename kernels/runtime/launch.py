"""Kernels and their launches. A launch is checked on the host before the device sees it."""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime import tracing
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.runtime.limits import Extent

if TYPE_CHECKING:
    from tailrace.kernels.runtime.device import Device
    from tailrace.kernels.runtime.streams import Stream

Sizes: TypeAlias = int | Sequence[int]

DEFAULT_BLOCK = 256
_NULL = bytes(8)


@dataclass(slots=True)
class Geometry:
    """The checked dimensions of a launch. Its `length` counts elements or else threads."""

    grid: Extent
    block: Extent
    shared: int
    cooperative: bool
    length: int


class Occupancy(NamedTuple):
    blocks_per_multiprocessor: int
    blocks: int  # on the whole device at once: the largest cooperative grid


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A kernel argument. It keeps its array alive."""

    encoded: bytes
    array: Any


class Parameters:
    """The table of pointers to argument values that CUDA's launch takes. Hold `lock` to use it."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._storage = ctypes.create_string_buffer(sum(sizes))
        starts = itertools.accumulate([ctypes.addressof(self._storage), *sizes])
        self._pointers = (ctypes.c_void_p * (len(sizes) + 1))(*starts)
        self.values = memoryview(self._storage).cast("B") if sizes else memoryview(bytearray())
        self.address, self.lock = ctypes.addressof(self._pointers), freed_by_fork(threading.Lock())


class Kernel(ABC):
    """A function of a module. A launch checks its arguments and its geometry."""

    def __init__(
        self,
        device: Device,
        name: str,
        sizes: list[int] | None,
        max_threads: int,
        max_shared: int,
    ) -> None:
        """`sizes` has each parameter's size, or is None if the driver is too old to tell.

        The first launch then sets them.
        """
        self.device, self.name = device, name
        self.max_threads, self.max_shared = max_threads, max_shared
        self._sizes, self._parameters = sizes, Parameters(sizes or ())

    def __repr__(self) -> str:
        return f"<tailrace kernel {self.name} on {self.device.backend}:{self.device.ordinal}>"

    def launch(
        self,
        *arguments: object,
        grid: Sizes | None = None,
        block: Sizes | None = None,
        elements: int | None = None,
        shared: int = 0,
        stream: Stream | None = None,
        cooperative: bool = False,
    ) -> None:
        """Queues the kernel. Arguments are device arrays, or NumPy scalars of the exact C type.

        Give `grid` and `block`, or else `elements` for at least that many threads. `shared` is the
        bytes of dynamic shared memory, and `cooperative` lets the whole grid synchronise.

        >>> add.launch(x, np.int64(3), elements=3)
        >>> device.download(x).tolist()
        [1.0, 1.0, 1.0]
        """
        geometry = self._geometry(grid, block, elements, shared, cooperative)
        PreparedLaunch(self, geometry, arguments, stream)()

    def launch_packed(
        self, values: bytes, sizes: list[int], grid: int, block: int, shared: int, stream: Stream
    ) -> None:
        """A quicker `launch`, for numbers that are packed end to end. The grid cannot be empty."""
        if sizes != self._sizes:
            self._check_sizes(sizes, [values] * len(sizes))
        shared = shared and self._shared(shared)
        geometry = Geometry((grid, 1, 1), (block, 1, 1), shared, False, grid * block)
        self.submit(values, geometry, stream, self)

    def submit(self, values: bytes, geometry: Geometry, stream: Stream, in_use: object) -> None:
        """Queues a launch that has been checked, as this thread's launch strategy asks."""
        if tracing.current.get() is None:
            self.queue(values, geometry, stream)
        else:
            with self.device.bracket(self.name, geometry.length, stream):
                self.queue(values, geometry, stream)
        if stream.holds_arguments:
            stream.hold(in_use)

    def prepare(
        self,
        *arguments: object,
        grid: Sizes | None = None,
        block: Sizes | None = None,
        elements: int | None = None,
        shared: int = 0,
        stream: Stream | None = None,
        cooperative: bool = False,
    ) -> PreparedLaunch:
        """Checks a launch now, with the arguments of `launch`, so that it is cheap to repeat.

        Each call of the result queues the kernel.

        >>> step = add.prepare(x, np.int64(3), elements=3)
        >>> step()
        >>> step()
        >>> device.download(x).tolist()
        [2.0, 2.0, 2.0]
        """
        geometry = self._geometry(grid, block, elements, shared, cooperative)
        return PreparedLaunch(self, geometry, arguments, stream)

    def occupancy(self, block: Sizes, shared: int = 0) -> Occupancy:
        """Returns how many such blocks run at once, on one multiprocessor and on the whole device.

        >>> found = add.occupancy(block=128)
        >>> found.blocks == found.blocks_per_multiprocessor * device.multiprocessors
        True
        """
        count = self._blocks_per_multiprocessor(math.prod(self._block(block)), self._shared(shared))
        return Occupancy(count, count * self.device.multiprocessors)

    def packed(self, arguments: Sequence[Any]) -> bytes:
        """Checks the arguments of a launch, and returns their bytes end to end."""
        parts: list[Any] = []
        sizes, pointer = [], self.device.pointer
        for argument in arguments:
            if isinstance(argument, np.number):
                sizes.append(argument.itemsize)
            else:
                argument = pointer(argument) or self._other(argument, len(parts))
                sizes.append(len(argument))
            parts.append(argument)
        if sizes != self._sizes:
            self._check_sizes(sizes, arguments)
        return b"".join(parts)

    def _other(self, argument: object, position: int) -> bytes:
        if argument is None:
            return _NULL
        if isinstance(argument, np.generic):
            if argument.dtype.isnative and not argument.dtype.hasobject:
                return argument.tobytes()
            raise UsageError(f"a value of dtype {argument.dtype} cannot go to a device")
        if isinstance(argument, TensorMap) and self.device.owns(argument.array):
            return argument.encoded
        problem = self.device.problem_with(argument) or (
            f"is a {type(argument).__name__}; pass an array on this device or a NumPy scalar "
            "such as np.int32(n)"
        )
        raise UsageError(f"argument {position} of kernel {self.name} {problem}")

    def _check_sizes(self, sizes: list[int], arguments: Sequence[Any]) -> None:
        if self._sizes is None:
            self._parameters, self._sizes = Parameters(sizes), sizes
        elif len(sizes) != len(self._sizes):
            raise UsageError(
                f"kernel {self.name} takes {len(self._sizes)} arguments; got {len(sizes)}"
            )
        for position, (due, size) in enumerate(zip(self._sizes, sizes, strict=True)):
            if due != size:
                given = arguments[position]
                what = "a pointer" if size == 8 and not isinstance(given, np.generic) else None
                raise UsageError(
                    f"argument {position} of kernel {self.name} must have {due} bytes; "
                    f"got {what or type(given).__name__}, which has {size}"
                )

    def _geometry(
        self,
        grid: Sizes | None,
        block: Sizes | None,
        elements: int | None,
        shared: int,
        cooperative: bool,
    ) -> Geometry:
        # The usual case, kept fast.
        if type(grid) is int and type(block) is int and elements is None:
            fits = 0 < grid <= self.device.limits.grid[0] and 0 < block <= self.max_threads
            if fits and not cooperative:
                shared = self._shared(shared)
                return Geometry((grid, 1, 1), (block, 1, 1), shared, False, grid * block)
        if (grid is None) == (elements is None) or (grid is not None and block is None):
            raise UsageError("a launch takes grid and block; or elements, with or without block")
        threads = self._block(min(DEFAULT_BLOCK, self.max_threads) if block is None else block)
        shared, per_block = self._shared(shared), math.prod(threads)
        if grid is None:
            length = _count("elements", elements, self.device.limits.grid[0] * per_block)
            blocks = -(-length // per_block), 1, 1
        else:
            blocks = _extent("grid", grid, self.device.limits.grid)
            length = math.prod(blocks) * per_block
        if cooperative and math.prod(blocks) > (most := self.occupancy(threads, shared).blocks):
            raise UsageError(
                f"a cooperative launch of {self.name} on {self.device.name} has at most {most} "
                f"such blocks, as occupancy() says; got {math.prod(blocks)}"
            )
        return Geometry(blocks, threads, shared, bool(cooperative), length)

    def _block(self, block: Sizes) -> Extent:
        threads = _extent("block", block, self.device.limits.block)
        if math.prod(threads) > self.max_threads:
            raise UsageError(
                f"a block of kernel {self.name} has at most {self.max_threads} threads; got {block}"
            )
        return threads

    def _shared(self, shared: int) -> int:
        if type(shared) is int and not shared:
            return 0
        shared = _count(f"shared, for kernel {self.name},", shared, self.max_shared)
        self._allow_shared(shared)
        return shared

    @abstractmethod
    def _allow_shared(self, shared: int) -> None: ...

    @abstractmethod
    def _blocks_per_multiprocessor(self, threads: int, shared: int) -> int: ...

    @abstractmethod
    def queue(self, values: bytes, geometry: Geometry, stream: Any) -> None: ...


class PreparedLaunch:
    """A launch that was checked once, and is cheap to repeat."""

    __slots__ = ("_geometry", "_in_use", "_kernel", "_stream", "_values")

    def __init__(
        self, kernel: Kernel, geometry: Geometry, arguments: Sequence[object], stream: Stream | None
    ) -> None:
        self._kernel, self._geometry, self._values = kernel, geometry, kernel.packed(arguments)
        self._stream = None if stream is None else kernel.device.resolve(stream)
        self._in_use = kernel, arguments

    def __call__(self, *arguments: object, stream: Stream | None = None) -> None:
        """Queues the kernel as it was prepared, or with other arguments, which are checked.

        >>> step = add.prepare(x, np.int64(3), elements=3)
        >>> step(x, np.int64(2))
        >>> device.download(x).tolist()
        [1.0, 1.0, 0.0]
        """
        kernel, geometry = self._kernel, self._geometry
        values = kernel.packed(arguments) if arguments else self._values
        stream = stream or self._stream
        stream = kernel.device.resolve(stream) if stream else kernel.device.current_stream()
        if geometry.length:
            kernel.submit(
                values, geometry, stream, (kernel, arguments) if arguments else self._in_use
            )


def _count(name: str, value: Any, most: int) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value <= most:
        raise UsageError(f"{name} must be an integer from 0 to {most:,}; got {value!r}")
    return int(value)


def _extent(name: str, value: Sizes, most: Extent) -> Extent:
    if type(value) is int and 0 < value <= most[0]:
        return value, 1, 1
    sizes = list(value) if isinstance(value, Sequence) else [value]
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(size, int | np.integer) and size > 0 for size in sizes
    ):
        raise UsageError(f"{name} must be one to three positive integers; got {value!r}")
    if any(map(operator.gt, sizes, most)):
        raise UsageError(
            f"{name} can be at most {most[0]} by {most[1]} by {most[2]}; got {value!r}"
        )
    x, y, z, *_ = *map(int, sizes), 1, 1
    return x, y, z
