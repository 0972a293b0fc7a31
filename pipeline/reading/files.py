"""Whatever a job's `input` may be, found and typed as a job would."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import empty_table
from tailrace.kernels.columns.ranges import intersection
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import TailraceError, UsageError
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.transient import with_retries
from tailrace.pipeline.inputs.csv_repairs import with_csv_repairs
from tailrace.pipeline.inputs.file import Decoding
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.partitions import JOINED_BYTES, Sizing
from tailrace.pipeline.inputs.source import Remainder, Selection
from tailrace.pipeline.inputs.surveyed_files import FilePartitions
from tailrace.pipeline.job import config, loading
from tailrace.pipeline.reading.readable import Options, Readable

_BAD_ARGUMENT = "read got a bad argument"
_CALLER = 4  # as a warning's stack level


def open_files(paths: Any, options: Options) -> Readable:
    if "partition_rows" in options.input:
        raise UsageError(f"{_BAD_ARGUMENT}: partition_rows is for scan; read gives one table")
    given = {**options.input, "path": paths, "storage_options": options.storage_options}
    settings = loading.checked(config.Input, given, _BAD_ARGUMENT)
    source = FileSource(settings, Path.cwd())
    for file in source.files:
        file.may_sample = False  # no partition has to be sized
    return _Files(source, options)


class _Files(Readable):
    def __init__(self, source: FileSource, options: Options) -> None:
        self._source, self._options = source, options
        first, *others = source.files
        self.name = f"{first.location}" + (f" (and {len(others):,} more)" if others else "")
        self.column_names = source.schema.names
        self._edges = [0, *itertools.accumulate(file.num_rows for file in source.files)]
        self.num_rows = self._edges[-1]

    @property
    def schema(self) -> pa.Schema:
        return self._source.schema

    def fitted(self, check: Callable[[Readable], object]) -> Readable:
        def reading(source: object) -> _Files:
            return (
                self if source is self._source else _Files(cast(FileSource, source), self._options)
            )

        return reading(with_csv_repairs(self._source, lambda source: check(reading(source))))

    def load(
        self,
        device: Device | None,
        names: Sequence[str] | None,
        rows: range,
        conditions: Sequence[Program],
    ) -> Table:
        if names is None:
            self._source.require_same_columns()
        selection = self._source.select(self.column_names if names is None else names, conditions)
        for doubt in selection.doubts:
            warnings.warn(doubt, stacklevel=_CALLER)
        schema, options = selection.schema, self._options
        wholes = selection.partitions(Sizing(selection.rows, 1, 0, max_rows=selection.rows or 1))
        parts = [self._within(whole, rows) for whole in cast(Sequence[FilePartition], wholes)]
        # Each file has a dictionary of its own, which joining them would spell out again.
        how = Decoding(
            options.dispatch, options.dictionaries and len(self._source.files) == 1, True
        )
        tables = []
        if parts := [part for part in parts if part.rows]:
            chosen = FilePartitions.of(cast(FilePartitions, wholes).surveyed, parts)
            tables = list(_loaded(device, schema, chosen, how))
        table = concat_tables(tables or [empty_table(device, schema)])
        skipped = self._bytes_skipped(selection, rows, conditions)
        return table.with_report(dataclasses.replace(table.report, bytes_skipped=skipped))

    def _within(self, whole: FilePartition, rows: range) -> FilePartition:
        opened = self._source.files[whole.number].location
        if whole.file.location != opened:  # its rows were counted then
            raise opened.changed()
        ranges = intersection(whole.ranges, [self._own(whole.number, rows)])
        return dataclasses.replace(whole, ranges=ranges)

    def _own(self, number: int, rows: range) -> range:
        """Those that lie in a file, by its own numbers."""
        first, end = self._edges[number : number + 2]
        return range(max(rows.start, first) - first, min(rows.stop, end) - first)

    def _bytes_skipped(
        self, selection: Selection, rows: range, conditions: Sequence[Program]
    ) -> int:
        if len(rows) == self.num_rows or not selection.bytes_skipped:
            return selection.bytes_skipped
        source, wholly_read, skipped = self._source, [], 0
        for number, file in enumerate(source.files):
            if len(own := self._own(number, rows)) == file.num_rows:
                wholly_read.append(source.opened_paths[number])
            elif own:
                stored = set(file.schema.names)
                schema = pa.schema(field for field in selection.schema if field.name in stored)
                skipped += file.bytes_skipped(schema, own, conditions)
        assert selection.only
        return skipped + selection.only(Remainder([], wholly_read)).bytes_skipped


def _loaded(
    device: Device | None, schema: pa.Schema, parts: FilePartitions, how: Decoding
) -> Iterator[Table]:
    """Small neighbours are read as one. If that fails, each is read alone and names its fault."""
    for run in parts.joinable_runs(parts.nbytes, range(len(parts)), JOINED_BYTES):
        own = [parts[number] for number in run]
        if own[1:] and device and how.dispatch == "auto":
            with contextlib.suppress(TailraceError):
                joined = parts.joined(run)
                yield joined.load(device, schema, joined.span)
                continue
        for part in own:
            yield with_retries(functools.partial(part.load, device, schema, part.span, how))
