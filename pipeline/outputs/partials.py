"""A reduction's partial tables as files, so that a stopped run can be resumed.

Each is an Arrow IPC stream. The metadata of its first field holds its `Origin`.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tailrace.kernels.columns.ipc import write_stream
from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.durable import checksum
from tailrace.kernels.storage.location import Location
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs.drafts import DraftStore
from tailrace.pipeline.outputs.sinks import Outcome, Sink
from tailrace.pipeline.plan.flow import Origin, StageOutput

_MADE_FROM, _HAS_ROWS = b"made from", b"has rows"


@dataclass(frozen=True)
class SavePartials(Sink):
    """Writes each partial table as a draft, for `FolderSink.commit_partial`."""

    drafts: DraftStore
    name = "save"
    keeps = False

    def deliver(self, output: StageOutput) -> Outcome:
        assert output.origin
        made_from, has_rows = output.origin
        marks = {_MADE_FROM: made_from.serialize().to_pybytes(), _HAS_ROWS: b"1" * has_rows}
        with stopwatch.stage("download"):
            host = output.table.to_arrow()
        host = host.set_column(0, host.field(0).with_metadata(marks), host.column(0))
        with stopwatch.stage("write"), self.drafts.new() as draft:
            with pa.OSFile(str(draft), "wb") as file:
                write_stream(host, file)
            size, crc = self.drafts.keep(draft), checksum(draft)
        return Outcome.of(output)._replace(file=draft, file_bytes=size, checksum=crc)


def load_partial(device: Device | None, source: Path | Location) -> StageOutput:
    location = source if isinstance(source, Location) else Location(str(source))
    with stopwatch.stage("read"), location.open() as file:
        host = pa.ipc.open_stream(file.read_buffer()).read_all()
        host.validate(full=True)
        marks = host.field(0).metadata
        origin = Origin(pa.ipc.read_schema(pa.py_buffer(marks[_MADE_FROM])), bool(marks[_HAS_ROWS]))
    host = host.set_column(0, host.field(0).remove_metadata(), host.column(0))
    with stopwatch.stage("upload"):
        return StageOutput(Table.from_arrow(device, host), Tally(), origin)
