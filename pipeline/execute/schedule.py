"""A run's tasks: which there are, and what follows when one ends.

A task reads one partition, or several small ones, applies the steps and ends as its `Ending` says.
In a job that aggregates it ends with a partial table instead, and a tree of merges makes those one.
"""

from __future__ import annotations

import functools
import itertools
import re
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from dask.base import annotate, get_annotations
from distributed import span

from tailrace.kernels.errors import (
    ClusterError,
    CompileError,
    TailraceError,
    UsageError,
    WriteError,
)
from tailrace.pipeline.cluster import summaries
from tailrace.pipeline.cluster.watch import as_ours
from tailrace.pipeline.execute import tasks
from tailrace.pipeline.execute.dispatch import (
    GUILTY_DEATHS,
    Attempt,
    Dispatcher,
    Done,
    Failed,
    Killed,
    Lost,
    Partial,
    Task,
)
from tailrace.pipeline.inputs.source import Partition
from tailrace.pipeline.job.progress import Progress
from tailrace.pipeline.job.usage import Tally, Usage
from tailrace.pipeline.outputs.sinks import Ending, Outcome
from tailrace.pipeline.plan.stage import Work

if TYPE_CHECKING:
    from tailrace.pipeline.cluster.connection import Connection
    from tailrace.pipeline.outputs.delivery import Delivery

MERGED_TOGETHER = 8
# These are no partition's fault, so skipping one would not help.
_FATAL = (ClusterError, CompileError, UsageError, WriteError)


class Finished(NamedTuple):
    """Tables of the result."""

    numbers: Sequence[int]
    outcomes: Sequence[Outcome]
    table: Any  # if they were kept, the future of them end to end; they live as long as it does


