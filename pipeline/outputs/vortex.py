"""Vortex as an output format."""

from __future__ import annotations

import io
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import map_children
from tailrace.kernels.vortex.api import read
from tailrace.kernels.vortex.library import library_errors, vortex_library
from tailrace.pipeline.outputs.formats import cannot_hold, downloaded

_WRITER_THREADS = 8
_QUIET_SECONDS = 0.002


class Vortex:
    def storable(self, schema: pa.Schema) -> pa.Schema:
        vortex = vortex_library()
        stored = pa.schema(map(_for_vortex, schema))
        for field in stored:
            try:
                with library_errors(OSError):
                    empty = pa.Table.from_arrays(
                        [pa.nulls(0, field.type)], schema=pa.schema([field])
                    )
                    vortex.io.write_to(empty, io.BytesIO())
            except OSError as error:
                raise cannot_hold("Vortex", field, str(error)) from None
        return stored

    def write(self, table: Table, path: Path) -> int:
        vortex = vortex_library()
        host, stored = downloaded(table), self.storable(table.schema)
        with library_errors(OSError):
            vortex.io.write(conformed_arrow(host, stored), str(path.absolute()))
        return 0

    def write_stream(self, schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
        """The library queues compressed data without limit, so it is fed at the disk's pace."""
        vortex = vortex_library()
        stored, failures, threads = self.storable(schema), [], vortex.worker_threads()

        def batches(sink: _Sink) -> Iterator[pa.RecordBatch]:
            # The library would reduce an error in here to text of its own.
            try:
                for table in tables:
                    sink.wait_until_quiet()
                    yield from conformed_arrow(table, stored).cast(stored).to_batches()
            except BaseException as error:
                failures.append(error)

        with library_errors(OSError), path.open("wb") as file:
            # With fewer threads, compressing starves writing.
            vortex.set_worker_threads(max(threads, _WRITER_THREADS))
            try:
                sink = _Sink(file)
                vortex.io.write_to(pa.RecordBatchReader.from_batches(stored, batches(sink)), sink)
            finally:
                vortex.set_worker_threads(threads)
        if failures:
            raise failures[0]

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        return conformed_arrow(read(path, backend="cpu").to_arrow(), schema)


class _Sink:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._quiet_at = file, 0.0

    def write(self, buffer: bytes, /) -> int:
        self._quiet_at = math.inf
        try:
            return self._file.write(buffer)
        finally:
            self._quiet_at = time.monotonic() + _QUIET_SECONDS

    def flush(self) -> None:
        self._file.flush()

    def wait_until_quiet(self) -> None:
        while time.monotonic() < self._quiet_at:
            time.sleep(_QUIET_SECONDS / 2)


def _for_vortex(field: pa.Field) -> pa.Field:
    kind = field.type
    if kind.id == pa.binary(1).id:
        return field.with_type(pa.binary())
    if pa.types.is_decimal(kind) and kind.byte_width < 16:
        return field.with_type(pa.decimal128(kind.precision, kind.scale))
    return field.with_type(map_children(kind, _for_vortex))
