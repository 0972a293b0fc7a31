"""Streams, events and graphs on a GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import cupy
from cuda.bindings import driver

from tailrace.kernels.errors import DeviceError, UsageError
from tailrace.kernels.runtime.cuda.driver import Context, Status, checked
from tailrace.kernels.runtime.streams import Event, Graph, Stream

if TYPE_CHECKING:
    from tailrace.kernels.runtime.cuda.device import CudaDevice

_UNTIMED = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
_SLEEPING = int(driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC)


class CudaEvent(Event):
    """A CUDA event. Handles are reused, since calls to the driver are slow during an upload."""

    MOST_IDLE = 1024
    handle: Any = None

    def __init__(self, context: Context, timing: bool, sleeps: bool) -> None:
        self._context, self.is_timed, self._destroy = context, timing, driver.cuEventDestroy
        flags = _UNTIMED * (not timing) | _SLEEPING * sleeps
        self._idle = context.idle_events[flags]
        try:
            self.handle = self._idle.pop()
        except IndexError:
            self.handle = context.call(driver.cuEventCreate, flags)

    def __del__(self) -> None:
        if self.handle is not None:
            (self._idle.append if len(self._idle) < self.MOST_IDLE else self._destroy)(self.handle)

    @property
    def ptr(self) -> int:
        return int(self.handle)

    def synchronize(self) -> None:
        self._context.call(driver.cuEventSynchronize, self.handle)

    def is_done(self) -> bool:
        result = self._context.attempt(driver.cuEventQuery, self.handle)
        if result[0] == Status.CUDA_ERROR_NOT_READY:
            return False
        checked(result, "cuEventQuery")
        return True

    def _seconds_since(self, start: CudaEvent) -> float:
        return float(self._context.call(driver.cuEventElapsedTime, start.handle, self.handle)) / 1e3


class CudaStream(Stream):
    device: CudaDevice
    is_independent = False

    def __init__(
        self, device: CudaDevice, native: Any, priority: int = 0, holds_arguments: bool = False
    ) -> None:
        super().__init__(device, priority, holds_arguments)
        self.native, self.handle = native, driver.CUstream(native.ptr)
        self.ptr: int = native.ptr

    def __enter__(self) -> Self:
        if self.is_independent:
            # The pool reuses the block's arrays in this stream's order, which the default stream
            # ignores. So the default stream must now hold its arguments too.
            self.device.default_stream.holds_arguments = True
        return super().__enter__()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device.ordinal), self.native:
            yield

    def _record(self, timing: bool, sleeps: bool) -> Event:
        event = CudaEvent(self.device.context, timing, sleeps)
        self.device.context.call(driver.cuEventRecord, event.handle, self.handle)
        return event

    def _wait(self, event: Any) -> None:
        if not isinstance(event, CudaEvent):
            raise UsageError("a GPU's stream can wait only for a GPU's stream or event")
        self.device.context.call(driver.cuStreamWaitEvent, self.handle, event.handle, 0)

    def _synchronize(self) -> None:
        result = self.device.context.attempt(driver.cuStreamSynchronize, self.handle)
        checked(result, "work on the device")


class CudaGraph(Graph):
    device: CudaDevice

    @contextlib.contextmanager
    def capturing(self, stream: CudaStream) -> Iterator[None]:
        allocate = cupy.cuda.get_allocator()

        def holding(nbytes: int) -> Any:
            self.held.append(allocate(nbytes))
            return self.held[-1]

        with self.device.no_unloading(), cupy.cuda.using_allocator(holding):
            stream.native.begin_capture()
            try:
                yield
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    stream.native.end_capture()
                raise
            try:
                self._native = stream.native.end_capture()
            except RuntimeError as error:
                raise DeviceError(f"the graph could not be captured: {error}") from None

    def _replay(self, stream: CudaStream) -> None:
        executable = driver.CUgraphExec(self._native.graphExec)
        self.device.context.call(driver.cuGraphLaunch, executable, stream.handle)
