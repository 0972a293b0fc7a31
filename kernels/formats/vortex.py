"""Vortex as an output format."""

from __future__ import annotations

import io
import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import map_children
from tailrace.kernels.encode.image import ALL_COLUMNS, Unencodable
from tailrace.kernels.encode.writer import TableWriter
from tailrace.kernels.errors import TailraceError, UsageError
from tailrace.kernels.formats.format import (
    Encoded,
    cannot_hold,
    encode_where_possible,
)
from tailrace.kernels.formats.samples import once_for_each_type, sample_table
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.vortex.library import library_errors, vortex_library
from tailrace.kernels.vortex.read import read_on_host

# vortex-data writes deeper nesting than it reads. Where that begins depends on the types: at about
# 30 structs or lists, or 20 maps. So a column between these two depths is tried.
_SAFE_LEVELS, _MOST_LEVELS = 16, 64
_WRITER_THREADS = 8
_QUIET_SECONDS = 0.002


class Vortex:
    """The Vortex format. Only `write_stream` uses `device`, since its tables are on the host."""

    def __init__(self, device: Device | None = None) -> None:
        self._device = device

    def storable(self, schema: pa.Schema) -> pa.Schema:
        for field in schema:
            if _depth(field.type) > _MOST_LEVELS:
                raise _too_deep(field)
        stored = pa.schema(map(_for_vortex, schema))
        for field in stored:
            _require_storable(field)
        return stored

    def encode(self, table: Table, backend: str) -> Encoded:
        stored = self.storable(table.schema)

        def on_host(host: pa.Table) -> list[bytes]:
            sink = io.BytesIO()
            with library_errors(OSError):
                vortex_library().io.write_to(conformed_arrow(host, stored), sink)
            return [sink.getvalue()]

        return encode_where_possible("Vortex", table, backend, lambda: _writer(stored), on_host)

    def write_stream(self, schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
        """Writes tables to one file in bounded memory.

        With a device, it raises `Unencodable` if a column has no kernel.
        """
        if self._device is None:
            self._stream_through_library(schema, tables, path)
            return
        stored = self.storable(schema)
        writer = _writer(stored)
        with path.open("wb") as file:
            for table in tables:
                try:
                    on_device = Table.from_arrow(self._device, conformed_arrow(table, stored))
                except UsageError as refusal:  # for example, of views inside an extension type
                    raise Unencodable(ALL_COLUMNS, str(refusal)) from None
                writer.append(on_device).write(file.fileno())
            file.write(writer.finish())

    def _stream_through_library(
        self, schema: pa.Schema, tables: Iterable[pa.Table], path: Path
    ) -> None:
        """Writes with vortex-data, at the disk's pace, since it queues its output without limit."""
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
        return conformed_arrow(read_on_host(path), schema)


class _Sink:
    """A file that knows when it was last written to, so that a producer can wait for a pause."""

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


def _writer(schema: pa.Schema) -> TableWriter:
    from tailrace.kernels.vortex.write.writer import (
        VortexWriter,  # the cpu backend needs none of it
    )

    return VortexWriter(schema)


@once_for_each_type
def _require_storable(field: pa.Field) -> None:
    _require_writable(field)
    if _depth(field.type) > _SAFE_LEVELS and not _reads_back(field):
        raise _too_deep(field)


def _require_writable(field: pa.Field) -> None:
    empty = pa.Table.from_arrays([pa.nulls(0, field.type)], schema=pa.schema([field]))
    try:
        with library_errors(OSError):
            vortex_library().io.write_to(empty, io.BytesIO())
    except OSError as error:
        raise cannot_hold("Vortex", field, str(error)) from None


def _reads_back(field: pa.Field) -> bool:
    with tempfile.NamedTemporaryFile(suffix=".vortex") as file:
        with library_errors(OSError):
            vortex_library().io.write(sample_table(field), file.name)
        try:
            read_on_host(file.name)
        except TailraceError:
            return False
    return True


def _depth(kind: pa.DataType) -> int:
    level, depth = [kind], 0
    while level := [kind.field(k).type for kind in level for k in range(kind.num_fields)]:
        depth += 1
    return depth


def _too_deep(field: pa.Field) -> UsageError:
    return UsageError(
        f"output: Vortex cannot hold column {field.name!r}, which is nested too deep to be read "
        "back (about 30 structs or lists, or 20 maps); leave it out"
    )


def _for_vortex(field: pa.Field) -> pa.Field:
    kind = field.type
    if kind.id == pa.binary(1).id:
        return field.with_type(pa.binary())
    if pa.types.is_decimal(kind) and kind.byte_width < 16:
        return field.with_type(pa.decimal128(kind.precision, kind.scale))
    return field.with_type(map_children(kind, _for_vortex))
