"""A stage's tasks: which there are, and what follows when one ends.

A task reads one partition, or several small ones, applies the steps and gives its tables to the
sink. If the stage has a reduction it gives a partial table, and a tree of merges makes those one.
"""

from __future__ import annotations

import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from tailrace.kernels.errors import (
    ClusterError,
    CompileError,
    DeviceLostError,
    TailraceError,
    UsageError,
    WriteError,
)
from tailrace.pipeline.execute import tasks
from tailrace.pipeline.execute.dispatch import (
    GUILTY_DEATHS,
    Dispatcher,
    Done,
    Event,
    Failed,
    Lost,
    Task,
)
from tailrace.pipeline.execute.executor import Call, Executor
from tailrace.pipeline.execute.layout import MERGED_TOGETHER, Layout
from tailrace.pipeline.inputs.source import Handle, Partition
from tailrace.pipeline.job.progress import Progress
from tailrace.pipeline.job.usage import Tally, Usage
from tailrace.pipeline.outputs.background import MOST_WRITES
from tailrace.pipeline.outputs.sinks import Outcome, Partial

# These are no partition's fault, so skipping one would not help.
_FATAL = (ClusterError, CompileError, DeviceLostError, UsageError, WriteError)


class Finished(NamedTuple):
    """The tables of the result that one task made."""

    outcomes: dict[int, Outcome]  # by their numbers, in order
    table: Handle | None  # all of them end to end, if they were kept


