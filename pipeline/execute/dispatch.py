"""Keeping a few tasks in flight on each worker, and trying them again when workers die.

When a worker dies, any task that was queued on it may be the cause. So a task that has seen two
deaths runs alone, and only then can it be blamed.
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.kernels.errors import DeviceError, TailraceError
from tailrace.pipeline.execute.executor import (
    Call,
    Ending,
    Executor,
    Interrupted,
    Restarted,
    Submitted,
)
from tailrace.pipeline.execute.tasks import Summary
from tailrace.pipeline.inputs.source import Handle
from tailrace.pipeline.outputs.sinks import Partial

_TASKS_PER_WORKER = 2
# A task that has seen this many deaths is not tried again.
GUILTY_DEATHS = 3


@dataclass(eq=False)
class Task:
    """Some partitions to process or partial tables to merge, with a record of its attempts."""

    numbers: Sequence[int]  # the numbers of the partitions that it covers
    inputs: Sequence[Partial] = ()  # the partial tables, if it is a merge
    is_last: bool = False  # it finishes the reduction
    is_joined: bool = False  # one read serves all its partitions
    holder: Hashable = None  # the worker that has its partitions, if they are persisted
    deaths: int = 0
    has_lost_a_device: bool = False

    @property
    def is_divisible(self) -> bool:
        return len(self.numbers) > 1 and not self.inputs


class Done(NamedTuple):
    """A task has succeeded. `table` is the handle of what it has kept, if anything."""

    task: Task
    summary: Summary
    table: Handle | None


class Failed(NamedTuple):
    """A task has raised an error, and the dispatcher will not try it again."""

    task: Task
    error: TailraceError


class Killed(NamedTuple):
    """The task keeps killing workers or, if it is divisible, one of its partitions may have."""

    task: Task


class Lost(NamedTuple):
    """A merge cannot run, because its inputs have gone with a worker."""

    task: Task


Event = Done | Failed | Killed | Lost


class Dispatcher:
    """Submits queued tasks as workers have room, and retries those that a fault interrupts.

    `next` returns an `Event` for each task that ends or needs a decision of the `Schedule`. The
    dispatcher's length is the number of tasks that have not ended.
    """

    def __init__(
        self,
        executor: Executor,
        call_of: Callable[[Task], Call],
        on_retry: Callable[[Task, str], None],
        writing: int = 0,
    ) -> None:
        """Each worker gets `writing` extra tasks, since that many may only be waiting to write."""
        self._per_worker = _TASKS_PER_WORKER + writing
        self.horizon = sys.maxsize  # no partition with a higher number is started
        # If set, it is the most tasks in flight on all workers together.
        self.window: int | None = None
        self._executor, self._call_of, self._on_retry = executor, call_of, on_retry
        # Each holder has its own queue, so that one worker's backlog leaves no other idle.
        self._waiting: dict[Hashable, deque[Task]] = defaultdict(deque)
        self._running: dict[Submitted, Task] = {}
        self._suspects: list[Task] = []
        self._alone: Task | None = None
        self._has_found_a_cause = False

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values())) + len(self._running) + len(self._suspects)

    def add(self, task: Task) -> None:
        self._waiting[task.holder].append(task)

    def add_first(self, task: Task) -> None:
        self._waiting[task.holder].appendleft(task)

    def fill(self) -> None:
        """Submits as many waiting tasks as there is room for, unless a suspect must run alone."""
        if self._suspects or self._alone:
            return
        room = self.window or self._executor.worker_count * self._per_worker
        while len(self._running) < room and (task := self._take_next()):
            self._start(task)

    def next(self) -> Event:
        """Runs tasks until there is an event to report."""
        while True:
            self.fill()
            if not self._running:
                # The first suspect is the likeliest cause, so it is left for last. If all the
                # others pass, it need not run again.
                self._suspects.sort(key=lambda task: task.numbers[0])
                task = self._suspects.pop()
                if task.deaths >= GUILTY_DEATHS and not (self._suspects or self._has_found_a_cause):
                    self._has_found_a_cause = True
                    return Killed(task)
                self._alone = task
                self._start(task)
            submitted, ending = self._executor.first(self._running)
            event = self._settle(self._running.pop(submitted), ending, submitted.table)
            self._alone = None
            if event:
                return event

    def abandon(self) -> None:
        """Drops the tasks that have not begun, and waits for the others, however they end."""
        self._waiting.clear()
        self._suspects.clear()
        while self._running:
            del self._running[self._executor.first(self._running)[0]]

    def _take_next(self) -> Task | None:
        loads = Counter(task.holder for task in self._running.values())
        ready = [
            queue
            for holder, queue in self._waiting.items()
            if queue and queue[0].numbers[0] <= self.horizon
            if holder is None or loads[holder] < self._per_worker
        ]
        return min(ready, key=lambda queue: queue[0].numbers[0]).popleft() if ready else None

    def _start(self, task: Task) -> None:
        self._running[self._executor.submit(self._call_of(task))] = task

    def _settle(self, task: Task, ending: Ending, table: Handle | None) -> Event | None:
        if isinstance(ending, Summary):
            return Done(task, ending, table)
        if isinstance(ending, Interrupted):
            return self._after_interruption(task, ending)
        if not isinstance(ending, Restarted):
            return Failed(task, ending)
        self._has_found_a_cause = True
        if task.has_lost_a_device:
            return Failed(task, DeviceError(ending.message))
        task.has_lost_a_device = True
        self._on_retry(task, "a device fault restarted a worker")
        self.add_first(task)
        return None

    def _after_interruption(self, task: Task, ending: Interrupted) -> Killed | Lost | None:
        if task.inputs and not ending.may_have_run:
            return Lost(task)
        task.deaths += ending.deaths
        if task is self._alone and task.deaths >= GUILTY_DEATHS:
            self._has_found_a_cause = True
            return Killed(task)
        self._on_retry(task, ending.cause)
        if task.is_divisible and ending.deaths:
            self._has_found_a_cause = True  # so no other task is blamed without a run alone
            return Killed(task)
        if task.deaths <= 1:
            self.add_first(task)
        else:
            self._suspects.append(task)
        return None
