"""`tailrace.run`: check a job, find or start its cluster, run it and report."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from distributed import Client

from tailrace.kernels.columns.concat import concat_arrow
from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.table import Fallback
from tailrace.kernels.errors import TailraceError, UsageError
from tailrace.kernels.vortex.read import FallbackWarning, describe_fallbacks
from tailrace.pipeline.cluster import performance
from tailrace.pipeline.cluster.connection import Connection, WorkerInfo, connected
from tailrace.pipeline.execute import tasks
from tailrace.pipeline.execute.report import build_report
from tailrace.pipeline.execute.schedule import Graph
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.memory import Held, HeldSource, held_partitions
from tailrace.pipeline.inputs.partitions import Sizing, joined_reads, partition_bytes, shared_tasks
from tailrace.pipeline.inputs.source import Partition
from tailrace.pipeline.job import config, loading, progress
from tailrace.pipeline.outputs.delivery import Delivery, stored_schema
from tailrace.pipeline.outputs.folder import OutputFolder
from tailrace.pipeline.outputs.sinks import Ending, Fetch, Outcome
from tailrace.pipeline.plan.fingerprint import fingerprint
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.stage import Work, result_schema
from tailrace.pipeline.plan.steps import build_step, moment_names

ALL_ROWS = sys.maxsize


@dataclass(frozen=True)
class Result:
    report: dict[str, Any]
    _parts: Callable[[], list[pa.Table]] = field(repr=False)
    _held: HeldSource | None = field(default=None, repr=False)

    def to_arrow(self) -> pa.Table:
        """All rows in input order, in host memory."""
        return concat_arrow(self._parts())


class Layout(NamedTuple):
    partitions: Sequence[Partition]
    groups: Sequence[Sequence[int]]  # those that are left to do, by task


def run(
    job: loading.JobSource,
    client: Client | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume: bool = False,
) -> Result:
    """Run a job, given as a YAML file or a dict, on `client`'s cluster or on a new local one.

    `overrides` maps dotted keys such as "cluster.backend" to values. `overwrite` allows replacing
    an earlier output, and `resume` continues an unfinished one.
    """
    name = "job" if isinstance(job, Mapping) else Path(job).stem
    return prepare(*loading.load_job(job, overrides), overwrite, resume, name).execute(client)


def prepare(
    job: config.Job, folder: Path, overwrite: bool = False, resume: bool = False, name: str = "job"
) -> Run:
    """Checks everything that can be checked without a cluster."""
    started, skips = time.perf_counter(), job.on_error == "skip"
    steps = [build_step(step, number, folder) for number, step in enumerate(job.steps)]
    plan = Plan(FileSource(job.input, folder, moment_names(steps), skips), steps, job.input.prune)
    prepared = Run(plan, job.input, job.steps, job.cluster, started, skips, name)
    if job.cluster.performance_report:
        prepared.performance_report = folder / os.path.expanduser(job.cluster.performance_report)
        performance.check_place(prepared.performance_report)
    if job.output:
        prepared.write_to(job.output, folder, overwrite, resume)
    elif resume:
        raise UsageError("--resume needs a job with an output")
    return prepared


def warn_of_fallbacks(fallbacks: Sequence[Fallback]) -> None:
    if fallbacks:
        warnings.warn(describe_fallbacks(fallbacks), FallbackWarning, stacklevel=5)


@dataclass
class Run:
    plan: Plan
    reading: config.Reading
    steps: Sequence[config.StepOptions]
    settings: config.Cluster
    started: float
    skips: bool = False
    name: str = "scan"
    performance_report: Path | None = None
    output: config.Output | None = None
    delivery: Delivery | None = None

    def write_to(self, output: config.Output, folder: Path, overwrite: bool, resume: bool) -> None:
        plan, path = self.plan, folder / os.path.expanduser(output.path)
        place = OutputFolder(path, output.format, output.escape_formulas)
        if plan.schema is not None:
            place.format.storable(plan.schema)
        files = plan.source if isinstance(plan.source, FileSource) else None
        inputs = files.paths if files else []
        place.require_apart(files.folders if files else [], files.globs if files else [], inputs)
        identity = fingerprint(plan, self.reading, self.steps, output, path)
        self.output, self.delivery = output, Delivery(place, inputs, identity, overwrite, resume)

    def execute(self, client: Client | None = None, first_rows: int | None = None) -> Result:
        """With `first_rows`, a job without an output keeps only that many rows of its result."""
        connecting = connected(self.settings, client, self.plan.reading.rows)
        # A connection of our own ends with this call, so the tables have to leave the cluster.
        return self.execute_on(connecting, first_rows or (0 if client else ALL_ROWS), False)

    def execute_on(
        self, connecting: AbstractContextManager[Connection], first_rows: int, quiet: bool
    ) -> Result:
        """Without an output or `first_rows`, the tables stay on the workers."""
        delivery = self.delivery
        with delivery.claimed() if delivery else contextlib.nullcontext():
            if delivery and (report := delivery.complete_report):
                return _written(delivery, report, stored_schema(report["fingerprint"]["schema"]))
            with connecting as connection, self._recording(connection):
                return self._run(connection, first_rows, quiet)

    def work(self, connection: Connection) -> Work:
        workers, plan = connection.workers, self.plan
        options = connection.cores, self._memory_limit(workers), self.settings.trace
        return Work(workers[0].backend, plan.reading.schema, plan.steps, *options)

    def layout(self, workers: Sequence[WorkerInfo]) -> Layout:
        plan, delivery = self.plan, self.delivery
        is_gpu = workers[0].backend == "cuda"
        memory = min(worker.device_memory or 0 for worker in workers) if is_gpu else None
        max_bytes = partition_bytes(memory, self._memory_limit(workers), plan.aggregates)
        sizes = max_bytes, plan.added_row_bytes, self.reading.partition_rows
        sizing = Sizing(plan.reading.rows, len(workers), *sizes)
        if delivery and delivery.cuts is not None:
            partitions = plan.reading.restored(delivery.cuts)
        else:
            partitions = plan.reading.partitions(sizing)
        done = delivery.resumed if delivery else set()
        left = {k: partition for k, partition in enumerate(partitions) if k not in done}
        return Layout(partitions, shared_tasks(left, sizing))

    def _joined_reads(
        self, partitions: Sequence[Partition], workers: Sequence[WorkerInfo]
    ) -> list[list[int]] | None:
        if self.delivery or self.plan.steps or self.reading.partition_rows:
            return None
        memory = min(worker.device_memory or 0 for worker in workers)
        groups = joined_reads(partitions, len(workers), self._memory_limit(workers) or memory)
        return groups if memory and len(groups) < len(partitions) else None

    def _memory_limit(self, workers: Sequence[WorkerInfo]) -> int | None:
        limits = [self.settings.memory_limit(worker.device_memory) for worker in workers]
        limits += [worker.spill_limit for worker in workers if worker.backend == "cuda"]
        return min(filter(None, limits), default=None)

    def _recording(self, connection: Connection) -> AbstractContextManager[None]:
        if self.performance_report is None:
            return contextlib.nullcontext()
        return performance.recorded(connection.client, self.performance_report)

    def _run(self, connection: Connection, first_rows: int, quiet: bool) -> Result:
        work, delivery, reading = self.work(connection), self.delivery, self.plan.reading
        partitions, groups = self.layout(connection.workers)
        ending = Fetch(first_rows) if first_rows else Ending()
        joined = None if first_rows else self._joined_reads(partitions, connection.workers)
        outcomes: dict[int, Outcome] = {}
        if delivery:
            cuts = [partition.cut() for partition in partitions]
            delivery.begin(cuts, 1 if work.aggregate else len(partitions), work.backend)
            ending, outcomes = delivery.writing, dict(delivery.parts)
        held: list[Held] = []
        so_far: list[tuple[int, pa.Schema]] = []
        resumed = sum(partitions[number].rows for number in delivery.resumed) if delivery else 0
        with progress.showing(reading.rows, resumed, quiet) as shown:
            for cause in reading.unreadable.values():
                shown.note(f"Skipped: {cause}")
            graph = Graph(
                connection, work, partitions, ending, shown, delivery, self.skips, self.name
            )
            with contextlib.closing(graph.run(joined or groups, bool(joined))) as finishing:
                for numbers, found, table in finishing:
                    # Partitions that disagree stop the run now, rather than at its end.
                    so_far = [*so_far, *((item.rows, item.schema) for item in found)]
                    so_far = [(sum(rows for rows, _ in so_far), result_schema(so_far))]
                    if delivery:
                        found = delivery.commit_parts(numbers, found, not work.aggregate)
                    elif table is not None:
                        rows, size = [item.rows for item in found], partitions[numbers[0]].nbytes
                        held += held_partitions(table, numbers, rows, size)
                    outcomes.update(zip(numbers, found, strict=True))
        if not outcomes:
            first = graph.skipped[min(graph.skipped)]
            raise TailraceError(f"every partition failed; the first: {first}")

        outcomes = dict(sorted(outcomes.items()))
        schema = result_schema([(outcome.rows, outcome.schema) for outcome in outcomes.values()])
        seconds = time.perf_counter() - self.started
        report = build_report(self._config(), connection.workers, reading, graph, outcomes, seconds)
        if delivery:
            delivery.complete(report, schema, is_resumable=bool(graph.skipped))
        if report["escaped_cells"]:
            progress.announce(
                f"{report['escaped_cells']:,} cells that a spreadsheet would run got a leading "
                "apostrophe; `escape_formulas: false` leaves them as they are"
            )
        warn_of_fallbacks([Fallback(**item) for item in report["fallbacks"]])
        if delivery:
            return _written(delivery, report, schema)
        if first_rows:
            heads = [outcome.first_rows for outcome in outcomes.values()]
            return Result(report, lambda: [_joined(heads, schema)[:first_rows]])
        source = HeldSource(schema, sorted(held, key=lambda table: table.number))
        return Result(report, functools.partial(_fetch, connection, source), source)

    def _config(self) -> dict[str, Any]:
        def dumped(section: config.Section) -> dict[str, Any]:
            return section.model_dump(mode="json", exclude_none=True)

        return {
            "input": dumped(self.reading),
            "steps": list(map(dumped, self.steps)),
            **({"output": dumped(self.output)} if self.output else {}),
            "cluster": dumped(self.settings),
            "on_error": "skip" if self.skips else "fail",
        }


def _written(delivery: Delivery, report: dict[str, Any], schema: pa.Schema) -> Result:
    read = functools.partial(delivery.output.read_parts, copy.deepcopy(report), schema)
    return Result(report, read)


def _fetch(connection: Connection, source: HeldSource) -> list[pa.Table]:
    # Converted on the workers, so that this process needs no GPU.
    on_host = connection.client.map(tasks.to_host, source.futures())
    return [_joined(connection.watch().gather(on_host), source.schema)]


def _joined(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    filled = [table for table in tables if len(table)] or tables[:1]
    return concat_arrow([conformed_arrow(table, schema) for table in filled])
