"""Keeping a few tasks in flight, and trying them again when workers die.

Dask blames a death on every task that was queued on the worker. So a task that has seen two deaths
runs alone, and only then can it be found guilty.
"""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from distributed import KilledWorker

from tailrace.kernels.errors import DeviceLostError, TailraceError
from tailrace.pipeline.cluster.summaries import Slot
from tailrace.pipeline.cluster.watch import Watch, as_ours
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs.sinks import Summary

_TASKS_PER_WORKER = 2
GUILTY_DEATHS = 3


class Partial(NamedTuple):
    """An aggregate of some partitions."""

    numbers: Sequence[int]
    tally: Tally
    table: Path | Any  # where it is saved, or its future
    level: int = 0  # in the tree of merges


@dataclass(eq=False)
class Task:
    numbers: Sequence[int]  # of its partitions
    inputs: Sequence[Partial] = ()  # for a merge
    is_last: bool = False
    is_joined: bool = False  # one read serves all its partitions
    deaths: int = 0
    has_lost_a_device: bool = False

    @property
    def is_divisible(self) -> bool:
        return len(self.numbers) > 1 and not self.inputs


class Attempt(NamedTuple):
    task: Task
    future: Any  # of its summary; or, if that comes to a slot, of the table that it keeps
    slot: Slot | None
    is_alone: bool = False

    @property
    def table(self) -> Any:
        return self.future if self.slot else None


class Done(NamedTuple):
    task: Task
    summary: Summary
    table: Any


class Failed(NamedTuple):
    task: Task
    error: TailraceError


class Killed(NamedTuple):
    """It keeps killing workers; or, if it is divisible, one of its partitions may have."""

    task: Task


class Lost(NamedTuple):
    """A merge whose inputs are gone."""

    task: Task


class Dispatcher:
    def __init__(
        self,
        watch: Watch,
        workers: int,
        submit: Callable[[Task], Attempt],
        on_retry: Callable[[Task, str], None],
    ) -> None:
        self.waiting: deque[Task] = deque()
        self.horizon = sys.maxsize  # no later partition is started
        self.window: int | None = None
        self._watch, self._workers = watch, workers
        self._submit, self._on_retry = submit, on_retry
        self._running: dict[Future[Any], Attempt] = {}
        self._suspects: list[Task] = []
        self._has_found_a_cause = False

    def __len__(self) -> int:
        return len(self.waiting) + len(self._running) + len(self._suspects)

    def fill(self) -> None:
        if self._suspects or any(attempt.is_alone for attempt in self._running.values()):
            return
        workers = self._watch.worker_count or self._workers
        while self.waiting and len(self._running) < (self.window or workers * _TASKS_PER_WORKER):
            if self.waiting[0].numbers[0] > self.horizon:
                return
            self._start(self.waiting.popleft())

    def last_tables(self) -> list[Any]:
        """The futures of what is running, if nothing else is left to start."""
        is_all = not (self.waiting or self._suspects)
        return [attempt.table for attempt in self._running.values()] if is_all else []

    def next(self) -> Done | Failed | Killed | Lost:
        while True:
            self.fill()
            if not self._running:
                # The first is the likeliest, and need not run again if all the others pass.
                self._suspects.sort(key=lambda task: task.numbers[0])
                task = self._suspects.pop()
                if task.deaths >= GUILTY_DEATHS and not (self._suspects or self._has_found_a_cause):
                    self._has_found_a_cause = True
                    return Killed(task)
                self._start(task, is_alone=True)
            fetch = self._watch.first(self._running)
            if event := self._settle(self._running.pop(fetch), fetch.result()):
                return event

    def _start(self, task: Task, is_alone: bool = False) -> None:
        attempt = self._submit(task)._replace(is_alone=is_alone)
        watch, slot = self._watch, attempt.slot
        ended = watch.ending(attempt.future) if slot else watch.fetch(attempt.future)
        # A joined read fits its worker easily, so we need not wait for Dask to store it.
        self._running[_first_of(ended, slot.filled) if slot and task.is_joined else ended] = attempt

    def _settle(self, attempt: Attempt, found: Any) -> Done | Failed | Killed | Lost | None:
        task = attempt.task
        if not isinstance(found, BaseException):
            return Done(task, attempt.slot.summary() if attempt.slot else found, attempt.table)
        if isinstance(found, CancelledError | KilledWorker):
            return self._after_death(attempt, found)
        if isinstance(found, DeviceLostError) and found.restarting:
            self._has_found_a_cause = True
            self._watch.wait_for_workers(without=[found.restarting])
            if not task.has_lost_a_device:
                task.has_lost_a_device = True
                self._on_retry(task, "a device fault restarted a worker")
                self.waiting.appendleft(task)
                return None
        return Failed(task, as_ours(found))

    def _after_death(self, attempt: Attempt, error: Exception) -> Killed | Lost | None:
        task, own = attempt.task, attempt.future.key
        self._watch.check()  # losing the scheduler cancels futures too
        if task.inputs and not (isinstance(error, KilledWorker) and error.task == own):
            return Lost(task)
        task.deaths += error.allowed_failures + 1 if isinstance(error, KilledWorker) else 1
        if attempt.is_alone and task.deaths >= GUILTY_DEATHS:
            self._has_found_a_cause = True
            return Killed(task)
        self._on_retry(task, "a worker died")
        if task.is_divisible:
            return Killed(task)
        if task.deaths == 1:
            self.waiting.appendleft(task)
        else:
            self._suspects.append(task)
        return None


def _first_of(*futures: Future[Any]) -> Future[Any]:
    first: Future[Any] = Future()

    def settle(done: Future[Any]) -> None:
        with contextlib.suppress(InvalidStateError):
            first.set_result(CancelledError() if done.cancelled() else done.result())

    for future in futures:
        future.add_done_callback(settle)
    return first
