"""Submitting the tasks, a few at a time so that finished tables do not pile up on the devices.

A partition's first task reads it and applies the steps, and returns a table that stays on its
device. In a job that aggregates, a tree of merges makes those into one. A last task then writes or
summarises each table, and only its small outcome comes back.
"""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

from distributed import Client, KilledWorker, as_completed

from tailrace.kernels.errors import TailraceError
from tailrace.pipeline import tasks
from tailrace.pipeline.inputs.source import Partition
from tailrace.pipeline.tasks import Outcome, Work

_PARTITIONS_PER_WORKER = 2
MERGED_TOGETHER = 8


class Ending(NamedTuple):
    """The last task: `function(table, *arguments(the table's number))`."""

    function: Callable[..., Outcome]
    arguments: Callable[[int], Sequence[object]] = lambda number: ()


class Finished(NamedTuple):
    number: int
    outcome: Outcome
    table: Any  # a future; the table lives as long as it does


class Graph:
    def __init__(
        self, client: Client, workers: int, work: Work, partitions: Sequence[Partition]
    ) -> None:
        self.work, self.partitions = work, partitions
        self._client, self._window = client, workers * _PARTITIONS_PER_WORKER
        # Dask takes a key that it still holds for a result that it already has.
        self._token = uuid.uuid4().hex[:8]
        self._label = "-".join(
            ["decode", *dict.fromkeys(s.name for s in work.steps[: work.split + 1])]
        )

    @property
    def table_count(self) -> int:
        return 1 if self.work.aggregate else len(self.partitions)

    def run(
        self, ending: Ending, advance: Callable[[int], None], prefetch: int | None = None
    ) -> Generator[Finished, None, None]:
        """In the order of finishing; or, with `prefetch`, in order and at most that many ahead.

        `advance` gets the input rows of each partition that is done.
        """
        unreported = dict(enumerate(partition.rows for partition in self.partitions))

        def done(number: int) -> None:
            for key in list(unreported) if number < 0 else [number]:
                advance(unreported.pop(key))

        waiting = enumerate(self._merged(done) if self.work.aggregate else self._processed())
        running: dict[Any, tuple[int, Any]] = {}
        finishing = as_completed(loop=self._client.loop)

        def submit(count: int) -> None:
            for number, table in itertools.islice(waiting, count):
                arguments = table, *ending.arguments(number)
                last = self._submit(ending.function, number, *arguments, priority=1)
                running[last] = number, table
                if prefetch is None:
                    finishing.add(last)

        try:
            submit(self._window if prefetch is None else prefetch + 1)
            while running:
                future = next(finishing if prefetch is None else iter(running))
                outcome = self._result(future)
                number, table = running.pop(future)
                done(-1 if self.work.aggregate else number)
                yield Finished(number, outcome, table)
                del future, table
                submit(1)
        finally:
            if running:
                self._client.cancel([*running, *(table for _, table in running.values())])

    def _processed(self) -> Iterator[Any]:
        for number, partition in enumerate(self.partitions):
            arguments = self.work, partition.sent(self._client), str(partition)
            yield self._submit(tasks.process, number, *arguments, label=self._label)

    def _merged(self, done: Callable[[int], None]) -> Iterator[Any]:
        """The one table of a job that aggregates. A merge is submitted before its inputs exist."""
        levels: list[list[Any]] = [[]]
        numbers, finishing = itertools.count(), as_completed(loop=self._client.loop)
        for number, partial in enumerate(self._processed()):
            levels[0].append(partial)
            finishing.add(partial)
            for level, waiting in enumerate(levels):
                if len(waiting) == MERGED_TOGETHER and number + 1 < len(self.partitions):
                    levels += [[]] * (level + 1 == len(levels))
                    merged = self._submit(
                        tasks.merge, next(numbers), self.work, *waiting, priority=1
                    )
                    levels[level + 1].append(merged)
                    waiting.clear()
            if self._window <= number + 1 < len(self.partitions):
                finished = next(finishing)
                if finished.status != "finished":
                    self._result(finished)
                done(finished.key[1])
        partials = [partial for waiting in levels for partial in waiting]
        last = self._submit(tasks.finish, 0, self.work, *partials, label="merge-all")
        del levels, partials, finishing
        yield last

    def _submit(
        self,
        function: Callable[..., Any],
        number: int,
        *arguments: object,
        label: str = "",
        priority: int = 0,
    ) -> Any:
        key = f"{label or function.__name__}-{self._token}", number
        return self._client.submit(function, *arguments, key=key, priority=priority)

    def _result(self, future: Any) -> Outcome:
        try:
            outcome: Outcome = future.result()
        except TailraceError as error:
            raise type(error)(str(error)) from None
        except KilledWorker as error:
            label, number = error.args[0]
            is_own = label.startswith(self._label) or not self.work.aggregate
            what = self.partitions[number] if is_own else "the aggregate"
            raise TailraceError(f"workers kept dying on {what}; is there enough memory?") from None
        return outcome
