"""Streams and events, and the timers and graphs that are built on them."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tailrace.kernels.errors import UsageError

if TYPE_CHECKING:
    from tailrace.kernels.runtime.device import Device

logger = logging.getLogger(__name__)

Found = TypeVar("Found")

# Everything that a stream starts to hold within this time is released after one event.
_HOLD_SECONDS = 0.01


class Event(ABC):
    is_timed: bool

    @abstractmethod
    def synchronize(self) -> None:
        """Waits until all the work that was queued before the event has run.

        >>> device.current_stream().record().synchronize()
        """

    @abstractmethod
    def is_done(self) -> bool:
        """Returns whether all the work that was queued before the event has run, without waiting.

        >>> event = device.current_stream().record()
        >>> event.synchronize()
        >>> event.is_done()
        True
        """

    def seconds_since(self, start: Event) -> float:
        """Waits for both events, and returns the device's time between them.

        Both must have been recorded with `timing=True`.

        >>> start = device.current_stream().record(timing=True)
        >>> add.launch(x, np.int64(3), elements=3)
        >>> seconds = device.current_stream().record(timing=True).seconds_since(start)
        """
        if not (isinstance(start, type(self)) and start.is_timed and self.is_timed):
            raise UsageError("only events of record(timing=True) on one device can be compared")
        start.synchronize()
        self.synchronize()
        return self._seconds_since(start)

    @abstractmethod
    def _seconds_since(self, start: Any) -> float: ...


class Stream(ABC):
    """`with stream:` makes it this thread's current one."""

    def __init__(self, device: Device, priority: int = 0, holds_arguments: bool = False) -> None:
        self.device, self.priority = device, priority
        # The pool makes the reuse of an array safe only on the stream that allocated it, so other
        # streams must hold the arguments of their work until it has run.
        self.holds_arguments = holds_arguments
        self.graph: Graph | None = None  # the graph that is being captured from it
        self._held: list[object] = []
        self._leaving: list[list[object]] = []
        self._is_release_due = False
        self._lock, self._local = threading.RLock(), threading.local()

    def __enter__(self) -> Self:
        self.device.resolve(self)
        stack = contextlib.ExitStack()
        stack.enter_context(self.as_current())
        vars(self._local).setdefault("entered", []).append(stack)
        return self

    def __exit__(self, *_: object) -> None:
        self._local.entered.pop().close()

    def record(self, timing: bool = False) -> Event:
        """Returns an event that is done once all the work that is queued now has run.

        With `timing`, the event can be used in `seconds_since`.

        >>> event = device.stream().record()
        >>> event.synchronize()
        """
        self._refuse_in_capture("an event")
        return self._record(timing, False)

    def record_for_sleeping(self) -> Event:
        """Records an event that a thread can wait for without keeping a core busy."""
        return self._record(False, True)

    def wait(self, other: Stream | Event) -> None:
        """Makes later work on this stream follow an event, or all that another has queued now.

        It is the device that waits, so the call returns at once.

        >>> copying, computing = device.stream(), device.stream()
        >>> device.copy_async(x, device.pinned(3, np.float32), copying)
        >>> computing.wait(copying)
        """
        self._refuse_in_capture("a wait")
        if not isinstance(other, Stream | Event):
            raise UsageError(f"a stream waits for a stream or an event; got {type(other).__name__}")
        self._wait(other.record() if isinstance(other, Stream) else other)

    def synchronize(self) -> None:
        """Waits until all the work that is queued on this stream has run.

        >>> stream = device.stream()
        >>> add.launch(x, np.int64(3), elements=3, stream=stream)
        >>> stream.synchronize()
        """
        self._refuse_in_capture("a wait")
        self._release_after(self._synchronize)

    def when_drained(self, callback: Callable[[], Found]) -> Future[Found]:
        """Calls `callback` once all the work that is queued now has run, and returns its future.

        Callbacks run in order on a thread of the stream's. They may call CUDA, and do not hold the
        stream up.

        >>> device.stream().when_drained(lambda: "done").result()
        'done'
        """
        self._refuse_in_capture("a callback")
        event = self.record_for_sleeping()

        def call() -> Found:
            event.synchronize()
            try:
                return callback()
            except Exception:
                logger.exception("A stream's callback failed")  # its future may never be read
                raise

        return self._waiter.submit(call)

    def drained(self) -> Awaitable[None]:
        """Returns something to `await`, which ends once all the work that is queued now has run.

        >>> import asyncio
        >>> async def finish(stream):
        ...     await stream.drained()
        >>> asyncio.run(finish(device.stream()))
        """
        import asyncio  # it is slow to import, and whoever calls this has done so

        return asyncio.wrap_future(self.when_drained(lambda: None))

    def hold(self, things: object) -> None:
        """Keeps `things` alive until the work that is queued now has run."""
        if self.graph:
            self.graph.held.append(things)
            return
        with self._lock:
            if self._held and self._held[-1] is things:
                return
            self._held.append(things)
            # One release at a time may wait, or a process would end only after a backlog of them.
            was_due, self._is_release_due = self._is_release_due, True
        if not was_due:
            self.device.holding_streams.add(self)
            try:
                self._releaser.submit(self._let_go_later)
            except RuntimeError:  # the interpreter is ending, and starts no more threads
                self._is_release_due = False
                self.synchronize()

    def let_go(self) -> bool:
        """Waits for the stream if it holds arrays, which frees them. Returns whether it did."""
        if holds_any := bool(self._held or any(self._leaving)) and not self.graph:
            self.synchronize()
        return holds_any

    @functools.cached_property
    def _waiter(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "tailrace-callbacks")

    @functools.cached_property
    def _releaser(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "tailrace-release")

    def _let_go_later(self) -> None:
        time.sleep(_HOLD_SECONDS)
        self._is_release_due = False  # this comes first, so that nothing held later is missed
        self._release_after(lambda: self.record_for_sleeping().synchronize())

    def _release_after(self, wait: Callable[[], None]) -> None:
        """Calls `wait` and then drops all that was held before, even if another thread is still
        waiting for some of it.
        """
        with self._lock:
            batches = self._leaving = [*filter(None, self._leaving), self._held]
            self._held = []
        try:
            wait()
        finally:
            for batch in batches:
                batch.clear()

    def _refuse_in_capture(self, what: str) -> None:
        if self.graph:
            raise UsageError(f"{what} cannot be captured in a graph")

    @abstractmethod
    def as_current(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _record(self, timing: bool, sleeps: bool) -> Event:
        """Records an event. With `sleeps`, waiting for it keeps no core busy."""

    @abstractmethod
    def _wait(self, event: Any) -> None: ...

    @abstractmethod
    def _synchronize(self) -> None: ...


class Timer:
    """The device's time between the start and the end of a `with` block."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._events = stream, list[Event]()

    def __enter__(self) -> Self:
        self._events = [self._stream.record(timing=True)]
        return self

    def __exit__(self, *_: object) -> None:
        self._events.append(self._stream.record(timing=True))

    @property
    def seconds(self) -> float:
        """The device's time for the block's work. Read it after the block; it waits for that work.

        >>> with device.timer() as timer:
        ...     add.launch(x, np.int64(3), elements=3)
        >>> seconds = timer.seconds
        """
        if len(self._events) < 2:
            raise UsageError("a timer can be read only after its `with` block")
        return self._events[1].seconds_since(self._events[0])


class Graph(ABC):
    """Captured work. It keeps every array and kernel that it uses alive."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.held: list[object] = []
        self.is_complete = False

    def replay(self, stream: Stream | None = None) -> None:
        """Queues the captured work again, on whatever its arrays hold by then.

        >>> with device.capture() as graph:
        ...     add.launch(x, np.int64(3), elements=3)
        >>> graph.replay()
        >>> graph.replay()
        >>> device.download(x).tolist()
        [2.0, 2.0, 2.0]
        """
        if not self.is_complete:
            raise UsageError("a graph can be replayed only after its capture has ended well")
        self.device.refuse_in_capture("a replay")
        stream = self.device.resolve(stream)
        with self.device.bracket("graph", 0, stream):
            self._replay(stream)
        stream.hold(self)

    @abstractmethod
    def capturing(self, stream: Any) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _replay(self, stream: Any) -> None: ...
