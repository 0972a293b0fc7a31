"""Vortex files, which are decoded on the device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.urls import is_url
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import chunk_starts, locate
from tailrace.kernels.vortex.read import Request, read_table
from tailrace.kernels.vortex.statistics import pruned
from tailrace.pipeline.inputs.file import InputFile, Location, Survey, estimated_row_bytes
from tailrace.pipeline.inputs.partitions import Extent, Sizing

_STREAMED_BYTES = 64 << 20
_SMALL_BYTES = 1 << 20
# Of one column of strings or lists, as stored. More would likely need 64-bit offsets.
_JOINABLE_BYTES = 2**31 // 3


class VortexInput(InputFile):
    def __init__(self, location: Location) -> None:
        self.location = location
        self._revision = self._local_revision() or ()
        with self._open() as file:
            self.schema = pa.schema(file.fields(file.columns))
            self._rows, self._size = file.num_rows, file.source.size
            is_readable = all(column.dtype.is_readable for column in file.columns)
            self._is_small = self._size <= _SMALL_BYTES and is_readable and not file.has_chunks

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        # A data set can be planned long after its files were opened.
        if self._is_small and not conditions and self._revision == self._local_revision():
            return self._small_survey(schema, [range(self._rows)], 0)
        with self._open() as file:
            columns = file.select(schema.names)
            ranges, skipped = pruned(file, columns, [range(file.num_rows)], conditions)
            if self._is_small and file.source.size == self._size:
                return self._small_survey(schema, ranges, skipped)
            located, rows = [locate(file, c, ranges) for c in columns], sum(map(len, ranges))
            varying = [file.stored_bytes([x.segments()]) for x in located if not x.dtype.width]
            row_bytes = estimated_row_bytes(schema, sum(varying) / max(rows, 1))
            text = [
                file.stored_bytes([x.segments()]) for x in located if x.dtype.fixed_bits is None
            ]
            joinable = rows * _JOINABLE_BYTES // max([1, *text])
            return Survey(
                ranges, Extent(rows, row_bytes, *chunk_starts(located), joinable), skipped
            )

    def load(self, device: Device | None, schema: pa.Schema, ranges: Sequence[range]) -> Table:
        with self._open() as file:
            if (
                ranges[-1].stop > file.num_rows
                or pa.schema(file.fields(file.columns)) != self.schema
            ):
                raise self.changed()
            request = Request(file, file.select(schema.names), ranges)
            return conformed(read_table(device, request), schema)

    def stream(self, schema: pa.Schema) -> Iterator[pa.Table]:
        extent = self.survey(schema, []).extent
        for rows in Sizing(extent.rows, 1, _STREAMED_BYTES).cut(extent):
            yield self.load(None, schema, [rows]).to_arrow()

    def _local_revision(self) -> tuple[object, ...] | None:
        return None if is_url(self.location.path) else self.location.revision()

    def _small_survey(self, schema: pa.Schema, ranges: Sequence[range], skipped: int) -> Survey:
        """Among thousands of files, walking each one's layouts would take most of the time."""
        row_bytes = estimated_row_bytes(schema, self._size / max(self._rows, 1))
        nowhere = np.empty(0, np.int64)
        rows = sum(map(len, ranges))
        return Survey(ranges, Extent(rows, row_bytes, nowhere, nowhere, rows), skipped)

    @contextlib.contextmanager
    def _open(self) -> Iterator[VortexFile]:
        with (
            VortexFile(self.location.path, self.location.storage_options) as file,
            naming(file.path),
        ):
            yield file
