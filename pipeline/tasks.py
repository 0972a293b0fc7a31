"""What runs on the workers. Every task is safe to repeat."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from distributed.metrics import context_meter

import tailrace.pipeline.transport  # noqa: F401 - Dask must know the tables that tasks return
from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.take import slice_rows
from tailrace.kernels.columns.types import common_column
from tailrace.kernels.compute.aggregate import stages
from tailrace.kernels.compute.aggregate.plan import Aggregation
from tailrace.kernels.errors import FunctionError, TailraceError
from tailrace.kernels.runtime.backends import choose_backend, device_for
from tailrace.kernels.runtime.cores import limit_cores
from tailrace.pipeline.outputs.folder import OutputFolder
from tailrace.pipeline.steps import Aggregate, Step

# A partial table remembers the columns that it was made from, since after a map no plan knows them.
_MADE_FROM, _HAS_ROWS = b"made from", b"has rows"


@dataclass(frozen=True)
class Work:
    """What to do with every partition."""

    backend: str
    schema: pa.Schema  # of the columns to read
    steps: tuple[Step, ...]
    cores: int | None  # a worker's share of its machine, if we know it

    @property
    def split(self) -> int:
        """The number of the first aggregate step, from which on there is one table."""
        numbers = (k for k, step in enumerate(self.steps) if isinstance(step, Aggregate))
        return next(numbers, len(self.steps))

    @property
    def aggregate(self) -> Aggregate | None:
        return next((step for step in self.steps if isinstance(step, Aggregate)), None)


class WorkerInfo(NamedTuple):
    backend: str
    reason: str
    device: str
    device_memory: int | None


class Outcome(NamedTuple):
    rows: int
    schema: pa.Schema
    report: ReadReport
    first_rows: pa.Table | None = None
    escaped_cells: int = 0


def start_backend(requested: str) -> WorkerInfo:
    """Builds the worker's device, which later tasks find in the process's cache."""
    backend, reason = choose_backend(requested)
    device = device_for(backend)
    if device is None:
        return WorkerInfo(backend, reason, "CPU", None)
    return WorkerInfo(backend, reason, device.name, device.total_memory)


def process(work: Work, given: Any, description: str) -> Table:
    """A partition's result or, for a job that aggregates, its partial result."""
    if work.cores:
        limit_cores(work.cores)
    with _explained(after=f"(in {description})"):
        table = _apply(work, range(work.split), _load(work, given))
        if work.aggregate:
            with _running(work, work.split, table):
                plan = work.aggregate.plan(table.schema)
                made_from = table.select(list(dict.fromkeys(plan.columns))).schema
                table = _marked(stages.partial(plan, table), made_from, bool(len(table)))
        return table


def merge(work: Work, *partials: Table) -> Table:
    with _running(work, work.split, partials[0]):
        return _merged(work, partials)[1]


def finish(work: Work, *partials: Table) -> Table:
    """The last merge, and the steps that follow it."""
    with _running(work, work.split, partials[0]):
        table = stages.result(*_merged(work, partials))
    return _apply(work, range(work.split + 1, len(work.steps)), table)


def write(table: Table, output: OutputFolder, name: str) -> Outcome:
    with context_meter.meter("write"):
        escaped = output.write_part(table.to_arrow(), name)
    return summarise(table)._replace(escaped_cells=escaped)


def summarise(table: Table, first_rows: int = 0) -> Outcome:
    head = slice_rows(table, 0, min(first_rows, len(table))).to_arrow() if first_rows else None
    if head is not None and first_rows < len(table) and not table.device:
        head = head.take(np.arange(first_rows))  # a slice would travel with all its buffers
    return Outcome(table.num_rows, table.schema, table.report, head)


def to_host(table: Table) -> pa.Table:
    return table.to_arrow()


def result_schema(outcomes: Sequence[Outcome]) -> pa.Schema:
    """A function that is given no rows often cannot tell their types, so those have no say."""
    filled = [outcome.schema for outcome in outcomes if outcome.rows]
    return functools.reduce(_common_schema, filled or [outcomes[0].schema])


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


def _load(work: Work, given: Any) -> Table:
    device = device_for(work.backend)
    with context_meter.meter("decode"):
        if not isinstance(given, Table):
            table: Table = given.load(device, work.schema)
        elif given.device is device:
            table = conformed(given, work.schema).with_report(ReadReport())
        else:
            table = Table.from_arrow(device, given.to_arrow())
        if device:
            device.synchronize()
    return table


def _apply(work: Work, numbers: range, table: Table) -> Table:
    for number in numbers:
        with _running(work, number, table):
            work.steps[number].schema(table.schema)  # after a map, this is the first check
            table = work.steps[number].apply(table)
    return table


@contextlib.contextmanager
def _running(work: Work, number: int, table: Table) -> Iterator[None]:
    name = work.steps[number].name
    with _explained(before=f"steps.{number}.{name}:"), context_meter.meter(name):
        yield
        if table.device:
            table.device.synchronize()  # so that its time, and any fault, is charged to this step


@contextlib.contextmanager
def _explained(before: str = "", after: str = "") -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        first, newline, rest = str(error).partition("\n")
        raise type(error)(f"{before} {first} {after}".strip() + newline + rest) from None


def _marked(partial: Table, made_from: pa.Schema, has_rows: bool) -> Table:
    marks = {_MADE_FROM: made_from.serialize().to_pybytes(), _HAS_ROWS: b"1" * has_rows}
    return partial.with_columns([partial.schema.field(0).with_metadata(marks)], partial.columns[:1])


def _merged(work: Work, partials: Sequence[Table]) -> tuple[Aggregation, Table]:
    assert work.aggregate
    report = ReadReport.total([partial.report for partial in partials])
    filled = [partial for partial in partials if partial.schema.field(0).metadata[_HAS_ROWS]]
    partials = filled or partials[:1]
    marks = dict.fromkeys(partial.schema.field(0).metadata[_MADE_FROM] for partial in partials)
    schemas = (pa.ipc.read_schema(pa.py_buffer(mark)) for mark in marks)
    made_from = functools.reduce(_common_schema, schemas)
    plan = work.aggregate.plan(made_from)
    if len(marks) > 1:
        schema = functools.reduce(_common_schema, (partial.schema for partial in partials))
        partials = [conformed(partial, schema) for partial in partials]
    return plan, _marked(stages.merge(plan, partials), made_from, bool(filled)).with_report(report)
