"""What becomes of a task's tables. Only a small summary goes back to the driver."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import slice_rows
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.job.usage import Tally, Usage
from tailrace.pipeline.outputs.durable import checksum, flush, writing
from tailrace.pipeline.outputs.folder import OutputFolder


class Outcome(NamedTuple):
    """Of one table."""

    rows: int
    schema: pa.Schema
    tally: Tally
    first_rows: pa.Table | None = None
    escaped_cells: int = 0
    file: Path | None = None  # a draft, until the driver commits it
    file_bytes: int = 0
    checksum: int | None = None  # of a partial aggregate


class Summary(NamedTuple):
    """Of one task."""

    outcomes: list[Outcome]
    usage: Usage


class Ending:
    """By itself, it keeps the tables."""

    name = ""
    keeps = True

    def deliver(self, table: Table, tally: Tally) -> Outcome:
        return Outcome(len(table), table.schema, tally)


@dataclass(frozen=True)
class Fetch(Ending):
    first_rows: int
    keeps = False

    def deliver(self, table: Table, tally: Tally) -> Outcome:
        with stopwatch.stage("download"):
            head = slice_rows(table, 0, min(self.first_rows, len(table))).to_arrow()
        if len(head) < len(table) and not table.device:
            head = head.take(np.arange(len(head)))  # a slice would travel with all its buffers
        return super().deliver(table, tally)._replace(first_rows=head)


@dataclass(frozen=True)
class Write(Ending):
    output: OutputFolder
    drafts: Path
    name = "write"
    keeps = False

    def deliver(self, table: Table, tally: Tally) -> Outcome:
        with stopwatch.stage("download"):
            host = table.to_arrow()
        with stopwatch.stage("write"), self._draft() as draft:
            escaped = self._write(host, draft)
            size = flush(draft)
        return Outcome(len(table), table.schema, tally, None, escaped, draft, size)

    def _write(self, table: pa.Table, path: Path) -> int:
        return self.output.format.write(table, path)

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        # Dask may run a task twice, so each attempt has a draft of its own.
        draft = self.drafts / f"{uuid.uuid4().hex}.tmp"
        with writing(self.output.folder):
            if not self.drafts.is_dir():
                raise OSError("a worker cannot see it; all must share this file system")
            try:
                yield draft
            except BaseException:
                draft.unlink(missing_ok=True)
                raise


class Save(Write):
    """A partial aggregate, as Arrow IPC."""

    name = "save"

    def deliver(self, table: Table, tally: Tally) -> Outcome:
        outcome = super().deliver(table, tally)
        assert outcome.file
        with stopwatch.stage("write"), writing(self.output.folder):
            return outcome._replace(checksum=checksum(outcome.file))

    def _write(self, table: pa.Table, path: Path) -> int:
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table)
        return 0


def load_saved(device: Device | None, path: Path) -> Table:
    with stopwatch.stage("read"), storage_errors(str(path)), pa.OSFile(str(path)) as file:
        host = pa.ipc.open_stream(file).read_all()
        host.validate(full=True)
    with stopwatch.stage("upload"):
        return Table.from_arrow(device, host)
