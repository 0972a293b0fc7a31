"""Reading an open file's columns as a table. PyArrow decodes the chunks that have no kernel."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import Column, one_array
from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.columns.ranges import between, rows_before
from tailrace.kernels.columns.table import Fallback, ReadReport, Table
from tailrace.kernels.errors import DeviceError
from tailrace.kernels.parquet.read.decode import Request, decode_columns, stays_coded, unsupported
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device

# This decodes some columns and rows with PyArrow, and also returns how many bytes it read.
OnHost: TypeAlias = Callable[[pa.Schema, Sequence[range]], tuple[pa.Table, int]]


def read_table(device: Device | None, request: Request, dispatch: str, on_host: OnHost) -> Table:
    """Reads the rows of the request's ranges, of which there must be at least one."""
    read = _Read(device, request, on_host)
    if device is None:
        return read.by_pyarrow(request)
    missing = find_fallbacks(device, request, dispatch)
    if not missing:
        return read.by_kernels(request)
    groups: dict[int, set[int]] = defaultdict(set)
    for (column, _), own in missing.items():
        groups[column].update(own)
    table, fallbacks = read.mixed(groups), [fallback for _, fallback in missing]
    return table.with_report(dataclasses.replace(table.report, fallbacks=fallbacks))


def find_fallbacks(
    device: Device | None, request: Request, dispatch: str
) -> dict[tuple[int, Fallback], list[int]]:
    """Returns the row groups that have no kernel, by column and cause."""
    found, names = defaultdict(list), request.file.schema.names
    for (group, column), cause in unsupported(device, request).items():
        if dispatch == "fused":
            raise DeviceError(
                f'{request.file.path}, column {names[column]!r}: dispatch="fused" cannot decode '
                f'{cause.encoding} ({cause.reason}); use dispatch="auto"'
            )
        found[column, Fallback(names[column], cause.encoding, cause.reason)].append(group)
    return found


class _Read:
    """The ways to decode one request. Each method takes a part of that request."""

    def __init__(self, device: Device | None, request: Request, on_host: OnHost) -> None:
        self._device, self._request, self._on_host = device, request, on_host
        file, unit = request.file, request.int96_unit
        self._schema = file.schema if unit == "ns" else plain_schema(file.footer.schema_in(unit))

    def by_kernels(self, part: Request) -> Table:
        assert self._device
        columns, report = decode_columns(self._device, part)
        return self._table(part, columns, report)

    def by_pyarrow(self, part: Request) -> Table:
        schema = pa.schema(map(self._schema.field, part.columns))
        table, nbytes = self._on_host(schema, part.ranges)
        for k, column in enumerate(part.columns):
            if part.dictionaries and stays_coded(part, column):
                coded = one_array(table.column(k)).dictionary_encode()
                table = table.set_column(k, schema.field(k).with_type(coded.type), coded)
        with stopwatch.stage("upload" if self._device else "read"):
            return Table.from_arrow(self._device, table, ReadReport(bytes_read=nbytes))

    def mixed(self, groups: dict[int, set[int]]) -> Table:
        """Uses both decoders. `groups` maps a column to the row groups that PyArrow must take."""
        request, alike = self._request, defaultdict(list)
        everywhere = frozenset(range(len(request.file.footer.rows)))
        for column in request.columns:
            # A column has one dictionary, which one decoder must make.
            is_whole = column in groups and request.dictionaries and stays_coded(request, column)
            alike[everywhere if is_whole else frozenset(groups.get(column, ()))].append(column)
        found: dict[int, Column] = {}
        reports = []
        for own, columns in alike.items():
            table = concat_tables(list(self._in_runs(request._replace(columns=columns), own)))
            found.update(zip(columns, table.columns, strict=True))
            reports.append(table.report)
        return self._table(request, [found[k] for k in request.columns], ReadReport.total(reports))

    def _in_runs(self, part: Request, on_host: Set[int]) -> Iterator[Table]:
        """Yields a table for each run of consecutive row groups that go to the same decoder."""
        edges = part.file.footer.edges
        groups = np.flatnonzero(np.diff(rows_before(part.ranges, edges))).tolist()
        runs = [
            (is_host, [*run]) for is_host, run in itertools.groupby(groups, on_host.__contains__)
        ]
        for is_host, run in runs:
            ranges = between(part.ranges, int(edges[run[0]]), int(edges[run[-1] + 1]))
            piece = part._replace(ranges=ranges, dictionaries=part.dictionaries and len(runs) == 1)
            yield self.by_pyarrow(piece) if is_host else self.by_kernels(piece)

    def _table(self, part: Request, columns: Sequence[Column], report: ReadReport) -> Table:
        fields = [self._schema.field(k) for k in part.columns]
        return Table(self._device, fields, columns, sum(map(len, part.ranges)), report)
