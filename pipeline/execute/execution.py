"""One run of a plan, from its first task to its report. Every action goes through here."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.pipeline.execute import tasks
from tailrace.pipeline.execute.executor import Executor
from tailrace.pipeline.execute.layout import LONG_PART_BYTES, Layout, RunOptions
from tailrace.pipeline.execute.prerequisites import Prerequisites
from tailrace.pipeline.execute.schedule import Finished, Schedule, all_skipped
from tailrace.pipeline.execute.workers import WorkerInfo
from tailrace.pipeline.job.progress import Progress
from tailrace.pipeline.job.usage import Usage
from tailrace.pipeline.outputs.sinks import Outcome, Sink
from tailrace.pipeline.plan.agreement import result_schema
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.stage import Stage
from tailrace.pipeline.plan.work import Work

if TYPE_CHECKING:
    from tailrace.kernels.fit.fitted import Fitted
    from tailrace.pipeline.execute.fitting import FitSchedule


class Execution:
    """Runs a plan on an executor, and gives its result to a sink.

    The attributes describe the run so far. They are final once `tables` is exhausted.
    """

    schema: pa.Schema  # of the result
    model: Fitted | None = None  # if the plan has a fit

    def __init__(self, plan: Plan, executor: Executor, sink: Sink, options: RunOptions) -> None:
        self.executor, self.stage, self.sink = executor, plan.stages[-1], sink
        self.plan, self._options = plan, options
        self._spec_of = functools.partial(_spec, executor.workers, options, plan.may_be_long)
        self.earlier_stages = Prerequisites(executor, options, self._spec_of)
        self.outcomes: dict[int, Outcome] = {}  # by the number of the result's table
        self.usage, self.skipped = Usage(), dict[int, str]()
        self._rows = 0

    @functools.cached_property
    def layout(self) -> Layout:
        """The last stage's partitions and tasks. For a query, this may first run other stages."""
        return self.earlier_stages.lay_out(self.stage, self.sink, self._options)

    @property
    def is_reduced(self) -> bool:
        """Whether the result is one table, rather than one for each partition."""
        return self.stage.chain[0].reduction is not None

    @property
    def resumed_rows(self) -> int:
        return sum(self.layout.partitions[number].rows for number in self.sink.earlier.numbers)

    def tables(
        self, progress: Progress, prefetch: int | None = None
    ) -> Generator[Finished, None, None]:
        """Runs the plan, and gives the result's tables as the sink commits them.

        With `prefetch` they come one by one in input order, and only that many are made ahead.
        """
        sink = self.sink
        with self.executor.running():
            self._begin()
            schedule = self._main_schedule(progress)
            running = schedule.run() if prefetch is None else schedule.run_in_order(prefetch)
            with contextlib.closing(running):
                for finished in running:
                    self._agree_on_schema(list(finished.outcomes.values()))
                    self.outcomes |= sink.commit(finished.outcomes, not self.is_reduced)
                    yield finished
                    del finished
        self.earlier_stages.release()
        self.usage.add(self.earlier_stages.usage)
        self.usage.add(schedule.usage)
        self.model = None if isinstance(schedule, Schedule) else schedule.model
        self.skipped, self.outcomes = schedule.skipped, dict(sorted(self.outcomes.items()))
        written = [sink.earlier.written] if sink.earlier.written else []
        if not (self.outcomes or written):
            raise all_skipped(self.skipped)
        # The outcomes are in input order, so the schema does not depend on which task ended first.
        own = [(item.rows, item.schema) for item in self.outcomes.values()]
        self.schema = result_schema([*written, *own])

    def _begin(self) -> None:
        sink, partitions = self.sink, self.layout.partitions
        cuts = (partitions[number].cut() for number in range(len(partitions)))
        count = 1 if self.is_reduced else len(partitions)
        sink.begin(cuts, count, self.executor.workers[0].backend)
        self.outcomes = dict(sink.earlier.parts)
        if sink.earlier.written:  # what is added to an output must agree with it
            self._rows, self.schema = sink.earlier.written
        self._agree_on_schema(list(self.outcomes.values()))

    def _agree_on_schema(self, outcomes: Sequence[Outcome]) -> None:
        """Raises if the partitions' schemas disagree, so the run stops now, not at its end."""
        parts = [(self._rows, self.schema)] if self._rows else []
        parts += [(outcome.rows, outcome.schema) for outcome in outcomes]
        if parts:
            self._rows, self.schema = sum(rows for rows, _ in parts), result_schema(parts)

    def _main_schedule(self, progress: Progress) -> Schedule | FitSchedule:
        stage, options = self.stage, self._options
        if not any(each.reduction and each.reduction.name == "fit" for each in stage.chain):
            return self._schedule(stage, self.sink, self.layout, options, progress)
        from tailrace.pipeline.execute.fitting import FitSchedule

        def of_visit(
            own: Stage, sink: Sink, layout: Layout, shown: Progress, may_skip: bool
        ) -> Schedule:
            chosen = options._replace(skips=options.skips and may_skip)
            return self._schedule(own, sink, layout, chosen, shown)

        return FitSchedule(self.executor, of_visit, stage, self.sink, self.layout, progress)

    def _schedule(
        self, stage: Stage, sink: Sink, layout: Layout, options: RunOptions, progress: Progress
    ) -> Schedule:
        spec = self._spec_of(stage, sink)
        sides = functools.partial(self.earlier_stages.sides_of, stage)
        return Schedule(self.executor, spec, layout, sides, progress, options.skips)


def _spec(
    workers: Sequence[WorkerInfo], options: RunOptions, may_be_long: bool, stage: Stage, sink: Sink
) -> tasks.TaskSpec:
    return tasks.TaskSpec(
        Work.of(stage, workers[0].backend, options.piece_bytes(workers)),
        sink,
        memory_limit=options.memory_limit(workers),
        traces=options.cluster.trace,
        writing_bytes=options.writing_bytes(workers),
        part_bytes=LONG_PART_BYTES if sink.writes_in_background and may_be_long else None,
    )
