"""Launch strategies: what happens around each launch and library call of this thread."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from tailrace.kernels.runtime.stopwatch import current_stage

if TYPE_CHECKING:
    from tailrace.kernels.runtime.streams import Event, Stream


_OPEN_EVENTS = 1024


class LaunchStrategy(Protocol):
    def __call__(self, name: str, length: int, stream: Stream) -> AbstractContextManager[object]:
        """The work is queued on `stream` inside the block."""


Strategy = TypeVar("Strategy", bound=LaunchStrategy)
current: ContextVar[LaunchStrategy | None] = ContextVar("launch strategy", default=None)


class Launch(NamedTuple):
    name: str
    length: int  # its elements or, if it was given a grid, its threads
    seconds: float  # on the device
    stage: str | None  # of a job


class Trace:
    """Puts events around each launch, and waits for them only when it is read."""

    def __init__(self) -> None:
        self._launches: list[Launch] = []
        self._queued: deque[tuple[Launch, Event, Event]] = deque()

    @contextlib.contextmanager
    def __call__(self, name: str, length: int, stream: Stream) -> Iterator[None]:
        with stream.device.annotation(name):
            start = stream.record(timing=True)
            yield
            stop = stream.record(timing=True)
        self._queued.append((Launch(name, length, 0.0, current_stage()), start, stop))
        while len(self._queued) > _OPEN_EVENTS and self._queued[0][2].is_done():
            self._read_one()

    @property
    def launches(self) -> list[Launch]:
        """The launches so far, each with its `name`, `length` and `seconds`. It waits for them.

        >>> with device.trace() as trace:
        ...     add.launch(x, np.int64(3), elements=3)
        >>> trace.launches[0].name
        'add'
        """
        while self._queued:
            self._read_one()
        return list(self._launches)

    def _read_one(self) -> None:
        launch, start, stop = self._queued.popleft()
        self._launches.append(launch._replace(seconds=stop.seconds_since(start)))


@contextlib.contextmanager
def using(strategy: Strategy) -> Iterator[Strategy]:
    token = current.set(strategy)
    try:
        yield strategy
    finally:
        current.reset(token)
