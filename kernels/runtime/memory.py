"""The part of a `Device` that makes, copies and finds arrays.

Memory is pooled in a stream's order, so an array may be dropped as soon as the last launch that
uses it is queued.
"""

from __future__ import annotations

import math
import operator
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tailrace.kernels.errors import DeviceMemoryError, UsageError
from tailrace.kernels.runtime.streams import Stream

if TYPE_CHECKING:
    from tailrace.kernels.runtime.staging import Staging

DeviceArray: TypeAlias = Any  # a CuPy array on `cuda`, a NumPy array on `emulate`
Shape: TypeAlias = int | Sequence[int]

# Below this, a copy from pageable memory is over before the staging threads have woken.
STAGED_UPLOAD_BYTES = 1 << 20
# The pool cannot reuse a block that is slightly too small, so large scratch sizes are rounded up to
# this many significant bits.
_ROUNDED_BYTES, _SCRATCH_BITS = 16 << 20, 5
_BYTE = np.dtype(np.uint8)


class Allocation(NamedTuple):
    space: str  # device, managed, pinned (also if registered), or host
    start: int | None = None  # nothing is known of the host's ordinary memory
    nbytes: int | None = None


class Memory(ABC):
    """The part of a `Device` that allocates and copies arrays."""

    name: str
    total_memory: int
    arrays: ModuleType  # CuPy or NumPy

    def __init__(self) -> None:
        self.holding_streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._registered: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()

    def empty(self, shape: Shape, dtype: DTypeLike = np.uint8) -> DeviceArray:
        """Allocates an array from the device's pool, and leaves its contents undefined.

        >>> device.empty((2, 3), np.float32).shape
        (2, 3)
        """
        dimensions, kind, nbytes = _layout(shape, dtype)
        while nbytes <= self.total_memory:
            try:
                return self._allocate(dimensions, kind)
            except MemoryError:
                if self.current_stream().graph or not sum(
                    s.let_go() for s in list(self.holding_streams)
                ):
                    break
        raise DeviceMemoryError(
            f"{self.name} cannot allocate {nbytes:,} more bytes "
            f"(it has {self.total_memory:,} in all); take fewer rows or columns at a time"
        )

    def scratch(self, nbytes: int) -> DeviceArray:
        """Allocates short-lived bytes. Large sizes are rounded up, so the pool can reuse them."""
        step = 1 << nbytes.bit_length() - _SCRATCH_BITS if nbytes >= _ROUNDED_BYTES else 1
        return self.empty(nbytes + -nbytes % step)[:nbytes]

    def zeros(self, shape: Shape, dtype: DTypeLike = np.uint8) -> DeviceArray:
        """Allocates an array from the device's pool, and fills it with zeros.

        >>> device.download(device.zeros(2, np.int32)).tolist()
        [0, 0]
        """
        array = self.empty(shape, dtype)
        self._fill(array, 0, self.current_stream())
        return array

    def pinned(self, shape: Shape, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Allocates a NumPy array in page-locked memory, whose copies are fast and need not wait.

        >>> device.locate(device.pinned(3, np.float32)).space
        'pinned'
        """
        dimensions, kind, nbytes = _layout(shape, dtype)
        try:
            return self._pin(nbytes).view(kind).reshape(dimensions)
        except MemoryError:
            raise DeviceMemoryError(f"{nbytes:,} bytes of host memory cannot be pinned") from None

    def register(self, array: NDArray[Any]) -> NDArray[Any]:
        """Returns a view of a NumPy array, whose memory is page-locked while the view lives.

        >>> view = device.register(np.ones(1024))
        >>> device.locate(view).space
        'pinned'
        """
        if not (isinstance(array, np.ndarray) and array.flags.carray and array.nbytes):
            raise UsageError(
                "only a writable, C-contiguous NumPy array with data can be registered"
            )
        _layout(array.shape, array.dtype)
        if self.locate(array).space != "host":
            raise UsageError("that memory is page-locked already")
        locked = self._registered[array.ctypes.data] = self._register(array)
        return np.asarray(locked).view(array.dtype).reshape(array.shape)

    def upload(self, array: Any) -> DeviceArray:
        """Copies an array to the device, unless it is already there and C-contiguous.

        A host array may be changed or dropped as soon as this returns.

        >>> device.download(device.upload(np.arange(3))).tolist()
        [0, 1, 2]
        """
        if (own := self._adopted(array)) is not None:
            return own
        self.refuse_in_capture("an upload")
        host = np.asarray(array, order="C")
        result = self.empty(host.shape, host.dtype)
        data = host.reshape(-1).view(np.uint8)
        if len(data) >= STAGED_UPLOAD_BYTES:
            self.staging.upload(data, result)
        elif len(data):
            data = data.copy()  # the driver would read pinned memory only later
            self.copy_bytes(self.address(result), data.ctypes.data, len(data))
        return result

    def download(self, array: DeviceArray) -> NDArray[Any]:
        """Copies a device array to the host, after the work queued on the current stream.

        >>> device.download(x)
        array([0., 0., 0.], dtype=float32)
        """
        self.refuse_in_capture("a download")
        if not self.owns(array):
            raise UsageError(f"download needs an array on this device; got {type(array).__name__}")
        found = self._download(array)
        # The stream is idle, so it can drop the arrays that it holds.
        self.current_stream().let_go()
        return found

    def copy(self, target: Any, source: Any, stream: Stream | None = None) -> None:
        """Copies `source` into `target`, as `copy_async` does, and waits until that is done.

        >>> device.copy(x, np.float32([1, 2, 3]))
        >>> device.download(x).tolist()
        [1.0, 2.0, 3.0]
        """
        self.refuse_in_capture("a copy that waits")
        self._copy(target, source, self.resolve(stream))
        self.resolve(stream).synchronize()

    def copy_async(self, target: Any, source: Any, stream: Stream | None = None) -> None:
        """Queues a copy between C-contiguous arrays of one shape and dtype, wherever they are.

        Both are kept alive until the copy has run.

        >>> host = device.pinned(3, np.float32)
        >>> device.copy_async(host, x)
        >>> device.synchronize()
        >>> host.tolist()
        [0.0, 0.0, 0.0]
        """
        stream = self.resolve(stream)
        self._copy(target, source, stream)
        stream.hold((target, source))

    def memset(self, array: DeviceArray, byte: int = 0, stream: Stream | None = None) -> None:
        """Queues the filling of every byte of a device array with `byte`.

        >>> flags = device.empty(2)
        >>> device.memset(flags, 255)
        >>> device.download(flags).tolist()
        [255, 255]
        """
        if not self.pointer(array):
            problem = self.problem_with(array) or f"is a {type(array).__name__}"
            raise UsageError(f"memset needs an array on this device; this one {problem}")
        if not (isinstance(byte, int | np.integer) and 0 <= byte < 256):
            raise UsageError(f"memset takes a byte, from 0 to 255; got {byte!r}")
        stream = self.resolve(stream)
        self._fill(array, int(byte), stream)
        if stream.holds_arguments:
            stream.hold(array)

    def locate(self, memory: Any) -> Allocation:
        """Finds the allocation that an array or an address lies in. A pool's arrays share theirs.

        The answer's `space` is "device", "managed", "pinned" or "host". Except for "host", it also
        has the allocation's `start` and `nbytes`.

        >>> device.locate(device.pinned(8)).space
        'pinned'
        """
        is_address = isinstance(memory, int | np.integer) and 0 <= memory < 2**64
        return self._locate(int(memory) if is_address else self._start_of(memory, "it"))

    @property
    @abstractmethod
    def staging(self) -> Staging: ...

    @abstractmethod
    def release_memory(self, beyond: int = 0) -> None:
        """Gives the pool's idle memory back to the driver, if the pool exceeds `beyond` bytes."""

    @abstractmethod
    def owns(self, array: object) -> bool: ...

    @abstractmethod
    def address(self, array: DeviceArray) -> int: ...

    @abstractmethod
    def pointer(self, array: Any) -> bytes | None:
        """Returns an array's address as a kernel argument, or None if kernels cannot take it."""

    def problem_with(self, array: Any) -> str:
        """Returns why an array has no `pointer`, or "" if there is nothing particular to say."""
        if not self.owns(array) or array.flags.c_contiguous:
            return ""
        return "is not contiguous; pass the array that it is a view of, or device.upload's copy"

    @abstractmethod
    def copy_bytes(self, target: int, source: int, nbytes: int, stream: Any = None) -> None:
        """Queue a copy between addresses. Pinned memory must stay unchanged until it has run."""

    @abstractmethod
    def current_stream(self) -> Stream:
        """Returns the stream that this thread's work goes to when a call names none.

        >>> with device.stream() as stream:
        ...     device.current_stream() is stream
        True
        """

    @abstractmethod
    def resolve(self, stream: Any) -> Stream: ...

    @abstractmethod
    def refuse_in_capture(self, what: str) -> None: ...

    def _copy(self, target: Any, source: Any, stream: Stream) -> None:
        to, start = self._start_of(target, "the target"), self._start_of(source, "the source")
        if (target.dtype, target.shape) != (source.dtype, source.shape):
            raise UsageError(
                f"a copy's arrays must be alike; the target is {target.dtype}{list(target.shape)} "
                f"and the source {source.dtype}{list(source.shape)}"
            )
        _layout(target.shape, target.dtype)
        if not (target.flags.c_contiguous and source.flags.c_contiguous):
            raise UsageError("a copy's arrays must be C-contiguous")
        if isinstance(target, np.ndarray) and not target.flags.writeable:
            raise UsageError("the target of a copy is read-only")
        if abs(to - start) < target.nbytes:
            raise UsageError("a copy's arrays must not overlap")
        if not target.nbytes:
            return
        for place in map(self._locate, (to, start)) if stream.graph else ():
            if place.space == "host":
                raise UsageError("a copy in a graph needs host memory that is pinned or registered")
            stream.hold(self._registered.get(place.start))
        self.copy_bytes(to, start, target.nbytes, stream)

    def _start_of(self, array: Any, role: str) -> int:
        if isinstance(array, np.ndarray):
            return int(array.ctypes.data)
        if not isinstance(array, self.arrays.ndarray):
            raise UsageError(f"{role} must be a host or device array; got {type(array).__name__}")
        return self.address(array)

    @abstractmethod
    def _adopted(self, array: Any) -> DeviceArray | None:
        """Returns `array` as a C-contiguous array of this device, or None if it is on the host."""

    @abstractmethod
    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray: ...

    @abstractmethod
    def _download(self, array: DeviceArray) -> NDArray[Any]: ...

    @abstractmethod
    def _fill(self, array: DeviceArray, byte: int, stream: Any) -> None: ...

    @abstractmethod
    def _pin(self, nbytes: int) -> NDArray[np.uint8]: ...

    @abstractmethod
    def _register(self, array: NDArray[Any]) -> HostBytes: ...

    @abstractmethod
    def _locate(self, address: int) -> Allocation: ...


class HostBytes:
    """Host memory that NumPy can view as an array. Such a view keeps `owner` alive."""

    def __init__(self, address: int, nbytes: int, owner: object = None) -> None:
        self.owner = owner
        self.__array_interface__ = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False)}


def _layout(shape: Shape, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    if type(shape) is int and shape >= 0 and dtype is np.uint8:  # the usual case, kept fast
        return (shape,), _BYTE, shape
    try:
        kind = np.dtype(dtype)
        sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except TypeError as error:
        raise UsageError(f"no array has the shape {shape!r} and dtype {dtype!r}: {error}") from None
    if kind.hasobject or kind.subdtype or not kind.isnative:
        raise UsageError(f"an array of dtype {kind} cannot go to a device")
    if min(sizes, default=0) < 0:
        raise UsageError(f"no array has the shape {shape!r}")
    return sizes, kind, math.prod(sizes) * kind.itemsize
