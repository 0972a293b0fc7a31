"""`tailrace convert`: any input to one Vortex file, a part at a time and with no cluster."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.partitions import Sizing
from tailrace.pipeline.job import config
from tailrace.pipeline.outputs.durable import atomically
from tailrace.pipeline.outputs.vortex import Vortex


def convert(settings: config.Input, folder: Path, output: Path, overwrite: bool = False) -> int:
    """Returns the number of rows."""
    if output.suffix != ".vortex" or output.is_dir():
        raise UsageError(f"the output must be a file whose name ends with .vortex; got {output}")
    if output.exists() and not overwrite:
        raise UsageError(f"{output} exists; replace it with --overwrite")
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
        Vortex().write_stream(schema, pieces(), draft)
    return selection.rows
