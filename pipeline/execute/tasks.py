"""The functions that workers run. Every one is safe to repeat."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.compute.rows.gather import row_bytes
from tailrace.kernels.errors import TailraceError
from tailrace.kernels.runtime import stopwatch, tracing
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.transient import with_retries
from tailrace.pipeline.execute.recovery import in_parts, supervised
from tailrace.pipeline.execute.sifting import sifted
from tailrace.pipeline.inputs.held import even_parts
from tailrace.pipeline.job.usage import Tally, Usage
from tailrace.pipeline.outputs import background
from tailrace.pipeline.outputs.partials import load_partial
from tailrace.pipeline.outputs.sinks import Outcome, Sink
from tailrace.pipeline.plan.agreement import joined
from tailrace.pipeline.plan.faults import explained
from tailrace.pipeline.plan.flow import Origin, StageOutput, concatenated, has_enough
from tailrace.pipeline.plan.step import Reduction
from tailrace.pipeline.plan.work import Work

Found = TypeVar("Found")

# A limit reads at least this many rows first, and then ever more while they are too few.
_FIRST_LIMITED_ROWS, _LIMITED_GROWTH = 1 << 16, 4


class Piece(NamedTuple):
    """A partition, as some rows of one of a task's arguments."""

    description: str
    rows: range


class NotJoined(TailraceError):
    """Partitions could not be read as one table. The driver then has them read one by one."""


class _RowsOf(NamedTuple):
    """The rows of one partition in a table that was read for several.

    The first reports the read.
    """

    table: Table
    start: int

    def load(self, device: object, schema: object, rows: range) -> Table:
        first = self.start + rows.start
        part = shared_rows(self.table, first, first + len(rows))
        return part.with_report(ReadReport()) if first else part


class TaskSpec(NamedTuple):
    """What a task is to do. Its other arguments are its side tables, and then its inputs."""

    work: Work
    sink: Sink
    is_last: bool = False  # it finishes the reduction
    pieces: Sequence[Piece] = ()  # one for each input that is a partition
    origins: Sequence[Origin | None] = ()  # one for each input of a merge
    side_names: Sequence[str] = ()
    memory_limit: int | None = None  # a pool that has grown beyond it is freed afterwards
    traces: bool = True  # its kernels are timed
    writing_bytes: int = 0  # the most that earlier parts may hold when a partition is begun
    part_bytes: int | None = None  # a larger table is written as several parts


class Summary(NamedTuple):
    """What one task sends back to the driver."""

    outcomes: list[Outcome]
    usage: Usage


class TaskResult(NamedTuple):
    """What a task's function returns on its worker, which is then free to compute the next."""

    delivered: Sequence[Outcome | Future[Outcome]]
    usage: Usage
    kept: Table | None  # its tables, concatenated, if its sink leaves them on the worker

    @property
    def writes(self) -> list[Future[Outcome]]:
        """The task's writes that are still going on in the background."""
        return [item for item in self.delivered if isinstance(item, Future) and not item.done()]

    def summary(self) -> Summary:
        """Waits for its writes, and raises the error of one that failed. Call it once."""
        wait(self.writes)
        outcomes = [item.result() if isinstance(item, Future) else item for item in self.delivered]
        for outcome in outcomes:
            self.usage.add(Usage(stages=dict(outcome.stage_seconds)))
        return Summary(outcomes, self.usage)


_Delivered = tuple[Sequence[Outcome | Future[Outcome]], Table | None]


def process(spec: TaskSpec, *arguments: Any) -> TaskResult:
    """Loads each partition and takes it through the steps."""
    spec, sources = _with_sides(spec, arguments)
    return _run(spec, functools.partial(_processed, spec, sources))


def process_each(spec: TaskSpec, *arguments: Any) -> TaskResult:
    """Reads the partitions as one table, and takes each one's rows through the steps alone."""
    spec, (source,) = _with_sides(spec, arguments)

    def task(usage: Usage) -> _Delivered:
        table = _read_as_one(spec.work, source)
        starts = itertools.accumulate((len(piece.rows) for piece in spec.pieces), initial=0)
        return _processed(spec, [_RowsOf(table, next(starts)) for _ in spec.pieces], usage)

    return _run(spec, task)


def read_joined(spec: TaskSpec, source: Any) -> TaskResult:
    """Reads the partitions as one table and keeps it. The stage has no steps."""
    work = spec.work

    def task(usage: Usage) -> _Delivered:
        table = _read_as_one(work, source)
        tallies = itertools.chain([Tally(table.report)], itertools.repeat(Tally()))
        return [
            Outcome(len(piece.rows), work.schema, next(tallies)) for piece in spec.pieces
        ], table

    return _run(spec, task)


def merge(spec: TaskSpec, *arguments: Table | Path | Location) -> TaskResult:
    """Makes one table of several: a reduction's partial tables, or the parts of a side."""
    spec, tables = _with_sides(spec, arguments)

    def loaded(table: Table | Path | Location, origin: Origin | None, usage: Usage) -> StageOutput:
        if isinstance(table, Table):
            return StageOutput(table, Tally(), origin)
        return _retried(
            functools.partial(load_partial, device_for(spec.work.backend), table), usage
        )

    def task(usage: Usage) -> _Delivered:
        parts = [loaded(*pair, usage) for pair in zip(tables, spec.origins, strict=True)]
        return _deliver(spec, parts if spec.work.reduction else [spec.work.combine(parts)])

    return _run(spec, task)


