"""A chain of stages as a worker runs it: on one partition, or on a reduction's partial tables."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.take import shared_rows, slice_rows
from tailrace.kernels.moments.statuses import count_statuses
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.plan.agreement import common_schema, joined
from tailrace.pipeline.plan.faults import explained
from tailrace.pipeline.plan.stage import Stage
from tailrace.pipeline.plan.step import Measurement, Reduction, Step, without_unused_columns


class Origin(NamedTuple):
    """What a partial table was made from. After a map step, no plan can know it."""

    schema: pa.Schema  # of the columns that the reduction read
    has_rows: bool


class StageOutput(NamedTuple):
    """A table on a worker, with what was counted in making it."""

    table: Table
    tally: Tally
    origin: Origin | None = None  # only a reduction's partial table has one


@dataclass(frozen=True)
class Work:
    """What a task needs of its stages, which leaves out their sources.

    A stage that follows a reduction has one table to work on. So the steps of all such stages are
    `later` ones, and run in the task that finishes the first reduction.
    """

    backend: str
    schema: pa.Schema  # of the columns to load
    steps: tuple[Step, ...]
    reduction: Reduction | None
    later: tuple[Step, ...]

    @classmethod
    def of(cls, stage: Stage, backend: str) -> Work:
        first, *others = stage.chain
        assert isinstance(first.reduction, Reduction | None)
        later = tuple(step for other in others for step in other.all_steps)
        return cls(backend, stage.selection.schema, first.steps, first.reduction, later)

    def with_sides(self, tables: Mapping[str, Table]) -> Work:
        return dataclasses.replace(
            self,
            steps=tuple(step.with_sides(tables) for step in self.steps),
            reduction=self.reduction and self.reduction.with_sides(tables),
            later=tuple(step.with_sides(tables) for step in self.later),
        )

    def load(self, given: Any, rows: range) -> Table:
        """Those rows on this worker's device. `given` is a table, or has a `load` method."""
        device = device_for(self.backend)
        with stopwatch.stage("upload" if isinstance(given, Table) else "decode"):
            if not isinstance(given, Table):
                table: Table = given.load(device, self.schema, rows)
            elif given.device is device:
                table = shared_rows(conformed(given, self.schema), rows.start, rows.stop)
                table = table.with_report(ReadReport())
            else:
                part = slice_rows(given, rows.start, rows.stop)
                table = Table.from_arrow(device, part.to_arrow())
            if device:
                device.synchronize()
        return table

    def apply(self, load: Callable[[], Table]) -> StageOutput:
        """A partition's result or, if there is a reduction, its partial table."""
        # Nothing here holds on to the input, so each step can free its own.
        table, tally, _ = _through(self.steps, load(), None, self.reduction)
        if not (reduction := self.reduction):
            return StageOutput(table, tally)
        with _running(reduction, table.device):
            origin = Origin(table.select(reduction.columns(table.schema)).schema, bool(len(table)))
            return StageOutput(reduction.partial(table), tally, origin)

    def combine(self, parts: Sequence[StageOutput]) -> StageOutput:
        """What `apply` would have given for all their rows."""
        if len(parts) == 1:
            return parts[0]
        tally = Tally.total(part.tally for part in parts)
        if not self.reduction:
            return StageOutput(joined([part.table for part in parts]), tally)
        report = ReadReport.total([part.table.report for part in parts])
        # A partition without rows may not know its types, and adds nothing.
        filled = [part for part in parts if part.origin and part.origin.has_rows]
        partials = [part.table for part in filled or parts[:1]]
        schemas = [part.origin.schema for part in filled or parts[:1] if part.origin]
        with _running(self.reduction, partials[0].device):
            given = functools.reduce(common_schema, schemas)
            if any(schema != given for schema in schemas):
                schema = functools.reduce(common_schema, (table.schema for table in partials))
                partials = [conformed(table, schema) for table in partials]
            merged = self.reduction.merge(given, partials).with_report(report)
        return StageOutput(merged, tally, Origin(given, bool(filled)))

    def finish(self, partial: StageOutput) -> StageOutput:
        """The reduction's result, through the later steps."""
        assert self.reduction
        assert partial.origin
        with _running(self.reduction, partial.table.device):
            table = self.reduction.finish(partial.origin.schema, partial.table)
        return _through(self.later, table, partial.tally)


def _through(
    steps: Sequence[Step], table: Table, tally: Tally | None, then: Reduction | None = None
) -> StageOutput:
    tally, left = tally or Tally(table.report), list(steps)
    statuses, findings = dict(tally.statuses), tally.findings
    while left:
        step = left.pop(0)
        with _running(step, table.device):
            hides_schema = step.schema(table.schema) is None
            if isinstance(step, Measurement):
                table, finding = step.measure(table)
                findings = (*findings, finding)
            else:
                table = step.apply(table)
            if step.has_statuses:
                statuses[step.key] = count_statuses(table)
        if hides_schema and left:  # only now can the steps after it be checked and narrowed
            ahead = [*left, then] if then else left
            left = without_unused_columns(ahead, table.schema)[0][: len(left)]
    return StageOutput(table, Tally(tally.read, statuses, findings))


@contextlib.contextmanager
def _running(step: Step, device: Device | None) -> Iterator[None]:
    with explained(before=f"{step.key}:"), stopwatch.stage(step.name):
        yield
        if device:
            device.synchronize()  # so that its time, and any fault, is charged to this step
