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
    # The run may go on before its table is stored: that surely fits, or no other task follows.
    can_end_early: bool = False
    # Its only tables are sides, which every worker is to get, so they must not decide its place.
    is_spread: bool = False


@dataclass(eq=False)
class Submitted:
    """A call that an executor has taken."""

    call: Call
    table: Handle | None = None  # of what it keeps, once it has ended with a summary


class Interrupted(NamedTuple):
    """A task did not end, which may be no fault of its own."""

    cause: str
    deaths: int  # how many workers died with it on them
    may_have_run: bool = True  # if not, it is one of its inputs that is gone


class Restarted(NamedTuple):
    """A task left its device unusable, and a new worker has replaced that one."""

    message: str


Ending = Summary | TailraceError | Interrupted | Restarted


class Executor(ABC):
    """One run's access to workers. It decides where a task runs; the run decides what runs."""

    workers: Sequence[WorkerInfo]  # as they were when the run began

    @property
    def spread(self) -> int:
        """How many workers the input is cut for."""
        return len(self.workers)

    @property
    def worker_count(self) -> int:
        """How many there are now, as far as is known."""
        return len(self.workers)

    def holders(self, handles: Sequence[Handle]) -> Sequence[Hashable]:
        """The worker that has each table, or None if that is unknown or makes no difference."""
        return [None] * len(handles)

    def is_lost(self, handle: Handle) -> bool:
        """Whether the table has gone with a worker, and the executor cannot make it again."""
        return False

    @abstractmethod
    def submit(self, call: Call) -> Submitted:
        """Takes a task, without waiting for it."""

    @abstractmethod
    def first(self, running: Collection[Submitted]) -> tuple[Submitted, Ending]:
        """Waits for one of them to end. The oldest comes first in `running`."""

    @abstractmethod
    def put(self, table: Table) -> Handle:
        """Gives a table in host memory to a worker."""

    @abstractmethod
    def fetch(self, handles: Sequence[Handle], schema: pa.Schema) -> Table:
        """A copy of those tables, end to end, on this process's device."""

    def running(self) -> AbstractContextManager[None]:
        """Surrounds a run's tasks. If it fails, all that was submitted inside is dropped."""
        return nullcontext()
