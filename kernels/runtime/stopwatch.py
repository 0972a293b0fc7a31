"""Measuring a thread's wall time by stage. While an inner stage runs, the outer one is paused."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar

_running: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


class Stopwatch:
    """The seconds that one thread has spent in each stage so far."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.stage, self._since = "other", time.perf_counter()

    def switch(self, stage: str) -> str:
        """Starts another stage, and returns the one that was running."""
        now, before = time.perf_counter(), self.stage
        self.seconds[before] += now - self._since
        self.stage, self._since = stage, now
        return before


@contextlib.contextmanager
def timing() -> Iterator[Stopwatch]:
    watch = Stopwatch()
    token = _running.set(watch)
    try:
        yield watch
    finally:
        watch.switch(watch.stage)
        _running.reset(token)


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    watch = _running.get()
    outer = watch.switch(name) if watch else ""
    try:
        yield
    finally:
        if watch:
            watch.switch(outer)


def charge(name: str, seconds: float) -> None:
    """Moves some of the running stage's time to another."""
    if watch := _running.get():
        watch.seconds[watch.stage] -= seconds
        watch.seconds[name] += seconds


def current_stage() -> str | None:
    watch = _running.get()
    return watch.stage if watch else None
