"""`tailrace.run`: check a job, find or start its cluster, run it and report."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from distributed import Client

from tailrace.kernels.errors import DeviceError, UsageError
from tailrace.kernels.runtime.backends import choose_backend
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.vortex.read import FallbackWarning, describe_fallbacks
from tailrace.pipeline import cluster, config, graph, progress, report, sinks, sources, steps, tasks
from tailrace.pipeline.parquet_types import storable_schema
from tailrace.pipeline.partitions import Partition, plan_partitions
from tailrace.pipeline.tasks import Outcome, Work, WorkerInfo

# A worker holds a few partitions at once, and a host copy of one while it writes.
_GPU_PARTITION_BYTES = 1 << 30
_GPU_PARTITION_SHARE = 16
_CPU_PARTITION_BYTES = 256 << 20


@dataclass(frozen=True)
class Result:
    report: dict[str, Any]
    _parts: Callable[[], list[pa.Table]] = field(repr=False)

    def to_arrow(self) -> pa.Table:
        """All rows in input order, in host memory."""
        return pa.concat_tables(self._parts(), promote_options="permissive")


def run(
    job: config.JobSource,
    client: Client | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Result:
    """Run a job, given as a YAML file or a dict, on `client`'s cluster or on a new local one.

    `overrides` maps dotted keys such as "cluster.backend" to values. `overwrite` allows replacing
    an earlier output. In a script, call it under `if __name__ == "__main__":`.
    """
    return Run(*config.load_job(job, overrides), overwrite).execute(client)


class Run:
    """Building one checks everything that can be checked without a cluster."""

    def __init__(self, job: config.Job, folder: Path, overwrite: bool = False) -> None:
        self._started = time.perf_counter()
        self._job = job
        self._overwrite = overwrite
        self._steps = steps.build_steps(job.steps)
        paths = sources.find_files(job.input.path, folder)
        available = sources.first_schema(paths[0], job.input.columns)
        steps.output_schema(self._steps, available)
        names, needed = job.input.columns, steps.needed_columns(self._steps)
        if needed is not None:
            names = [name for name in available.names if name in needed]
        self._files = [sources.inspect(path, names) for path in paths]
        self._schema = sources.common_schema(self._files)
        self._output_schema = steps.output_schema(self._steps, self._schema)
        if not self._output_schema.names:
            raise UsageError(f"input.path: {paths[0]} has no columns")
        self._rows = sum(file.rows for file in self._files)
        self.output = job.output and folder / os.path.expanduser(job.output.path)
        if self.output:
            self._output_schema = storable_schema(self._output_schema)
            sinks.check_output(self.output, overwrite)

    def execute(self, client: Client | None = None, first_rows: int | None = None) -> Result:
        """With `first_rows`, a job without an output keeps only that many rows of its result."""
        with self._connect(client) as (connected, workers, cores):
            work = Work(workers[0].backend, self._schema, self._steps, cores)
            partitions = self._partitions(workers)
            names = [sinks.part_name(k, len(partitions)) for k in range(len(partitions))]
            if self.output:
                sinks.prepare_output(self.output, self._overwrite)
                ending = graph.Ending(
                    tasks.write, [sinks.Part(self.output / n, self._output_schema) for n in names]
                )
            else:
                # A cluster of our own ends with this call, so its tables have to leave it.
                kept = first_rows or (0 if client else self._rows + 1)
                ending = graph.Ending(tasks.summarise, _rows_wanted(partitions, kept))
            outcomes: dict[int, Outcome] = {}
            tables: dict[int, Any] = {}
            finishing = graph.run_partitions(connected, len(workers), work, partitions, ending)
            with progress.row_progress(self._rows) as advance, contextlib.closing(finishing):
                for number, outcome, table in finishing:
                    outcomes[number] = outcome
                    if client and not self.output:
                        tables[number] = table
                    advance(partitions[number].stop - partitions[number].start)
            seconds = time.perf_counter() - self._started

        in_order = [outcomes[number] for number in range(len(partitions))]
        parts = names if self.output else [None] * len(names)
        summary = report.build_report(self._job, workers, partitions, parts, in_order, seconds)
        if self.output:
            sinks.write_report(self.output, summary)
        if fallbacks := report.all_fallbacks(in_order):
            warnings.warn(describe_fallbacks(fallbacks), FallbackWarning, stacklevel=3)
        if self.output:
            written = self.output, copy.deepcopy(summary), self._output_schema
            return Result(summary, functools.partial(sinks.read_output, *written))
        if client:
            return Result(summary, lambda: _fetch(client, [tables[k] for k in sorted(tables)]))
        return Result(summary, lambda: [o.first_rows for o in in_order if o.first_rows is not None])

    @contextlib.contextmanager
    def _connect(
        self, client: Client | None
    ) -> Iterator[tuple[Client, list[WorkerInfo], int | None]]:
        """A client, its workers with their backends built, and each one's share of the cores."""
        settings = self._job.cluster
        if client:
            workers = _start_workers(client, settings.backend)
            progress.announce(f"Backend: {workers[0].backend} ({workers[0].reason})")
            yield client, workers, None
            return
        backend, reason = choose_backend(settings.backend)
        count = cluster.worker_count(backend, settings.workers, self._rows)
        progress.announce(f"Backend: {backend} ({reason}), {count} worker{'s' * (count > 1)}")
        with cluster.local_client(backend == "cuda", count, settings.dashboard_address) as started:
            workers = [info._replace(reason=reason) for info in _start_workers(started, backend)]
            # dask-cuda binds each worker to the cores near its GPU.
            yield started, workers, None if backend == "cuda" else max(usable_cores() // count, 1)

    def _partitions(self, workers: Sequence[WorkerInfo]) -> list[Partition]:
        max_bytes = _CPU_PARTITION_BYTES
        if workers[0].backend == "cuda":
            smallest = min(worker.device_memory or 0 for worker in workers)
            max_bytes = min(_GPU_PARTITION_BYTES, smallest // _GPU_PARTITION_SHARE)
        added = sum(step.added_row_bytes for step in self._steps)
        max_rows = self._job.input.partition_rows
        return plan_partitions(self._files, len(workers), max_bytes, added, max_rows)


def _start_workers(client: Client, requested: str) -> list[WorkerInfo]:
    progress.announce(f"Dashboard: {client.dashboard_link}")
    workers: list[WorkerInfo] = list(client.run(tasks.start_backend, requested).values())
    if not workers:
        raise DeviceError("the cluster has no workers")
    if len({worker.backend for worker in workers}) > 1:
        reason = next(worker.reason for worker in workers if worker.backend == "cpu")
        raise DeviceError(f"only some of the workers have a usable GPU ({reason})")
    return workers


def _rows_wanted(partitions: Sequence[Partition], count: int) -> list[int]:
    """For each partition, how many rows are still missing from the first `count`."""
    wanted = []
    for partition in partitions:
        wanted.append(max(count, 0))
        count -= partition.stop - partition.start
    return wanted


def _fetch(client: Client, tables: Sequence[Any]) -> list[pa.Table]:
    # Converted on the workers, so that this process needs no GPU.
    return list(client.gather(client.map(tasks.to_host, tables), direct=True))