class Schedule:
    """Runs one chain of stages. `spec` is what all its tasks have in common."""

    def __init__(
        self,
        executor: Executor,
        spec: tasks.TaskSpec,
        layout: Layout,
        sides: Mapping[str, Handle],
        progress: Progress,
        skips: bool,
    ) -> None:
        self.usage, self.skipped = Usage(), dict[int, str]()
        self._executor, self._layout, self._sides = executor, layout, sides
        self._spec = spec._replace(side_names=list(sides))
        self._progress, self._skips = progress, skips
        # In a cycle, this would keep persisted inputs on their devices until a garbage collection.
        weak = weakref.proxy(self)
        self._dispatcher = Dispatcher(
            executor,
            functools.partial(Schedule._call_of, weak),
            functools.partial(Schedule._on_retry, weak),
            _writing_tasks(spec),
        )
        self._levels: dict[int, list[Partial]] = defaultdict(list)
        self._losses: Counter[int] = Counter()

    def run(self) -> Generator[Finished, None, None]:
        """Gives the result's tables as their tasks end."""
        return self._run(self._layout.groups, self._layout.are_joined)

    def run_in_order(self, prefetch: int) -> Generator[Finished, None, None]:
        """Gives one table at a time, with at most `prefetch` started beyond the last one given."""
        if self._spec.work.reduction:
            yield from self.run()
            return
        dispatcher, early, due = self._dispatcher, dict[int, Finished](), 0
        dispatcher.horizon, dispatcher.window = prefetch, prefetch + 1
        running = self._run([[number] for number in range(len(self._layout.partitions))], False)
        try:
            for finished in running:
                early[min(finished.outcomes)] = finished
                del finished
                while due in early:
                    yield early.pop(due)
                    due += 1
                    dispatcher.horizon = due + prefetch
                    dispatcher.fill()
        finally:
            running.close()

    def _run(
        self, groups: Sequence[Sequence[int]], are_joined: bool
    ) -> Generator[Finished, None, None]:
        dispatcher, saved = self._dispatcher, self._spec.sink.earlier.partials
        is_last = bool(self._spec.work.reduction) and len(groups) == 1 and not saved
        for group, holder in zip(groups, self._holders(group[0] for group in groups), strict=True):
            dispatcher.add(Task(group, (), is_last, are_joined and len(group) > 1, holder))
        for partial in saved:
            self._add_partial(partial)
        while dispatcher or self._add_last_merge():
            if finished := self._follow(dispatcher.next()):
                yield finished
            del finished

    def _holders(self, numbers: Iterable[int]) -> Sequence[Hashable]:
        handles = [self._layout.partitions[number].handle for number in numbers]
        are_held = handles and handles[0] is not None
        return self._executor.holders(handles) if are_held else [None] * len(handles)

    def _follow(self, event: Event) -> Finished | None:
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
            raise _copy(event.error)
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
        sink = self._spec.sink
        self.usage.add(usage)
        if not task.inputs:
            stored = sum(outcome.tally.read.bytes_read for outcome in outcomes)
            self._progress.advance(
                {k: self._layout.partitions[k].rows for k in task.numbers}, stored
            )
        if not self._spec.work.reduction:
            return Finished(dict(zip(task.numbers, outcomes, strict=True)), table)
        tally = Tally.total([*(partial.tally for partial in task.inputs), outcomes[0].tally])
        outcome = outcomes[0]._replace(tally=tally)
        if task.is_last:
            return Finished({0: outcome}, table)
        level = max((partial.level + 1 for partial in task.inputs), default=0)
        partial = Partial(task.numbers, tally, table, level, outcome.origin)
        self._add_partial(sink.commit_partial(partial, outcome, task.inputs))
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

    def _add_merge(self, partials: Sequence[Partial], is_last: bool) -> None:
        numbers = sorted(number for partial in partials for number in partial.numbers)
        self._dispatcher.add_first(Task(numbers, partials, is_last))

    def _divide(self, task: Task, deaths: int) -> None:
        """Each of its partitions gets a task of its own."""
        numbers = task.numbers[::-1]
        for number, holder in zip(numbers, self._holders(numbers), strict=True):
            self._dispatcher.add_first(Task([number], holder=holder, deaths=deaths))

    def _skip(self, task: Task, error: TailraceError) -> None:
        if task.inputs or not self._skips:
            raise _copy(error)
        (number,) = task.numbers
        self.skipped[number] = str(error)
        first, *traceback = str(error).splitlines()
        self._progress.note(" ".join(["Skipped:", first, *traceback[-1:]]))
        self._progress.advance({number: self._layout.partitions[number].rows}, 0)

    def _on_retry(self, task: Task, reason: str) -> None:
        self.usage.task_retries += 1
        self._progress.note(f"Trying {self._described(task)} again: {reason}")

    def _described(self, task: Task) -> str:
        if task.inputs:
            return "a merge of the aggregate"
        more = f" and {len(task.numbers) - 1} more partitions" * task.is_divisible
        return f"{self._layout.partitions[task.numbers[0]]}{more}"

    def _call_of(self, task: Task) -> Call:
        spec, sides = self._spec._replace(is_last=task.is_last), list(self._sides.values())
        work = spec.work
        if work.reduction and not task.is_last:
            spec = spec._replace(sink=spec.sink.for_partials)
        if task.inputs:
            spec = spec._replace(origins=[partial.origin for partial in task.inputs])
            tables = [partial.table for partial in task.inputs]
            label = _label("merge", "all" * task.is_last, spec.sink.name)
            return Call(
                tasks.merge,
                spec,
                [*sides, *tables],
                label,
                is_urgent=True,
                can_end_early=task.is_last,
            )
        partitions = [self._layout.partitions[number] for number in task.numbers]
        spec = spec._replace(pieces=[tasks.Piece(str(item), item.span) for item in partitions])
        names = [step.name for step in (*work.steps, work.reduction) if step]
        label = _label("decode", *names, spec.sink.name)
        if task.is_joined:
            joined = functools.reduce(lambda a, b: cast(Partition, a.then(b)), partitions)
            return Call(tasks.read_joined, spec, [joined], label, can_end_early=True)
        sent = [partition.sent(self._executor.put) for partition in partitions]
        near = None if sent[0] is partitions[0] else sent[0]
        return Call(tasks.process, spec, [*sides, *sent], label, near, can_end_early=task.is_last)


def _writing_tasks(spec: tasks.TaskSpec) -> int:
    """Only a GPU makes parts so much faster than one file takes them."""
    if spec.work.reduction or not spec.sink.writes_in_background:
        return 0
    return MOST_WRITES if spec.work.backend == "cuda" else 1


def _label(*words: str) -> str:
    return "-".join(dict.fromkeys(filter(None, words)))


def _copy(error: TailraceError) -> TailraceError:
    """Raising the error itself would put it in a cycle with the frames that refer to it."""
    return type(error)(str(error))
