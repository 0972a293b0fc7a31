"""Vortex files, which are decoded on the device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import chunk_starts, locate, stored_bytes
from tailrace.kernels.vortex.limits import naming
from tailrace.kernels.vortex.read import read_table
from tailrace.kernels.vortex.statistics import pruned
from tailrace.pipeline.inputs.file import InputFile, Location, Survey, estimated_row_bytes
from tailrace.pipeline.partitions import Extent, Sizing

_STREAMED_BYTES = 64 << 20


class VortexInput(InputFile):
    def __init__(self, location: Location) -> None:
        self.location = location
        with self._open() as file:
            self.schema = pa.schema(file.fields(file.columns))

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        with self._open() as file:
            columns = file.select(schema.names)
            ranges, skipped = pruned(file, columns, [range(file.num_rows)], conditions)
            located, rows = [locate(file, c, ranges) for c in columns], sum(map(len, ranges))
            varying = stored_bytes(file, [found for found in located if not found.dtype.width])
            row_bytes = estimated_row_bytes(schema, varying / max(rows, 1))
            return Survey(ranges, Extent(rows, row_bytes, *chunk_starts(located)), skipped)

    def load(self, device: Device | None, schema: pa.Schema, ranges: Sequence[range]) -> Table:
        with self._open() as file:
            if (
                ranges[-1].stop > file.num_rows
                or pa.schema(file.fields(file.columns)) != self.schema
            ):
                raise self.changed()
            return conformed(read_table(device, file, file.select(schema.names), ranges), schema)

    def stream(self, schema: pa.Schema) -> Iterator[pa.Table]:
        extent = self.survey(schema, []).extent
        for rows in Sizing(extent.rows, 1, _STREAMED_BYTES).cut(extent):
            yield self.load(None, schema, [rows]).to_arrow()

    @contextlib.contextmanager
    def _open(self) -> Iterator[VortexFile]:
        with (
            VortexFile(self.location.path, self.location.storage_options) as file,
            naming(file.path),
        ):
            yield file
