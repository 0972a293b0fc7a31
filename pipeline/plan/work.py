"""A chain of stages as a worker runs it: on one partition, or on a reduction's partial tables."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.take import shared_rows, slice_rows
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.backends import device_for
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.plan.flow import (
    StageOutput,
    concatenated,
    merged,
    partial_of,
    result_of,
    through,
)
from tailrace.pipeline.plan.stage import Stage
from tailrace.pipeline.plan.step import Reduction, Step


@dataclass(frozen=True)
class Work:
    """The part of a chain of stages that is sent to workers: their steps, but not their sources.

    A stage that follows a reduction has one table to work on. So the steps of all such stages are
    `later` ones, and run in the task that finishes the first reduction.
    """

    backend: str
    schema: pa.Schema  # of the columns to load
    steps: tuple[Step, ...]
    reduction: Reduction | None
    later: tuple[Step, ...]
    piece_bytes: int  # a step that multiplies rows gives about this much at a time

    @classmethod
    def of(cls, stage: Stage, backend: str, piece_bytes: int) -> Work:
        first, *others = stage.chain
        assert isinstance(first.reduction, Reduction | None)
        later = tuple(step for other in others for step in other.all_steps)
        schema = stage.selection.schema
        return cls(backend, schema, first.steps, first.reduction, later, piece_bytes)

    def side_names(self, reads: bool, is_last: bool) -> list[str]:
        """Returns the sides for a task that reads partitions, finishes the reduction, or both."""
        steps = (*self.steps * reads, *self.later * is_last)
        return [name for step in steps for name in step.side_names]

    def with_sides(self, tables: Mapping[str, Table]) -> Work:
        return dataclasses.replace(
            self,
            steps=tuple(step.with_sides(tables) for step in self.steps),
            reduction=self.reduction and self.reduction.with_sides(tables),
            later=tuple(step.with_sides(tables) for step in self.later),
        )

    def load(self, given: Any, rows: range) -> Table:
        """Loads those rows onto this worker's device. `given` is a table, or has a `load`."""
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
        """Returns a partition's result or, if there is a reduction, its partial table."""

        def loaded() -> StageOutput:
            table = load()
            return StageOutput(table, Tally(table.report))

        flow = through(self.steps, loaded, self.piece_bytes, self.reduction)
        return partial_of(self.reduction, flow) if self.reduction else flow.first()

    def combine(self, parts: Sequence[StageOutput]) -> StageOutput:
        """Combines outputs of `apply` into what it would have given for all their rows at once."""
        return merged(self.reduction, parts) if self.reduction else concatenated(parts)

    def finish(self, partials: Sequence[StageOutput]) -> StageOutput:
        """Finishes the reduction, and takes its result through the later steps."""
        assert self.reduction
        result = functools.partial(result_of, self.reduction, partials)
        return through(self.later, result, self.piece_bytes).first()