def _read_as_one(work: Work, source: Any) -> Table:
    try:
        with explained():
            table = work.load(source, source.span)
    except TailraceError as error:
        raise NotJoined(str(error)) from None
    if table.schema != work.schema:
        raise NotJoined("together, the partitions need 64-bit offsets")
    return table


def _processed(spec: TaskSpec, sources: Sequence[Any], usage: Usage) -> _Delivered:
    pairs = list(zip(spec.pieces, sources, strict=True))
    if spec.work.reduction:
        return _deliver(spec, _partials(spec, spec.work.reduction, pairs, usage))
    return _deliver(spec, (_partition(spec, piece, source, usage) for piece, source in pairs))


def _with_sides(spec: TaskSpec, arguments: Sequence[Any]) -> tuple[TaskSpec, Sequence[Any]]:
    """Returns the spec with the sides' tables put into its steps, and the remaining arguments."""
    if not (names := spec.side_names):
        return spec, arguments
    work = spec.work.with_sides(dict(zip(names, arguments, strict=False)))
    return spec._replace(work=work), arguments[len(names) :]


def _partials(
    spec: TaskSpec, reduction: Reduction, pairs: Sequence[tuple[Piece, Any]], usage: Usage
) -> list[StageOutput]:
    """Returns the partitions' partial tables. For a limit, it stops once it has enough rows."""
    if (enough := reduction.enough_rows) is None:
        return [_partition(spec, *pair, usage) for pair in sifted(spec.work, pairs, Piece)]
    partials, size = list[StageOutput](), max(enough, _FIRST_LIMITED_ROWS)
    usage.unread_rows += sum(len(piece.rows) for piece, _ in pairs)
    for piece, source in pairs:
        left = piece.rows
        while left or not partials:
            rows, left = left[:size], left[size:]
            partials.append(_partition(spec, piece._replace(rows=rows), source, usage))
            usage.unread_rows -= len(rows)
            if has_enough(reduction, partials):
                return partials
            size = min(size * _LIMITED_GROWTH, sys.maxsize)
    return partials


def _partition(spec: TaskSpec, piece: Piece, source: Any, usage: Usage) -> StageOutput:
    work = spec.work

    def compute(rows: range) -> StageOutput:
        output = work.apply(lambda: _retried(lambda: work.load(source, rows), usage))
        if work.reduction or spec.sink.keeps:
            return concatenated([output])
        if rows == piece.rows:
            return output
        return concatenated(map(_downloaded, output.pieces()))  # this makes room for the next part

    background.wait_for_room(spec.writing_bytes)
    with explained(after=f"(in {piece.description})"):
        parts = in_parts(device_for(work.backend), piece.rows, compute, usage)
        return work.combine(parts) if parts[1:] else parts[0]


def _downloaded(output: StageOutput) -> StageOutput:
    with stopwatch.stage("download"):
        table = output.table
        return output._replace(table=Table.from_arrow(None, table.to_arrow(), table.report))


def _retried(load: Callable[[], Found], usage: Usage) -> Found:
    def count() -> None:
        usage.read_retries += 1

    return with_retries(load, count)


def _deliver(spec: TaskSpec, outputs: Iterable[StageOutput]) -> _Delivered:
    work, places = spec.work, (f"(in {piece.description})" for piece in spec.pieces)
    if work.reduction:
        outputs = [(work.finish if spec.is_last else work.combine)(list(outputs))]
        outputs = [concatenated(outputs)] if spec.sink.keeps else outputs
    outcomes, kept = [], []
    for output in outputs:
        with explained(after="" if work.reduction else next(places, "")):
            outcomes.append(spec.sink.deliver(_as_parts(spec, output)))
        if spec.sink.keeps:
            kept.append(output.table)
        del output  # or it would take memory while the next is made
    return outcomes, joined(kept) if kept else None


def _as_parts(spec: TaskSpec, output: StageOutput) -> StageOutput:
    """Cuts a long table into parts, each of which is made once earlier writes have left room."""
    if not (most := spec.part_bytes) or (spec.work.reduction and not spec.is_last):
        return output

    def parts() -> Iterator[StageOutput]:
        for table, tally, *_ in output.pieces():
            count = math.ceil(row_bytes(table) * len(table) / most) or 1
            for rows in even_parts(range(len(table)), count):
                part = shared_rows(table, rows.start, rows.stop)
                yield StageOutput(part, Tally() if rows.start else tally)
                if count > 1 or output.rest:
                    background.wait_for_room(spec.writing_bytes)
            del table, part

    made = parts()
    return next(made)._replace(rest=made)


def _run(spec: TaskSpec, task: Callable[[Usage], _Delivered]) -> TaskResult:
    device, usage = device_for(spec.work.backend), Usage(tasks=1)
    outcomes, kept = supervised(device, lambda: _measured(lambda: task(usage), spec.traces, usage))
    if device and spec.memory_limit:
        device.release_memory(beyond=spec.memory_limit)
    return TaskResult(outcomes, usage, kept)


def _measured(task: Callable[[], Found], traces: bool, usage: Usage) -> Found:
    trace = tracing.Trace()
    with stopwatch.timing() as watch, tracing.using(trace) if traces else contextlib.nullcontext():
        found = task()
    usage.stages.update(watch.seconds)
    for launch in trace.launches:
        usage.kernels[launch.stage or "other", launch.name].add(1, launch.length, launch.seconds)
    return found
