"""`tailrace convert`: any input to one Vortex file, a part at a time and with no cluster."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import pyarrow as pa

from tailrace.kernels.encode.image import Unencodable
from tailrace.kernels.errors import DeviceMemoryError, UsageError
from tailrace.kernels.formats.vortex import Vortex
from tailrace.kernels.runtime.backends import choose_backend, device_for
from tailrace.kernels.storage.durable import atomically
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.partitions import Sizing
from tailrace.pipeline.job import config

# Small tables are joined up to this size before a device encodes them. It takes about as long for
# a small table as for a large one, and a small table would also make small chunks in the file.
GATHERED_BYTES = 128 << 20


def convert(
    settings: config.Input,
    folder: Path,
    output: Path,
    overwrite: bool = False,
    backend: str = "auto",
) -> int:
    """Returns the number of rows. `backend` encodes them; the inputs are read on the host."""
    if output.suffix != ".vortex" or output.is_dir():
        raise UsageError(f"the output must be a file whose name ends with .vortex; got {output}")
    if output.exists() and not overwrite:
        raise UsageError(f"{output} exists; replace it with --overwrite")
    device = None if choose_backend(backend).backend == "cpu" else device_for(backend)
    source = FileSource(settings, folder)
    if os.path.realpath(output) in map(os.path.realpath, source.paths):
        raise UsageError(f"{output} is one of the inputs")
    source.require_same_columns()
    selection = source.select(source.schema.names, [])
    schema, most = selection.schema, settings.partition_rows
    for doubt in selection.doubts:
        warnings.warn(doubt, stacklevel=2)
    whole_files = selection.partitions(Sizing(selection.rows, 1, 0, max_rows=selection.rows or 1))

    def pieces() -> Iterator[pa.Table]:
        for file in cast(Sequence[FilePartition], whole_files):
            for table in file.stream(schema):
                yield from (table.slice(k, most) for k in range(0, len(table), most or len(table)))

    with atomically(output) as draft:
        output.parent.mkdir(parents=True, exist_ok=True)
        if device is None:
            Vortex().write_stream(schema, pieces(), draft)
            return selection.rows
        try:
            Vortex(device).write_stream(schema, _gathered(pieces(), most), draft)
        except (Unencodable, DeviceMemoryError) as error:
            cause = str(error)
            if isinstance(error, Unencodable):
                cause = f"column {error.column!r}: {error.reason}"
            warnings.warn(f"{output} is encoded on the CPU ({cause})", stacklevel=2)
            Vortex().write_stream(schema, pieces(), draft)
    return selection.rows


def _gathered(tables: Iterator[pa.Table], most_rows: int | None) -> Iterator[pa.Table]:
    """Joins consecutive tables, up to about GATHERED_BYTES and at most `most_rows` rows."""
    waiting: list[pa.Table] = []
    rows = nbytes = 0
    for table in tables:
        is_full = nbytes >= GATHERED_BYTES or (most_rows and rows + len(table) > most_rows)
        if waiting and (is_full or table.schema != waiting[0].schema):
            yield pa.concat_tables(waiting)
            waiting, rows, nbytes = [], 0, 0
        waiting.append(table)
        rows, nbytes = rows + len(table), nbytes + table.nbytes
    if waiting:
        yield pa.concat_tables(waiting)
