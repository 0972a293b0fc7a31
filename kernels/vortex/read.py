"""`tailrace.read`: a Vortex file as a table, in this process."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.column import Column, HostColumn, one_array
from tailrace.kernels.columns.table import Fallback, ReadReport, Table
from tailrace.kernels.errors import UsageError, require_choice
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.vortex import host
from tailrace.kernels.vortex.container.dtypes import Kind
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.decode.fusion import DISPATCH_MODES
from tailrace.kernels.vortex.device_read import DeviceRead, Request
from tailrace.kernels.vortex.limits import naming
from tailrace.kernels.vortex.plan import Planner, is_dictionary_coded, no_values


class FallbackWarning(RuntimeWarning):
    """The CPU decoded something that a device was asked to."""


def read(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    filter: str | None = None,
    rows: slice | None = None,
    backend: str = "auto",
    dispatch: str = "auto",
    *,
    dictionaries: bool = False,
    prune: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """Decode a Vortex file on one device, reading only the segments of those columns and rows.

    `dispatch` is "auto", "fused" (raise rather than run a kernel per encoding or use the CPU) or
    "standalone" (a kernel per encoding). With `dictionaries`, columns of strings that the file
    stores through a dictionary stay Arrow dictionaries. `filter` is a SQL condition; with `prune`,
    chunks whose statistics rule it out are not read. `storage_options` go to fsspec for a URL.
    """
    require_choice("dispatch", dispatch, DISPATCH_MODES)
    device = device_for(backend)
    with VortexFile(path, storage_options) as file, naming(file.path):
        selected, ranges = file.select(columns), [_row_range(rows, file.num_rows)]
        if filter is None:
            table = read_table(device, file, selected, ranges, dispatch, dictionaries)
        else:
            table = _read_filtered(
                device, file, selected, ranges, dispatch, dictionaries, filter, prune
            )
    if table.report.fallbacks:
        message = f"{file.path}: {describe_fallbacks(table.report.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    return table


def read_table(
    device: Device | None,
    file: VortexFile,
    selected: Sequence[FileColumn],
    ranges: Sequence[range],
    dispatch: str = "auto",
    dictionaries: bool = False,
) -> Table:
    """The rows of the ranges, end to end."""
    columns: Sequence[Column]
    if device:
        request = Request(file, selected, ranges, dispatch, dictionaries)
        columns, report = DeviceRead(device, request).run()
    else:
        columns, report = _read_on_host(file, selected, ranges, dictionaries)
    return Table(device, file.fields(selected), columns, sum(map(len, ranges)), report)


def _read_filtered(
    device: Device | None,
    file: VortexFile,
    selected: Sequence[FileColumn],
    ranges: Sequence[range],
    dispatch: str,
    dictionaries: bool,
    condition: str,
    prune: bool,
) -> Table:
    # sqlglot is slow to import.
    from tailrace.kernels.compute.expressions.binder import condition_program
    from tailrace.kernels.compute.expressions.evaluate import filter_rows
    from tailrace.kernels.vortex.statistics import pruned

    try:
        program = condition_program(condition, pa.schema(file.fields(file.columns)))
    except UsageError as error:
        raise UsageError(f"{file.path}: filter: {error}") from None
    names = [column.name for column in selected]
    needed = [*selected, *file.select([name for name in program.columns if name not in names])]
    ranges, skipped = pruned(file, needed, ranges, [program] if prune else [])
    table = read_table(device, file, needed, ranges, dispatch, dictionaries)
    table = filter_rows(program, table, None if len(needed) == len(names) else names)
    return table.with_report(dataclasses.replace(table.report, bytes_skipped=skipped))


def describe_fallbacks(fallbacks: Iterable[Fallback]) -> str:
    columns = defaultdict(list)
    for column, encoding, reason in fallbacks:
        columns[encoding, reason].append(repr(column))
    return "; ".join(
        f"the CPU decoded {encoding} in {', '.join(names)} ({reason})"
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


def _read_on_host(
    file: VortexFile, columns: Sequence[FileColumn], ranges: Sequence[range], dictionaries: bool
) -> tuple[list[Column], ReadReport]:
    # The walk checks the layouts, so that both kinds of backend refuse the same row counts.
    located = [locate(file, column, ranges) for column in columns]
    for column in located:
        segments = column.segments()
        with stopwatch.stage("read"):
            file.source.prefetch(file.segment_offsets[segments], file.segment_lengths[segments])
    arrays = host.read_columns(file, columns, ranges)
    for index, column in enumerate(located):
        if dictionaries and column.dtype.kind is Kind.BYTES:
            planner = Planner(file, file.segment_offsets, no_values)
            if is_dictionary_coded(planner.plan(column)):
                arrays[index] = pa.chunked_array([one_array(arrays[index]).dictionary_encode()])
    report = ReadReport(bytes_read=file.stored_bytes([column.segments() for column in located]))
    return [HostColumn(array) for array in arrays], report
