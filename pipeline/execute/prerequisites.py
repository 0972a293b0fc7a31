"""What must be on the workers before a stage can run: its sides, and the results that it reads."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace.kernels.columns.table import ReadReport
from tailrace.kernels.errors import ClusterError, TailraceError
from tailrace.pipeline.execute import tasks
from tailrace.pipeline.execute.executor import Call, Executor
from tailrace.pipeline.execute.layout import Layout, RunOptions, lay_out
from tailrace.pipeline.execute.schedule import Finished, Schedule
from tailrace.pipeline.inputs.held import Held, HeldSource, cut_to_size
from tailrace.pipeline.inputs.source import Handle
from tailrace.pipeline.inputs.surveyed_files import rows_of
from tailrace.pipeline.job.progress import Progress
from tailrace.pipeline.job.usage import Usage
from tailrace.pipeline.outputs.sinks import Sink
from tailrace.pipeline.plan.faults import explained
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.stage import Stage


class _Side(NamedTuple):
    table: Handle
    findings: list[Any]


class Prerequisites:
    """Runs the stages that others depend on, and holds their tables while they are needed.

    None of their partitions is ever skipped, since that could change any row of the result.
    """

    def __init__(
        self,
        executor: Executor,
        options: RunOptions,
        spec_of: Callable[[Stage, Sink], tasks.TaskSpec],
    ) -> None:
        self.usage = Usage()
        # These go by stage, so that a side which is lost and built again counts only once.
        self._reads: dict[Stage, list[ReadReport]] = {}
        self._input_rows: dict[Stage, int] = {}
        self._bytes_skipped: dict[Stage, int] = {}
        self._executor, self._spec_of = executor, spec_of
        self._options = RunOptions(options.cluster, keeps_long_tables=True, is_reported=False)
        self._sides: dict[Stage, _Side] = {}
        self._results: dict[Stage, list[Held]] = {}

    @property
    def reads(self) -> list[ReadReport]:
        return [read for own in self._reads.values() for read in own]

    @property
    def input_rows(self) -> int:
        """The rows that these stages have read from files or from tables in memory."""
        return sum(self._input_rows.values())

    @property
    def bytes_skipped(self) -> int:
        """The stored bytes that the ranges of the sides' keys have ruled out."""
        return sum(self._bytes_skipped.values())

    def sides_of(self, stage: Stage) -> dict[str, Handle]:
        """Returns the sides that the stage's chain needs, building any that are missing or lost."""
        found = {}
        for each in stage.chain:
            for step in each.steps:
                for name in step.side_names:
                    made = self._sides.get(side := each.sides[name])
                    if made is None or self._executor.is_lost(made.table):
                        with explained(f"{step.key}:", if_too_large=Join.too_large):
                            self._sides[side] = self._whole_table(side)
                    found[name] = self._sides[side].table
        return found

    def lay_out(self, stage: Stage, sink: Sink, options: RunOptions) -> Layout:
        """Lays out a stage, after running any stages that its partitions depend on."""
        first, selection = stage.chain[0], None
        if first.inputs:
            held = [partition for each in first.inputs for partition in self._result(each)]
            schema = stage.selection.schema
            selection = HeldSource(schema, held).select(schema.names, [])
        elif first.narrowing:
            self.sides_of(first)
            findings = {name: self._sides[side].findings for name, side in first.sides.items()}
            selection = first.narrowing.selection(findings)
            if selection:
                self._bytes_skipped[stage] = selection.bytes_skipped - stage.selection.bytes_skipped
        executor = self._executor
        return lay_out(stage, sink, options, executor.workers, executor.spread, selection)

    def release(self) -> None:
        self._sides.clear()
        self._results.clear()

    def _result(self, stage: Stage) -> list[Held]:
        if stage not in self._results:
            held = []
            for outcomes, table in self._run(stage, ""):
                rows = sum(outcome.rows for outcome in outcomes.values())
                held.append(Held(table, 0, range(rows), sum(o.nbytes for o in outcomes.values())))
            most = self._options.piece_bytes(self._executor.workers)
            self._results[stage] = cut_to_size(held, most)
        return self._results[stage]

    def _whole_table(self, side: Stage) -> _Side:
        ended = self._run(side, Join.too_large)
        outcomes = (outcome for done in ended for outcome in done.outcomes.values())
        findings = [finding for outcome in outcomes for finding in outcome.tally.findings]
        parts = [done.table for done in ended]
        if len(parts) == 1:
            return _Side(parts[0], findings)
        spec = self._spec_of(side, Sink())._replace(origins=[None] * len(parts))
        joining = self._executor.submit(Call(tasks.merge, spec, parts, "join-side"))
        _, ending = self._executor.first([joining])
        if isinstance(ending, TailraceError):
            raise ending
        if not isinstance(ending, tasks.Summary):
            raise ClusterError("a worker died while it put a side's table together")
        self.usage.add(ending.usage)
        return _Side(joining.table, findings)

    def _run(self, stage: Stage, too_large: str) -> list[Finished]:
        """Runs a stage, and returns its tables in the input's order."""
        sink = Sink()
        spec, layout = self._spec_of(stage, sink), self.lay_out(stage, sink, self._options)
        sides = functools.partial(self.sides_of, stage)
        schedule = Schedule(self._executor, spec, layout, sides, Progress(), False, too_large)
        with contextlib.closing(schedule.run()) as running:
            ended = sorted(running, key=lambda done: min(done.outcomes))
        self._reads[stage] = [each.tally.read for done in ended for each in done.outcomes.values()]
        self.usage.add(dataclasses.replace(schedule.usage, unread_rows=0))
        if not stage.chain[0].inputs:
            self._input_rows[stage] = sum(rows_of(layout.partitions)) - schedule.usage.unread_rows
        for each in stage.chain:
            for side in each.sides.values():
                del self._sides[side]
        return ended
