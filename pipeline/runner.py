"""`tailrace.run`: check a job, find or start its cluster, run it and report."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from distributed import Client

from tailrace.kernels.columns.concat import concat_arrow
from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.table import Fallback
from tailrace.kernels.errors import DeviceError, UsageError
from tailrace.kernels.runtime.backends import choose_backend
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.vortex.read import FallbackWarning, describe_fallbacks
from tailrace.pipeline import cluster, config, progress, report, tasks
from tailrace.pipeline.graph import Ending, Graph
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.memory import Held, HeldSource
from tailrace.pipeline.outputs.folder import OutputFolder
from tailrace.pipeline.partitions import Sizing
from tailrace.pipeline.plan import Plan
from tailrace.pipeline.steps import Aggregate, build_step, moment_names
from tailrace.pipeline.tasks import Outcome, Work, WorkerInfo

ALL_ROWS = sys.maxsize
# A worker holds a few partitions at once, and a host copy of one while it writes.
_GPU_PARTITION_BYTES = 1 << 30
_GPU_PARTITION_SHARE = 16
_CPU_PARTITION_BYTES = 256 << 20


@dataclass(frozen=True)
class Result:
    report: dict[str, Any]
    _parts: Callable[[], list[pa.Table]] = field(repr=False)
    _held: HeldSource | None = field(default=None, repr=False)

    def to_arrow(self) -> pa.Table:
        """All rows in input order, in host memory."""
        return concat_arrow(self._parts())


class Connection(NamedTuple):
    client: Client
    workers: Sequence[WorkerInfo]
    cores: int | None = None  # each one's share of its machine, if we know it


def run(
    job: config.JobSource,
    client: Client | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Result:
    """Run a job, given as a YAML file or a dict, on `client`'s cluster or on a new local one.

    `overrides` maps dotted keys such as "cluster.backend" to values. `overwrite` allows replacing
    an earlier output.
    """
    return prepare(*config.load_job(job, overrides), overwrite).execute(client)


def prepare(job: config.Job, folder: Path, overwrite: bool = False) -> Run:
    """Checks everything that can be checked without a cluster."""
    started = time.perf_counter()
    steps = [build_step(step, number, folder) for number, step in enumerate(job.steps)]
    plan = Plan(FileSource(job.input, folder, moment_names(steps)), steps, job.input.prune)
    output = output_folder(job.output, folder, overwrite) if job.output else None
    described = job.model_dump(mode="json", exclude_none=True)
    return Run(plan, job.input.partition_rows, job.cluster, output, described, started)


def output_folder(settings: config.Output, folder: Path, overwrite: bool) -> OutputFolder:
    path = folder / os.path.expanduser(settings.path)
    return OutputFolder(path, settings.format, overwrite, settings.escape_formulas)


def connect(client: Client, backend: str) -> Connection:
    """With every worker's backend built."""
    if not isinstance(client, Client):
        raise UsageError(f"client must be a distributed.Client; got {type(client).__name__}")
    workers: list[WorkerInfo] = list(client.run(tasks.start_backend, backend).values())
    if not workers:
        raise DeviceError("the cluster has no workers")
    if len({worker.backend for worker in workers}) > 1:
        reason = next(worker.reason for worker in workers if worker.backend == "cpu")
        raise DeviceError(f"only some of the workers have a usable GPU ({reason})")
    return Connection(client, workers)


