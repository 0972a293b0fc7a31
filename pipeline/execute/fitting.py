"""Running a chain of stages that has a fit in it.

The first visit reads the input and takes it through the steps before the fit. From then on each
visit is a stage of its own, whose tasks are pinned to the tables that the last one left on the
workers. Only their findings come back. At the end, the table of coefficients goes through the steps
after the fit, and to the run's sink.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.fit import fitted
from tailrace.kernels.fit.estimate import Estimation
from tailrace.kernels.fit.parameters import coefficient_table
from tailrace.pipeline.execute.executor import Executor
from tailrace.pipeline.execute.layout import Layout
from tailrace.pipeline.execute.schedule import Finished, Schedule, all_skipped
from tailrace.pipeline.inputs.held import Held, HeldSource
from tailrace.pipeline.inputs.memory import MemorySource
from tailrace.pipeline.inputs.partitions import Sizing
from tailrace.pipeline.job.progress import Progress
from tailrace.pipeline.job.usage import Tally, Usage
from tailrace.pipeline.outputs.sinks import Sink
from tailrace.pipeline.plan.agreement import result_schema
from tailrace.pipeline.plan.model_steps import Fit, Visit
from tailrace.pipeline.plan.stage import Stage

# A worker's small tables are concatenated up to this size, since each costs a task in every pass.
_JOINED_BYTES = 256 << 20
# A fit that takes longer than this shows its passes.
QUIET_SECONDS = 2.0


class FitSchedule:
    """Runs a fit in place of a `Schedule`, and serves as the `Rows` that its `Estimation` visits.

    `schedule(stage, sink, layout, progress, may_skip)` makes the schedule of one visit.
    """

    schema: pa.Schema  # of the tables that the workers hold
    model: fitted.Fitted

    def __init__(
        self,
        executor: Executor,
        schedule: Callable[[Stage, Sink, Layout, Progress, bool], Schedule],
        stage: Stage,
        sink: Sink,
        layout: Layout,
        progress: Progress,
    ) -> None:
        self.usage, self.skipped = Usage(), dict[int, str]()
        self._executor, self._schedule, self._sink = executor, schedule, sink
        self._layout, self._progress, self._started = layout, progress, time.monotonic()
        self._stage, self._fit = next(
            (each, each.reduction) for each in stage.chain if isinstance(each.reduction, Fit)
        )
        later = stage.chain[stage.chain.index(self._stage) + 1 :]
        self._later = tuple(step for each in later for step in each.all_steps)
        self._later_sides = {name: side for each in later for name, side in each.sides.items()}
        self._held: list[Held] = []
        self._tally = Tally()  # the counts from reading the input

    def run(self) -> Generator[Finished, None, None]:
        try:
            self.model = Estimation(self, self._fit.formula).fit()
        finally:
            self._held = []  # or whoever keeps an error would keep the workers' memory
        if self._fit.save:
            fitted.save(self.model, self._fit.save)
        table = coefficient_table(self.model)
        selection = MemorySource(table, None).select(table.column_names, [])
        layout = Layout(selection.partitions(Sizing(len(table), 1, sys.maxsize)), [[0]])
        later = Stage(selection, self._later, sides=self._later_sides)
        ((outcomes, kept),) = self._run(later, self._sink, layout)
        tally = Tally.total([self._tally, outcomes[0].tally])
        yield Finished({0: outcomes[0]._replace(tally=tally)}, kept)

    def run_in_order(self, prefetch: int) -> Generator[Finished, None, None]:
        return self.run()

    def visit(self, function: Callable[[Table], tuple[Table, Any]]) -> Any:
        """Applies `function` to every table on the workers, and returns the merged findings."""
        step, is_first = Visit(function, number=self._fit.number), not self._held
        if is_first:
            steps = (*self._stage.steps, step)
            stage = dataclasses.replace(self._stage, steps=steps, reduction=None)
            layout = self._layout
        else:
            source = HeldSource(self.schema, self._held).select(self.schema.names, [])
            stage, layout = Stage(source, (step,)), Layout(self._held, self._groups())
        ended = self._run(stage, Sink(), layout, is_first)
        outcomes = [outcome for done in ended for outcome in done.outcomes.values()]
        if not outcomes:
            raise all_skipped(self.skipped)
        self.schema = result_schema([(outcome.rows, outcome.schema) for outcome in outcomes])
        counts = (sum(outcome.rows for outcome in done.outcomes.values()) for done in ended)
        self._held = [
            Held(done.table, number, range(rows), rows * 8 * len(self.schema))
            for number, (done, rows) in enumerate(zip(ended, counts, strict=True))
        ]
        tally = Tally.total(outcome.tally for outcome in outcomes)
        if is_first:
            self._tally = dataclasses.replace(tally, findings=())
        findings = [finding for finding in tally.findings if finding is not None]
        return functools.reduce(lambda a, b: a.merged(b), findings) if findings else None

    def show(self, message: str) -> None:
        if time.monotonic() - self._started >= QUIET_SECONDS:
            self._progress.note(message)

    def warn(self, message: str) -> None:
        """Warns, pointing at the line of the user's own code that started the fit."""
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("tailrace."):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, RuntimeWarning, stacklevel=level)

    def _run(
        self, stage: Stage, sink: Sink, layout: Layout, reads_input: bool = False
    ) -> list[Finished]:
        progress = self._progress if reads_input else Progress()
        schedule = self._schedule(stage, sink, layout, progress, reads_input)
        ended = sorted(schedule.run(), key=lambda done: min(done.outcomes))
        self.usage.add(schedule.usage)
        self.skipped |= schedule.skipped
        return ended

    def _groups(self) -> Sequence[Sequence[int]]:
        """Tables share a task only if they are known to be on one worker."""
        is_alone = self._executor.worker_count == 1
        holders = self._executor.holders([held.handle for held in self._held])
        groups, room = defaultdict[Hashable, list[list[int]]](list), dict[Hashable, int]()
        for held, holder in zip(self._held, holders, strict=True):
            if held.nbytes > room.get(holder, -1) or not (holder or is_alone):
                groups[holder].append([])
                room[holder] = _JOINED_BYTES
            groups[holder][-1].append(held.number)
            room[holder] -= held.nbytes
        return [group for own in groups.values() for group in own]
