"""A stage's tasks: which there are, and what follows when one ends.

A task reads one partition, or several small ones, applies the steps and gives its tables to the
sink. If the stage has a reduction it gives a partial table, and a tree of merges makes those one.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from tailrace.kernels.errors import (
    ClusterError,
    CompileError,
    DeviceLostError,
    DeviceMemoryError,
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
from tailrace.pipeline.execute.layout import Joining, Layout
from tailrace.pipeline.execute.merges import merges_for
from tailrace.pipeline.inputs.joined_partition import JoinedPartition
from tailrace.pipeline.inputs.source import Handle, Partition
from tailrace.pipeline.inputs.surveyed_files import FilePartitions, rows_of
from tailrace.pipeline.job.progress import Progress
from tailrace.pipeline.job.usage import Tally, Usage
from tailrace.pipeline.outputs.background import MOST_WRITES
from tailrace.pipeline.outputs.sinks import Outcome, Partial, Sink
from tailrace.pipeline.plan.faults import explained

# These are no partition's fault, so skipping one would not help.
_FATAL = (ClusterError, CompileError, DeviceLostError, UsageError, WriteError)
_FILES_APART = 16  # after a joined read has failed, this many of its files share a task


class Finished(NamedTuple):
    """The tables of the result that one task made."""

    outcomes: dict[int, Outcome]  # by their numbers, in order
    table: Handle | None  # all of them end to end, if they were kept


class Schedule:
    """Runs one chain of stages, deciding what follows each event of its `Dispatcher`.

    A partial table is queued for a merge. A failed task is divided, skipped or raised. `spec` is
    what all the tasks have in common.
    """

    def __init__(
        self,
        executor: Executor,
        spec: tasks.TaskSpec,
        layout: Layout,
        sides: Callable[[], Mapping[str, Handle]],
        progress: Progress,
        skips: bool,
        too_large: str = "",
    ) -> None:
        """`sides` is called for each task, since a side can be lost and built again.

        `too_large` is the advice for a run whose tables must all fit on one device.
        """
        reduction = spec.work.reduction
        self._too_large = reduction.too_large * reduction.gathers if reduction else too_large
        self.usage, self.skipped = Usage(), dict[int, str]()
        self._executor, self._layout, self._sides = executor, layout, sides
        self._spec, self._progress, self._skips = spec, progress, skips
        self._has_sides = bool(sides())
        self._rows = rows_of(layout.partitions)
        # A reference cycle would keep persisted inputs on their devices until a garbage collection.
        weak = weakref.proxy(self)
        self._dispatcher = Dispatcher(
            executor,
            functools.partial(Schedule._call_of, weak),
            functools.partial(Schedule._on_retry, weak),
            _writing_tasks(spec),
        )
        leaves = [*layout.groups, *(partial.numbers for partial in spec.sink.earlier.partials)]
        starts = [numbers[0] for numbers in leaves]
        self._merges = merges_for(spec.work.reduction, starts, len(layout.partitions))
        self._gathered_rows = self._gathered_bytes = 0
        self._losses: Counter[int] = Counter()

    def run(self) -> Generator[Finished, None, None]:
        """Gives the result's tables as their tasks end."""
        return self._run(self._layout.groups, self._layout.joined)

    def run_in_order(self, prefetch: int) -> Generator[Finished, None, None]:
        """Yields tables in the input's order, starting at most `prefetch` tasks ahead of them."""
        if self._spec.work.reduction:
            yield from self.run()
            return
        dispatcher, early, due = self._dispatcher, dict[int, Finished](), 0
        dispatcher.horizon, dispatcher.window = prefetch, prefetch + 1
        running = self._run([[number] for number in range(len(self._layout.partitions))], ())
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
        self, groups: Sequence[Sequence[int]], joined: Collection[int]
    ) -> Generator[Finished, None, None]:
        dispatcher, saved = self._dispatcher, self._spec.sink.earlier.partials
        is_last = bool(self._spec.work.reduction) and len(groups) == 1 and not saved
        for group, holder in zip(groups, self._holders(group[0] for group in groups), strict=True):
            dispatcher.add(Task(group, (), is_last, group[0] in joined, holder))
        for partial in saved:
            self._add_partial(partial)
        reduction = self._spec.work.reduction
        if reduction and reduction.enough_rows is not None and not is_last:
            self._gather_first(reduction.enough_rows)
        while dispatcher or self._add_last_merge():
            if finished := self._follow(dispatcher.next()):
                yield finished
            del finished

    def _gather_first(self, enough: int) -> None:
        """Runs tasks for a limit, until the first partitions have given `enough` rows.

        Events are handled in the input's order, so a fault in rows that turn out not to be needed
        never counts, however many workers there are.
        """
        dispatcher, partitions = self._dispatcher, self._layout.partitions
        dispatcher.window, early, due = self._executor.worker_count, dict[int, Event](), 0
        while due < len(partitions) and (self._gathered_rows < enough or not self._merges):
            if due not in early:
                event = dispatcher.next()
                early[event.task.numbers[0]] = event
                continue
            event = early.pop(due)
            self._follow(event)
            if isinstance(event, Done) or due in self.skipped:
                due = event.task.numbers[-1] + 1
        dispatcher.abandon()
        dispatcher.window = None
        self.usage.unread_rows += sum(self._rows[due:])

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
                raise ClusterError(
                    f"workers kept dying with the {self._reduction_name}'s partial results"
                )
            self._divide(task, 0)
        elif isinstance(event, Failed) and task.is_joined and self._may_pass_apart(event.error):
            self._divide(task, 0, 1 if self._is_one_file(task) else _FILES_APART)
        elif isinstance(event, Failed) and self._is_full(event.error):
            with explained(if_too_large=self._too_large):
                raise _copy(event.error)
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
            self._progress.advance({k: self._rows[k] for k in task.numbers}, stored)
        if self._too_large and not task.is_last:
            self._count_gathered(outcomes)
        if not self._spec.work.reduction:
            is_one = task.is_joined and self._layout.joining is Joining.STEPS_ONCE
            numbers = task.numbers[:1] if is_one else task.numbers
            return Finished(dict(zip(numbers, outcomes, strict=True)), table)
        tally = Tally.total([*(partial.tally for partial in task.inputs), outcomes[0].tally])
        outcome = outcomes[0]._replace(tally=tally)
        if task.is_last:
            return Finished({0: outcome}, table)
        level = max((partial.level + 1 for partial in task.inputs), default=0)
        partial = Partial(task.numbers, tally, table, level, outcome.origin)
        if not self._spec.work.reduction.gathers:
            partial = sink.commit_partial(partial, outcome, task.inputs)
        self._add_partial(partial)
        return None

    def _count_gathered(self, outcomes: Sequence[Outcome]) -> None:
        """Fails as soon as the tables are too large to put together, before the rest are read."""
        self._gathered_rows += sum(outcome.rows for outcome in outcomes)
        self._gathered_bytes += sum(outcome.nbytes for outcome in outcomes)
        memory = min(worker.device_memory or sys.maxsize for worker in self._executor.workers)
        if 2 * self._gathered_bytes > memory:
            reduction, rows = self._spec.work.reduction, self._gathered_rows
            problem = f"{rows:,} rows take {self._gathered_bytes:,} of a device's {memory:,} bytes"
            with explained(f"{reduction.key}:" if reduction else "", if_too_large=self._too_large):
                raise DeviceMemoryError(f"the first {problem}")

    def _is_full(self, error: TailraceError) -> bool:
        """Whether memory ran out for what the run holds, which is no fault of one partition."""
        return isinstance(error, DeviceMemoryError) and bool(self._too_large or self._has_sides)

    @property
    def _reduction_name(self) -> str:
        return self._spec.work.reduction.name if self._spec.work.reduction else ""

    def _add_partial(self, partial: Partial) -> None:
        if partials := self._merges.add(partial, may_merge=bool(self._dispatcher)):
            self._add_merge(partials, is_last=False)

    def _add_last_merge(self) -> bool:
        if partials := self._merges.rest():
            self._add_merge(partials, is_last=True)
        return bool(partials)

    def _add_merge(self, partials: Sequence[Partial], is_last: bool) -> None:
        numbers = sorted(number for partial in partials for number in partial.numbers)
        self._dispatcher.add_first(Task(numbers, partials, is_last))

    def _may_pass_apart(self, error: TailraceError) -> bool:
        """Whether to try the partitions one by one, which succeeds or names the bad one."""
        return self._layout.joining is not Joining.STEPS_FOR_EACH or isinstance(
            error, tasks.NotJoined
        )

    def _is_one_file(self, task: Task) -> bool:
        first, second = (self._layout.partitions[number] for number in task.numbers[:2])
        return first.then(second) is not None

    def _divide(self, task: Task, deaths: int, size: int = 1) -> None:
        """Replaces a task by tasks of `size` partitions each, which read them one by one."""
        groups = [task.numbers[k : k + size] for k in range(0, len(task.numbers), size)][::-1]
        for group, holder in zip(groups, self._holders(g[0] for g in groups), strict=True):
            self._dispatcher.add_first(Task(group, holder=holder, deaths=deaths))

    def _skip(self, task: Task, error: TailraceError) -> None:
        if task.inputs or not self._skips:
            raise _copy(error)
        (number,) = task.numbers
        self.skipped[number] = str(error)
        first, *traceback = str(error).splitlines()
        self._progress.alert(" ".join(["Skipped:", first, *traceback[-1:]]))
        self._progress.advance({number: self._rows[number]}, 0)

    def _on_retry(self, task: Task, reason: str) -> None:
        self.usage.task_retries += 1
        self._progress.note(f"Trying {self._described(task)} again: {reason}")

    def _described(self, task: Task) -> str:
        if task.inputs:
            return f"a merge of the {self._reduction_name}"
        more = f" and {len(task.numbers) - 1} more partitions" * task.is_divisible
        return f"{self._layout.partitions[task.numbers[0]]}{more}"

    def _call_of(self, task: Task) -> Call:
        work = self._spec.work
        side_names = work.side_names(not task.inputs, task.is_last)
        spec = self._spec._replace(is_last=task.is_last, side_names=side_names)
        by_name = self._sides() if side_names else {}
        sides = [by_name[name] for name in side_names]
        if work.reduction and not task.is_last:
            spec = spec._replace(sink=Sink() if work.reduction.gathers else spec.sink.for_partials)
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
        names = [step.name for step in (*work.steps, work.reduction) if step]
        label = _label("decode", *names, spec.sink.name)
        if task.is_joined:
            return self._joined_call(task, spec, sides, label)
        partitions = [self._layout.partitions[number] for number in task.numbers]
        spec = spec._replace(pieces=[tasks.Piece(str(item), item.span) for item in partitions])
        sent = [partition.sent(self._executor.put) for partition in partitions]
        near = None if sent[0] is partitions[0] else sent[0]
        call = Call(tasks.process, spec, [*sides, *sent], label, near, can_end_early=task.is_last)
        return call._replace(is_spread=bool(sides))

    def _joined_call(
        self, task: Task, spec: tasks.TaskSpec, sides: Sequence[Handle], label: str
    ) -> Call:
        everything, joining = self._layout.partitions, self._layout.joining
        joined: Partition | JoinedPartition
        if self._is_one_file(task):
            joined = functools.reduce(
                lambda a, b: cast(Partition, a.then(b)), (everything[k] for k in task.numbers)
            )
        else:
            joined = cast(FilePartitions, everything).joined(task.numbers)
        if joining is Joining.STEPS_ONCE:
            function, pieces = tasks.process, [tasks.Piece(self._described(task), joined.span)]
        else:
            function = tasks.read_joined if joining is Joining.NO_STEPS else tasks.process_each
            pieces = [tasks.Piece(str(everything[k]), everything[k].span) for k in task.numbers]
        is_early = task.is_last or joining is Joining.NO_STEPS
        call = Call(function, spec._replace(pieces=pieces), [*sides, joined], label)
        return call._replace(can_end_early=is_early, is_spread=bool(sides))


def all_skipped(skipped: Mapping[int, str]) -> TailraceError:
    """Returns the error for a run that has no result, given each skipped partition's cause."""
    return TailraceError(f"every partition failed; the first: {skipped[min(skipped)]}")


def _writing_tasks(spec: tasks.TaskSpec) -> int:
    """Returns how many of a worker's tasks may be waiting for their writes.

    Only a GPU makes parts so much faster than storage takes them that it needs several.
    """
    if spec.work.reduction or not spec.sink.writes_in_background:
        return 0
    return MOST_WRITES if spec.work.backend == "cuda" else 1


def _label(*words: str) -> str:
    return "-".join(dict.fromkeys(filter(None, words)))


def _copy(error: TailraceError) -> TailraceError:
    """Copies an error, since raising the original would put it in a cycle with our frames."""
    return type(error)(str(error))
