"""What a run asks of whatever runs its tasks: a Dask cluster, or this process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import TailraceError
from tailrace.pipeline.execute.tasks import Summary, TaskResult, TaskSpec
from tailrace.pipeline.execute.workers import WorkerInfo
from tailrace.pipeline.inputs.source import Handle


class Call(NamedTuple):
    """A task to run: `function(spec, *arguments)`, with each handle replaced by its table."""

    function: Callable[..., TaskResult]
    spec: TaskSpec
    arguments: Sequence[Any]
    label: str  # what it does, for people to read
    near: Handle | None = None  # it must run where this table is
    is_urgent: bool = False  # it frees memory, so it goes before others
    # The run need not wait for its table to be stored: that surely fits, or no task follows.
    can_end_early: bool = False
    # Its only tables are sides. Every worker gets those, so they must not decide where it runs.
    is_spread: bool = False


@dataclass(eq=False)
class Submitted:
    """A call that an executor has taken."""

    call: Call
    table: Handle | None = None  # the table that the task has kept, once it has succeeded


class Interrupted(NamedTuple):
    """A task was cut short, perhaps through no fault of its own."""

    cause: str
    deaths: int  # how many workers died with it on them
    may_have_run: bool = True  # it is False if one of the task's inputs is gone


class Restarted(NamedTuple):
    """A task left its device unusable, and a new worker has replaced that one."""

    message: str


Ending = Summary | TailraceError | Interrupted | Restarted


class Executor(ABC):
    """One run's access to workers. It decides where a task runs; the run decides what runs.

    Tables stay on the workers, and the run refers to them by a `Handle`: a Dask future or, with the
    local executor, the table itself.
    """

    workers: Sequence[WorkerInfo]  # as they were when the run began

    @property
    def spread(self) -> int:
        """The number of workers that the input is partitioned for."""
        return len(self.workers)

    @property
    def worker_count(self) -> int:
        """The number of workers now, which falls if some die."""
        return len(self.workers)

    def holders(self, handles: Sequence[Handle]) -> Sequence[Hashable]:
        """Returns the worker that has each table, or None if that is unknown or does not matter."""
        return [None] * len(handles)

    def is_lost(self, handle: Handle) -> bool:
        """Whether the table has gone with a worker, and the executor cannot make it again."""
        return False

    @abstractmethod
    def submit(self, call: Call) -> Submitted:
        """Takes a task, without waiting for it."""

    @abstractmethod
    def first(self, running: Collection[Submitted]) -> tuple[Submitted, Ending]:
        """Waits for one of the `running` tasks to end. The caller lists them oldest first."""

    @abstractmethod
    def put(self, table: Table) -> Handle:
        """Gives a table in host memory to a worker."""

    @abstractmethod
    def fetch(self, handles: Sequence[Handle], schema: pa.Schema) -> Table:
        """Returns a copy of those tables, concatenated, on this process's device."""

    def running(self) -> AbstractContextManager[None]:
        """Surrounds a run's tasks. If the run fails, all that was submitted inside is dropped."""
        return nullcontext()
