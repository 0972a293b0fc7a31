"""What is done to a partition on a worker, and how partial aggregates are merged."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.take import shared_rows, slice_rows
from tailrace.kernels.columns.types import common_column
from tailrace.kernels.compute.aggregate import phases
from tailrace.kernels.compute.aggregate.plan import Aggregation
from tailrace.kernels.errors import FunctionError
from tailrace.kernels.moments.statuses import count_statuses
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.backends import device_for
from tailrace.pipeline.execute.recovery import explained
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.plan.steps import Aggregate, Calibrate, Moments, Step

# A partial table remembers the columns that it was made from, since after a map no plan knows them.
_MADE_FROM, _HAS_ROWS = b"made from", b"has rows"


class StageOutput(NamedTuple):
    table: Table
    tally: Tally


@dataclass(frozen=True)
class Work:
    backend: str
    schema: pa.Schema  # of the columns to read
    steps: tuple[Step, ...]
    cores: int | None = None  # a worker's share of its machine, if we know it
    memory_limit: int | None = None
    traces: bool = True

    @property
    def split(self) -> int:
        """The number of the first aggregate step, from which on there is one table."""
        numbers = (k for k, step in enumerate(self.steps) if isinstance(step, Aggregate))
        return next(numbers, len(self.steps))

    @property
    def aggregate(self) -> Aggregate | None:
        return next((step for step in self.steps if isinstance(step, Aggregate)), None)

    def load(self, given: Any, rows: range) -> Table:
        """`given` is a table, or has a `load` method."""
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
        """A partition's result or, for a job that aggregates, its partial result."""
        # Nothing here holds on to the input, so each step can free its own.
        table, tally = self._apply(range(self.split), load())
        if self.aggregate:
            with self._running(self.split, table):
                plan = self.aggregate.plan(table.schema)
                made_from = table.select(list(dict.fromkeys(plan.columns))).schema
                table = _marked(phases.partial(plan, table), made_from, bool(len(table)))
        return StageOutput(table, tally)

    def combine(self, parts: Sequence[StageOutput]) -> StageOutput:
        """What `apply` would have given for all their rows."""
        if len(parts) == 1:
            return parts[0]
        tables, tally = [part.table for part in parts], Tally.total(part.tally for part in parts)
        if not self.aggregate:
            return StageOutput(joined(tables), tally)
        with self._running(self.split, tables[0]):
            return StageOutput(self._merged(tables)[1], tally)

    def finish(self, partial: StageOutput) -> StageOutput:
        """The aggregate's result, through the steps that follow it."""
        with self._running(self.split, partial.table):
            table = phases.result(*self._merged([partial.table]))
        return self._apply(range(self.split + 1, len(self.steps)), table, partial.tally)

    def _apply(self, numbers: range, table: Table, tally: Tally | None = None) -> StageOutput:
        tally = tally or Tally(table.report)
        statuses = dict(tally.statuses)
        for number in numbers:
            step = self.steps[number]
            with self._running(number, table):
                step.schema(table.schema)  # after a map, this is the first check
                table = step.apply(table)
                if isinstance(step, Moments | Calibrate):
                    statuses[f"steps.{number}.{step.name}"] = count_statuses(table)
        return StageOutput(table, Tally(tally.read, statuses))

    @contextlib.contextmanager
    def _running(self, number: int, table: Table) -> Iterator[None]:
        name, device = self.steps[number].name, table.device
        with explained(before=f"steps.{number}.{name}:"), stopwatch.stage(name):
            yield
            if device:
                device.synchronize()  # so that its time, and any fault, is charged to this step

    def _merged(self, partials: Sequence[Table]) -> tuple[Aggregation, Table]:
        assert self.aggregate
        report = ReadReport.total([partial.report for partial in partials])
        filled = [partial for partial in partials if partial.schema.field(0).metadata[_HAS_ROWS]]
        partials = filled or partials[:1]
        marks = dict.fromkeys(partial.schema.field(0).metadata[_MADE_FROM] for partial in partials)
        schemas = (pa.ipc.read_schema(pa.py_buffer(mark)) for mark in marks)
        made_from = functools.reduce(_common_schema, schemas)
        plan = self.aggregate.plan(made_from)
        if len(marks) > 1:
            schema = functools.reduce(_common_schema, (partial.schema for partial in partials))
            partials = [conformed(partial, schema) for partial in partials]
        merged = _marked(phases.merge(plan, partials), made_from, bool(filled))
        return plan, merged.with_report(report)


def result_schema(parts: Sequence[tuple[int, pa.Schema]]) -> pa.Schema:
    """From each part's rows and schema.

    A function that is given no rows often cannot tell their types, so those have no say.
    """
    filled = [schema for rows, schema in parts if rows]
    return functools.reduce(_common_schema, filled or [parts[0][1]])


def joined(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    schema = result_schema([(len(table), table.schema) for table in tables])
    return concat_tables([conformed(table, schema) for table in tables])


def _common_schema(a: pa.Schema, b: pa.Schema) -> pa.Schema:
    """Of two partitions. Only a user's function can make them differ."""
    if a == b:
        return a
    fields = [common_column(x, y) for x, y in zip(a, b, strict=False)]
    if a.names != b.names or any(field is None for field in fields):
        first, second = (", ".join(f"{f.name}: {f.type}" for f in schema) for schema in (a, b))
        raise FunctionError(
            f"a map step must give every partition the same columns; one has {first} "
            f"and another has {second}"
        )
    return pa.schema(fields)


def _marked(partial: Table, made_from: pa.Schema, has_rows: bool) -> Table:
    marks = {_MADE_FROM: made_from.serialize().to_pybytes(), _HAS_ROWS: b"1" * has_rows}
    return partial.with_columns([partial.schema.field(0).with_metadata(marks)], partial.columns[:1])
