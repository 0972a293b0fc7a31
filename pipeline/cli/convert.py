"""`tailrace convert`: any input to one Vortex file, a part at a time and with no cluster."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.files import FileSource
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
    schema, rows = source.common_schema(source.schema.names), 0

    def counted() -> Iterator[pa.Table]:
        nonlocal rows
        for table in source.stream(schema):
            rows += len(table)
            yield table

    with atomically(output) as draft:
        output.parent.mkdir(parents=True, exist_ok=True)
        Vortex().write_stream(schema, counted(), draft)
    return rows