class Graph:
    def __init__(
        self,
        connection: Connection,
        work: Work,
        partitions: Sequence[Partition],
        ending: Ending,
        progress: Progress,
        delivery: Delivery | None = None,
        skips: bool = False,
        name: str = "scan",
    ) -> None:
        self.work, self.partitions = work, partitions
        self.usage, self.skipped = Usage(), dict[int, str]()
        self._client, self._watch = connection.client, connection.watch()
        self._ending, self._progress, self._delivery = ending, progress, delivery
        self._skips = skips
        # In a cycle, this would keep persisted inputs on their devices until a garbage collection.
        weak = weakref.proxy(self)
        self._dispatcher = Dispatcher(
            self._watch,
            len(connection.workers),
            functools.partial(Graph._submit, weak),
            functools.partial(Graph._on_retry, weak),
        )
        self._levels: dict[int, list[Partial]] = defaultdict(list)
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        self._anticipated: dict[frozenset[Any], Attempt] = {}
        self._has_anticipated = False
        self._losses: Counter[int] = Counter()
        # Dask takes a key that it still holds for a result that it already has.
        self._token, self._serials = uuid.uuid4().hex[:8], itertools.count()
        with span("tailrace", re.sub(r"[^\w.-]", "_", name)):
            self._annotations = get_annotations()

    def run(
        self, groups: Sequence[Sequence[int]], are_joined: bool = False
    ) -> Generator[Finished, None, None]:
        """In the order of finishing. Each group of partitions is a task."""
        dispatcher, saved = self._dispatcher, self._delivery.partials if self._delivery else []
        is_whole = bool(self.work.aggregate) and len(groups) == 1 and not saved
        dispatcher.waiting.extend(
            Task(group, (), is_whole, are_joined and len(group) > 1) for group in groups
        )
        for partial in saved:
            self._add_partial(partial)
        try:
            while dispatcher or self._add_last_merge():
                dispatcher.fill()
                self._anticipate_last_merge()
                if finished := self._follow(dispatcher.next()):
                    yield finished
                del finished
        except BaseException:
            # Whoever keeps the error keeps these frames, and so would keep the workers' memory.
            for future in list(self._futures):
                future.release()
            raise

    def run_in_order(self, prefetch: int) -> Generator[Finished, None, None]:
        """A partition at a time, with at most `prefetch` started beyond the one last given."""
        dispatcher, early, due = self._dispatcher, dict[int, Finished](), 0
        if not self.work.aggregate:
            dispatcher.horizon, dispatcher.window = prefetch, prefetch + 1
        running = self.run([[number] for number in range(len(self.partitions))])
        try:
            for finished in running:
                early[finished.numbers[0]] = finished
                del finished
                while due in early:
                    yield early.pop(due)
                    due += 1
                    dispatcher.horizon = due + prefetch
                    dispatcher.fill()
        finally:
            running.close()

    def _follow(self, event: Done | Failed | Killed | Lost) -> Finished | None:
        task = event.task
        if isinstance(event, Done):
            return self._done(event)
        if isinstance(event, Lost):
            self._losses.update(task.numbers[:1])
            if self._losses[task.numbers[0]] >= GUILTY_DEATHS:
                raise ClusterError("workers kept dying with the aggregate's partial results")
            self._divide(task, 0)
        elif isinstance(event, Failed) and task.is_joined:
            self._divide(task, 0)
        elif isinstance(event, Failed) and (not self._skips or isinstance(event.error, _FATAL)):
            raise as_ours(event.error)  # a copy, or this frame would hold it in a cycle
        elif task.is_divisible:
            self._divide(task, min(task.deaths, 1))
        elif isinstance(event, Failed):
            self._skip(task, event.error)
        else:
            cause = "it killed its worker each time; it crashes, or needs more host memory"
            self._skip(task, TailraceError(f"{cause} (in {self._described(task)})"))
        return None

    def _done(self, done: Done) -> Finished | None:
        task, (outcomes, usage), table = done
        self.usage.add(usage)
        if not task.inputs:
            stored = sum(outcome.tally.read.bytes_read for outcome in outcomes)
            self._progress.advance({k: self.partitions[k].rows for k in task.numbers}, stored)
        if not self.work.aggregate:
            return Finished(task.numbers, outcomes, table)
        tally = Tally.total([*(partial.tally for partial in task.inputs), outcomes[0].tally])
        outcome = outcomes[0]._replace(tally=tally)
        if task.is_last:
            return Finished([0], [outcome], table)
        level = max((partial.level + 1 for partial in task.inputs), default=0)
        partial = Partial(task.numbers, tally, table, level)
        if self._delivery:
            partial = self._delivery.commit_partial(partial, outcome, task.inputs)
        self._add_partial(partial)
        return None

    def _add_partial(self, partial: Partial) -> None:
        level = self._levels[partial.level]
        level.append(partial)
        if len(level) == MERGED_TOGETHER and self._dispatcher:
            self._add_merge(self._levels.pop(partial.level), is_last=False)

    def _add_last_merge(self) -> bool:
        partials = [partial for level in self._levels.values() for partial in level]
        self._levels.clear()
        if partials:
            self._add_merge(partials, is_last=True)
        return bool(partials)

    def _anticipate_last_merge(self) -> None:
        """Submitted before its inputs exist, it saves a round trip of some 30 ms.

        It is used only if the last merge turns out to have just those inputs.
        """
        if self._delivery or not self.work.aggregate or self._has_anticipated:
            return
        running = self._dispatcher.last_tables()
        tables = [*running, *(item.table for level in self._levels.values() for item in level)]
        if running and 1 < len(tables) <= MERGED_TOGETHER:
            task = Task([], [Partial([], Tally(), table) for table in tables], is_last=True)
            self._anticipated[_inputs_of(task)] = self._submit(task)
            self._has_anticipated = True

    def _add_merge(self, partials: Sequence[Partial], is_last: bool) -> None:
        numbers = sorted(number for partial in partials for number in partial.numbers)
        self._dispatcher.waiting.appendleft(Task(numbers, partials, is_last))

    def _divide(self, task: Task, deaths: int) -> None:
        singles = [Task([number], deaths=deaths) for number in task.numbers]
        self._dispatcher.waiting.extendleft(reversed(singles))

    def _skip(self, task: Task, error: TailraceError) -> None:
        if task.inputs or not self._skips:
            raise as_ours(error)
        (number,) = task.numbers
        self.skipped[number] = str(error)
        first, *traceback = str(error).splitlines()
        self._progress.note(" ".join(["Skipped:", first, *traceback[-1:]]))
        self._progress.advance({number: self.partitions[number].rows}, 0)

    def _on_retry(self, task: Task, reason: str) -> None:
        self.usage.task_retries += 1
        self._progress.note(f"Trying {self._described(task)} again: {reason}")

    def _described(self, task: Task) -> str:
        if task.inputs:
            return "a merge of the aggregate"
        more = f" and {len(task.numbers) - 1} more partitions" * task.is_divisible
        return f"{self.partitions[task.numbers[0]]}{more}"

    def _submit(self, task: Task) -> Attempt:
        if task.is_last and self._anticipated:
            inputs, attempt = self._anticipated.popitem()
            if inputs == _inputs_of(task):
                return attempt._replace(task=task)
        work, ending = self.work, self._ending
        if work.aggregate and not task.is_last:
            ending = self._delivery.saving if self._delivery else Ending()
        order = tasks.TaskSpec(work, ending, task.is_last)
        call: tuple[Any, ...]
        if task.inputs:
            words = ["merge", "all" * task.is_last, ending.name]
            call = tasks.merge, order, *(item.table for item in task.inputs)
        else:
            partitions = [self.partitions[number] for number in task.numbers]
            order = order._replace(pieces=[tasks.Piece(str(p), p.span) for p in partitions])
            words = ["decode", *(step.name for step in work.steps[: work.split + 1]), ending.name]
            if task.is_joined:
                joined = functools.reduce(lambda a, b: cast(Partition, a.then(b)), partitions)
                call = tasks.read_joined, order, joined
            else:
                call = tasks.process, order, *map(self._sent, partitions)
        if self._client.status != "running":
            self._watch.check()
        key = self._key(words)
        slot = summaries.expect(self._client, key) if ending.keeps else None
        return Attempt(task, self._call(key, *call), slot)

    def _sent(self, partition: Partition) -> Any:
        for _ in range(GUILTY_DEATHS):
            try:
                return partition.sent(self._client)
            except OSError:  # its worker died meanwhile
                self._watch.wait_for_workers()
        raise ClusterError(f"no worker could be sent {partition}")

    def _key(self, words: Sequence[str]) -> tuple[str, int]:
        """The words name it on the dashboard."""
        label = "-".join(dict.fromkeys(filter(None, words)))
        return f"{label}-{self._token}", next(self._serials)

    def _call(self, key: object, function: Callable[..., Any], *arguments: object) -> Any:
        with annotate(**self._annotations):
            priority = int(function is tasks.merge)
            future = self._client.submit(function, *arguments, key=key, priority=priority)
        self._futures.add(future)
        return future


def _inputs_of(task: Task) -> frozenset[Any]:
    return frozenset(partial.table for partial in task.inputs)
