"""A Vortex file as a table, in this process."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.column import Column, HostColumn, one_array
from tailrace.kernels.columns.table import ENCODED, Fallback, ReadReport, Table
from tailrace.kernels.decode.device_read import DecodeRequest, DeviceRead
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.fusion import DISPATCH_MODES
from tailrace.kernels.decode.nested import is_dictionary_coded
from tailrace.kernels.errors import UsageError, require_choice
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.backends import BACKENDS, device_for
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.urls import full_path
from tailrace.kernels.vortex import host
from tailrace.kernels.vortex.chunks import VortexChunks
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.container.trailers import Tails
from tailrace.kernels.vortex.plan import Planner


class FallbackWarning(RuntimeWarning):
    """The CPU decoded or encoded something that a device was asked to."""


class Request(NamedTuple):
    """The columns and rows to read from an open file. `tailrace.read` explains the options."""

    file: VortexFile
    columns: Sequence[FileColumn]
    ranges: Sequence[range]
    dispatch: str = "auto"
    dictionaries: bool = False


class Options(NamedTuple):
    backend: str
    dispatch: str
    dictionaries: bool
    prune: bool
    storage_options: Mapping[str, Any] | None


def read_file(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None,
    condition: str | None,
    rows: slice | None,
    options: Options,
) -> Table:
    require_choice("dispatch", options.dispatch, DISPATCH_MODES)
    require_choice("backend", options.backend, BACKENDS)
    location = Location(full_path(path), options.storage_options).pinned()
    with location.unchanged(), VortexFile(path, options.storage_options) as file:
        device = device_for(options.backend)
        with naming(file.path):
            selected, ranges = file.select(columns), [_row_range(rows, file.num_rows)]
            request = Request(file, selected, ranges, options.dispatch, options.dictionaries)
            if condition is None:
                table = read_table(device, request)
            else:
                table = _read_filtered(device, request, condition, options.prune)
    if table.report.fallbacks:
        message = f"{file.path}: {describe_fallbacks(table.report.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=3)
    return table


def read_table(device: Device | None, request: Request) -> Table:
    """The rows of the ranges, end to end."""
    columns, report = _read_on_device(device, request) if device else _read_on_host(request)
    fields, rows = request.file.fields(request.columns), sum(map(len, request.ranges))
    return Table(device, fields, columns, rows, report)


def _read_filtered(device: Device | None, request: Request, condition: str, prune: bool) -> Table:
    # sqlglot is slow to import.
    from tailrace.kernels.compute.expressions.binder import condition_program
    from tailrace.kernels.compute.expressions.evaluate import filter_rows
    from tailrace.kernels.vortex.statistics import pruned

    file, selected = request.file, request.columns
    try:
        program = condition_program(condition, pa.schema(file.fields(file.columns)))
    except UsageError as error:
        raise UsageError(f"{file.path}: filter: {error}") from None
    names = [column.name for column in selected]
    chosen = set(names)
    needed = [*selected, *file.select([name for name in program.columns if name not in chosen])]
    ranges, skipped = pruned(file, needed, request.ranges, [program] if prune else [])
    table = read_table(device, request._replace(columns=needed, ranges=ranges))
    table = filter_rows(program, table, None if len(needed) == len(names) else names)
    return table.with_report(dataclasses.replace(table.report, bytes_skipped=skipped))


def describe_fallbacks(fallbacks: Iterable[Fallback]) -> str:
    columns = defaultdict(list)
    for column, encoding, reason in fallbacks:
        columns[encoding, reason].append(repr(column))
    return "; ".join(
        f"the CPU encoded the {encoding} because of {', '.join(names)} ({reason})"
        if encoding.endswith(ENCODED)
        else f"the CPU decoded {encoding} in {', '.join(names)} ({reason})"
        for (encoding, reason), names in columns.items()
    )


def _row_range(rows: slice | None, count: int) -> range:
    try:
        if rows is None or (isinstance(rows, slice) and rows.step in (None, 1)):
            start, stop, _ = (rows or slice(None)).indices(count)
            return range(start, max(start, stop))
    except TypeError:
        pass
    raise UsageError(f"rows must be a slice without a step, such as slice(0, 1000); got {rows!r}")


def _read_on_device(device: Device, request: Request) -> tuple[Sequence[Column], ReadReport]:
    file, columns, ranges, dispatch, dictionaries = request
    chunks = VortexChunks(file, columns)
    read = DeviceRead(device, DecodeRequest(chunks, ranges, dispatch, dictionaries))
    return chunks.masked(*read.run())


def _read_on_host(request: Request) -> tuple[list[Column], ReadReport]:
    file, columns, ranges, _, dictionaries = request
    # The walk checks the layouts, so that both kinds of backend refuse the same row counts.
    located = [locate(file, column, ranges) for column in columns]
    stored = [column.segments() for column in located]
    with stopwatch.stage("read"):
        for segments in stored:
            file.source.prefetch(file.segment_offsets[segments], file.segment_lengths[segments])
    most = max((int(file.segment_lengths[segments].sum()) for segments in stored), default=0)
    arrays = host.read_columns(file, columns, ranges, most)
    for index, column in enumerate(located):
        if dictionaries and column.dtype.kind is Kind.BYTES:
            planner = Planner(file, Tails(file, stored[index]).read(), file.segment_offsets)
            if is_dictionary_coded(planner.plan(column)):
                arrays[index] = pa.chunked_array([one_array(arrays[index]).dictionary_encode()])
    report = ReadReport(bytes_read=file.stored_bytes(stored))
    return [HostColumn(array) for array in arrays], report