def own_connection(client: Client, backend: str, reason: str) -> Connection:
    """To a cluster that we started on this machine."""
    workers = [info._replace(reason=reason) for info in connect(client, backend).workers]
    # dask-cuda binds each worker to the cores near its GPU.
    cores = None if backend == "cuda" else max(usable_cores() // len(workers), 1)
    return Connection(client, workers, cores)


def warn_of_fallbacks(fallbacks: Sequence[Fallback]) -> None:
    if fallbacks:
        warnings.warn(describe_fallbacks(fallbacks), FallbackWarning, stacklevel=4)


@dataclass(frozen=True)
class Run:
    plan: Plan
    partition_rows: int | None
    settings: config.Cluster
    output: OutputFolder | None
    described: dict[str, Any]  # the job, for the report
    started: float

    def __post_init__(self) -> None:
        if self.output:
            if self.plan.schema is not None:
                self.output.format.storable(self.plan.schema)
            self.output.check(self.plan.paths)
            self.output.require_apart(self.plan.folders, self.plan.paths)

    def execute(self, client: Client | None = None, first_rows: int | None = None) -> Result:
        """With `first_rows`, a job without an output keeps only that many rows of its result."""
        with self._connection(client) as connection:
            # A cluster of our own ends with this call, so its tables have to leave it.
            return self.execute_on(connection, first_rows or (0 if client else ALL_ROWS), False)

    def graph(self, connection: Connection) -> Graph:
        client, workers, cores = connection
        plan, max_bytes = self.plan, _CPU_PARTITION_BYTES
        if workers[0].backend == "cuda":
            max_bytes = min(worker.device_memory or 0 for worker in workers) // _GPU_PARTITION_SHARE
            if not any(isinstance(step, Aggregate) for step in plan.steps):
                max_bytes = min(max_bytes, _GPU_PARTITION_BYTES)
        sizes = max_bytes, plan.added_row_bytes, self.partition_rows
        partitions = plan.reading.partitions(Sizing(plan.reading.rows, len(workers), *sizes))
        work = Work(workers[0].backend, plan.reading.schema, plan.steps, cores)
        return Graph(client, len(workers), work, partitions)

    def execute_on(self, connection: Connection, first_rows: int, quiet: bool) -> Result:
        """Without an output or `first_rows`, the tables stay on the workers."""
        graph, output = self.graph(connection), self.output
        names = (
            [output.part_name(k, graph.table_count) for k in range(graph.table_count)]
            if output
            else []
        )
        ending = Ending(tasks.summarise, lambda number: [first_rows])
        if output:
            output.prepare(self.plan.paths)
            ending = Ending(tasks.write, lambda number: [output, names[number]])
        finished: dict[int, Outcome] = {}
        held = []
        with (
            progress.row_progress(self.plan.reading.rows, quiet) as advance,
            contextlib.closing(graph.run(ending, advance)) as finishing,
        ):
            for number, outcome, table in finishing:
                finished[number] = outcome
                if not (output or first_rows):
                    held.append(Held(table, number, outcome.rows))

        outcomes = [finished[number] for number in sorted(finished)]
        schema = tasks.result_schema(outcomes)
        totals = self.plan.reading.bytes_skipped, time.perf_counter() - self.started
        summary = report.build_report(
            self.described, connection.workers, graph, names, outcomes, *totals
        )
        if output:
            output.write_report(summary)
        if summary["escaped_cells"]:
            progress.announce(
                f"{summary['escaped_cells']:,} cells that a spreadsheet would run got a leading "
                "apostrophe; `escape_formulas: false` leaves them as they are"
            )
        warn_of_fallbacks([Fallback(**item) for item in summary["fallbacks"]])
        if output:
            return Result(
                summary, functools.partial(output.read_parts, copy.deepcopy(summary), schema)
            )
        if first_rows:
            heads = [outcome.first_rows for outcome in outcomes]
            return Result(summary, lambda: [_joined(heads, schema)[:first_rows]])
        source = HeldSource(schema, sorted(held, key=lambda table: table.number))
        return Result(summary, functools.partial(_fetch, connection.client, source), source)

    @contextlib.contextmanager
    def _connection(self, client: Client | None) -> Iterator[Connection]:
        settings = self.settings
        if client:
            connection = connect(client, settings.backend)
            progress.announce(f"Dashboard: {client.dashboard_link}")
            progress.announce("Backend: {} ({})".format(*connection.workers[0]))
            yield connection
            return
        backend, reason = choose_backend(settings.backend)
        count = cluster.worker_count(backend, settings.workers, self.plan.reading.rows)
        progress.announce(f"Backend: {backend} ({reason}), {count} worker{'s' * (count > 1)}")
        options = cluster.cuda_options(settings, backend)
        with cluster.local_client(
            backend == "cuda", count, settings.dashboard_address, **options
        ) as own:
            progress.announce(f"Dashboard: {own.dashboard_link}")
            yield own_connection(own, backend, reason)


def _fetch(client: Client, source: HeldSource) -> list[pa.Table]:
    # Converted on the workers, so that this process needs no GPU.
    on_host = client.map(tasks.to_host, [table.future for table in source.tables])
    return [_joined(client.gather(on_host, direct=True), source.schema)]


def _joined(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    filled = [table for table in tables if len(table)] or tables[:1]
    return concat_arrow([conformed_arrow(table, schema) for table in filled])
