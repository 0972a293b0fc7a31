"""What runs on the workers. Every task is safe to repeat."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from distributed.metrics import context_meter

import tailrace.pipeline.transport  # noqa: F401 - Dask must know the tables that tasks return
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.backends import choose_backend, device_for
from tailrace.kernels.runtime.cores import limit_cores
from tailrace.kernels.vortex.read import read_table
from tailrace.pipeline import sinks
from tailrace.pipeline.partitions import Partition
from tailrace.pipeline.steps import Step


@dataclass(frozen=True)
class Work:
    """What to do with every partition."""

    backend: str
    schema: pa.Schema  # of the columns to read
    steps: tuple[Step, ...]
    cores: int | None  # a worker's share of its machine, if we know it


class WorkerInfo(NamedTuple):
    backend: str
    reason: str
    device: str
    device_memory: int | None


class Outcome(NamedTuple):
    rows: int
    report: ReadReport
    first_rows: pa.Table | None = None


def start_backend(requested: str) -> WorkerInfo:
    """Builds the worker's device, which later tasks find in the process's cache."""
    backend, reason = choose_backend(requested)
    device = device_for(backend)
    if device is None:
        return WorkerInfo(backend, reason, "CPU", None)
    return WorkerInfo(backend, reason, device.name, device.total_memory)


def process(work: Work, partition: Partition) -> Table:
    if work.cores:
        limit_cores(work.cores)
    device = device_for(work.backend)
    with context_meter.meter("decode"):
        rows = slice(partition.start, partition.stop)
        read = read_table(device, partition.path, work.schema.names, rows)
    if read.num_rows != partition.stop - partition.start:
        raise FileError(f"{partition} are gone: the file changed during the run")
    table = Table(device, list(work.schema), read.columns, read.num_rows, read.report)
    for step in work.steps:
        with context_meter.meter(step.name):
            table = step.apply(table)
            if device:
                device.synchronize()  # so that its time, and any fault, is charged to this task
    return table


def write(table: Table, part: sinks.Part) -> Outcome:
    with context_meter.meter("write"):
        sinks.write_part(table.to_arrow(), part)
    return summarise(table)


def summarise(table: Table, first_rows: int = 0) -> Outcome:
    head = to_host(table) if first_rows else None
    if head is not None and first_rows < len(table):
        head = head.take(list(range(first_rows)))  # a slice would travel with all its buffers
    return Outcome(table.num_rows, table.report, head)


def to_host(table: Table) -> pa.Table:
    return table.to_arrow()
