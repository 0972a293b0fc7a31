"""Launch strategies: what happens around each launch and library call of this thread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from tailrace.kernels.runtime.stopwatch import current_stage

if TYPE_CHECKING:
    from tailrace.kernels.runtime.device import Event, Stream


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
        self._queued: list[tuple[Launch, Event, Event]] = []

    @contextlib.contextmanager
    def __call__(self, name: str, length: int, stream: Stream) -> Iterator[None]:
        start = stream.record(timing=True)
        yield
        launch = Launch(name, length, 0.0, current_stage())
        self._queued.append((launch, start, stream.record(timing=True)))

    @property
    def launches(self) -> list[Launch]:
        queued, self._queued = self._queued, []
        self._launches += [
            launch._replace(seconds=stop.seconds_since(start)) for launch, start, stop in queued
        ]
        return list(self._launches)


@contextlib.contextmanager
def using(strategy: Strategy) -> Iterator[Strategy]:
    token = current.set(strategy)
    try:
        yield strategy
    finally:
        current.reset(token)
