"""A Vortex file on its own, which is opened once and needs none of a job's modules."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.urls import file_name, filesystem, is_url, storage_errors
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.read import Request, read_table
from tailrace.pipeline.reading.readable import Options, Readable

if TYPE_CHECKING:
    from tailrace.kernels.compute.expressions.program import Program

_MAGIC = b"VTXF"


def is_for_vortex(path: str, options: Options) -> bool:
    """Whether it is one Vortex file, or else nothing to read, which opening it will explain."""
    if options.input not in ({}, {"format": "vortex"}):
        return False
    kind = _kind_of(path, options)
    if kind != "file":
        is_glob = kind is None and any(sign in _pattern_of(path) for sign in "*?[")
        return not (is_glob or kind == "directory")
    if options.input or file_name(path).lower().endswith(".vortex"):
        return True
    with Location(path, options.storage_options).open() as stream:
        return bool(stream.read(len(_MAGIC)) == _MAGIC)


def _kind_of(path: str, options: Options) -> str | None:
    """As fsspec calls it, or None if there is nothing."""
    if not is_url(path):
        kinds = ("file", os.path.isfile), ("directory", os.path.isdir), ("other", os.path.exists)
        return next((kind for kind, applies in kinds if applies(path)), None)
    store, inner = filesystem(path, options.storage_options)
    with storage_errors(path), contextlib.suppress(FileNotFoundError):
        return str(store.info(inner)["type"])
    return None


def _pattern_of(path: str) -> str:
    """A web address's query is no glob."""
    return path.partition("?")[0] if path.startswith(("http://", "https://")) else path


@contextlib.contextmanager
def open_vortex(path: str, options: Options) -> Iterator[Readable]:
    location = Location(path, options.storage_options).pinned()
    with location.unchanged(), VortexFile(path, options.storage_options) as file, naming(file.path):
        yield _OneFile(file, options)


class _OneFile(Readable):
    def __init__(self, file: VortexFile, options: Options) -> None:
        self._file, self._options = file, options
        self.name, self.num_rows = file.path, file.num_rows
        self.column_names = [column.name for column in file.columns]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self._file.fields(self._file.columns))

    def load(
        self,
        device: Device | None,
        names: Sequence[str] | None,
        rows: range,
        conditions: Sequence[Program],
    ) -> Table:
        file, options = self._file, self._options
        request = Request(file, file.select(names), [rows], options.dispatch, options.dictionaries)
        if not conditions:
            return read_table(device, request)
        from tailrace.kernels.vortex.statistics import pruned  # expressions are slow to import

        ranges, skipped = pruned(file, request.columns, request.ranges, conditions)
        table = read_table(device, request._replace(ranges=ranges))
        return table.with_report(dataclasses.replace(table.report, bytes_skipped=skipped))
