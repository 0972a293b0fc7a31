"""The functions that Dask runs. Every one is safe to repeat."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from distributed.metrics import context_meter

from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime import stopwatch, tracing
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.cores import limit_cores
from tailrace.kernels.storage.transient import with_retries
from tailrace.pipeline.cluster import summaries
from tailrace.pipeline.cluster.transport import Kept
from tailrace.pipeline.execute.recovery import explained, in_parts, supervised
from tailrace.pipeline.job.usage import Tally, Usage
from tailrace.pipeline.outputs.sinks import Ending, Outcome, Summary, load_saved
from tailrace.pipeline.plan.stage import StageOutput, Work, joined


class Piece(NamedTuple):
    """A partition, as some rows of one of a task's arguments."""

    description: str
    rows: range


class TaskSpec(NamedTuple):
    work: Work
    ending: Ending
    is_last: bool  # it finishes the aggregate
    pieces: Sequence[Piece] = ()


class _Ended(NamedTuple):
    summary: Summary
    kept: Table | None


def process(order: TaskSpec, *sources: Any) -> Summary | Kept:
    def tables(usage: Usage) -> Iterator[StageOutput]:
        for piece, source in zip(order.pieces, sources, strict=True):
            yield _partition(order, piece, source, usage)

    return _run(order, tables)


def read_joined(order: TaskSpec, source: Any) -> Summary | Kept:
    """The pieces as one table. If anything is amiss, the driver has them read one by one."""
    work, usage = order.work, Usage(tasks=1)

    def task() -> _Ended:
        with _measured(work, usage):
            table = work.load(source, source.span)
        if table.schema != work.schema:
            raise DataError("together, the partitions need 64-bit offsets")
        tallies = itertools.chain([Tally(table.report)], itertools.repeat(Tally()))
        outcomes = [Outcome(len(piece.rows), work.schema, next(tallies)) for piece in order.pieces]
        return _Ended(Summary(outcomes, usage), table)

    return _supervised(work, task)


def merge(order: TaskSpec, *partials: Table | Path) -> Summary | Kept:
    def tables(usage: Usage) -> Iterator[StageOutput]:
        for partial in partials:
            if isinstance(partial, Path):
                load = functools.partial(load_saved, device_for(order.work.backend), partial)
                partial = _with_retries(load, usage)
            yield StageOutput(partial, Tally())

    return _run(order, tables)


def to_host(table: Table) -> pa.Table:
    return table.to_arrow()


def _partition(order: TaskSpec, piece: Piece, source: Any, usage: Usage) -> StageOutput:
    work = order.work

    def compute(rows: range) -> StageOutput:
        table, tally = work.apply(lambda: _with_retries(lambda: work.load(source, rows), usage))
        if rows != piece.rows and not (order.ending.keeps or work.aggregate):
            with stopwatch.stage("download"):  # it makes room for the next part
                table = Table.from_arrow(None, table.to_arrow(), table.report)
        return StageOutput(table, tally)

    with explained(after=f"(in {piece.description})"):
        return work.combine(in_parts(device_for(work.backend), piece.rows, compute, usage))


def _with_retries(load: Callable[[], Table], usage: Usage) -> Table:
    def count() -> None:
        usage.read_retries += 1

    return with_retries(load, count)


def _run(order: TaskSpec, tables: Callable[[Usage], Iterable[StageOutput]]) -> Summary | Kept:
    work, usage = order.work, Usage(tasks=1)

    def task() -> _Ended:
        with _measured(work, usage):
            return _deliver(order, tables(usage), usage)

    return _supervised(work, task)


def _supervised(work: Work, task: Callable[[], _Ended]) -> Summary | Kept:
    if work.cores:
        limit_cores(work.cores)
    device = device_for(work.backend)
    summary, table = supervised(device, task)
    if device and work.memory_limit:
        device.release_memory(beyond=work.memory_limit)
    if table is None:
        return summary
    summaries.send(summary)
    return Kept(table)


def _deliver(order: TaskSpec, made: Iterable[StageOutput], usage: Usage) -> _Ended:
    work, ending, is_last, pieces = order
    places = [f"(in {piece.description})" for piece in pieces]
    if work.aggregate:
        partial = work.combine(list(made))
        made, places = [work.finish(partial) if is_last else partial], [""]
    summary, kept = Summary([], usage), []
    for place, (table, tally) in zip(places, made, strict=True):
        with explained(after=place):
            summary.outcomes.append(ending.deliver(table, tally))
        if ending.keeps:
            kept.append(table)
    return _Ended(summary, joined(kept) if kept else None)


@contextlib.contextmanager
def _measured(work: Work, usage: Usage) -> Iterator[None]:
    """For the report, and for the dashboard's fine performance metrics."""
    trace = tracing.Trace()
    traced = tracing.using(trace) if work.traces else contextlib.nullcontext()
    with stopwatch.timing() as watch, traced:
        yield
    usage.stages.update(watch.seconds)
    for launch in trace.launches:
        usage.kernels[launch.stage or "other", launch.name].add(1, launch.length, launch.seconds)
    for stage, seconds in usage.stages.items():
        if stage != "other":  # Dask has names of its own for the rest
            context_meter.digest_metric(stage, seconds, "seconds")
    for (stage, name), spent in usage.kernels.items():
        context_meter.digest_metric(f"{stage}: {name}", spent.seconds, "kernel seconds")
        context_meter.digest_metric(f"{stage}: {name}", spent.length, "kernel length")
