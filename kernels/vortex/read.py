"""`tailrace.read`: a Vortex file as a table, in this process."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa

from tailrace.kernels.columns.column import Column, HostColumn, one_array
from tailrace.kernels.columns.table import Fallback, ReadReport, Table
from tailrace.kernels.errors import UsageError, require_choice
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.vortex import host
from tailrace.kernels.vortex.container.dtypes import Kind
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.decode.fusion import DISPATCH_MODES
from tailrace.kernels.vortex.device_read import DeviceRead
from tailrace.kernels.vortex.limits import naming
from tailrace.kernels.vortex.plan import Planner, is_dictionary_coded, no_values


class FallbackWarning(RuntimeWarning):
    """The CPU decoded something that a device was asked to."""


def read(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    filter: None = None,
    rows: slice | None = None,
    backend: str = "auto",
    dispatch: str = "auto",
    *,
    dictionaries: bool = False,
) -> Table:
    """Decode a Vortex file on one device, reading only the segments of those columns and rows.

    `dispatch` is "auto", "fused" (raise rather than run a kernel per encoding or use the CPU) or
    "standalone" (a kernel per encoding). With `dictionaries`, columns of strings that the file
    stores through a dictionary stay Arrow dictionaries. `filter` is reserved and must be None.
    """
    require_choice("dispatch", dispatch, DISPATCH_MODES)
    if filter is not None:
        raise UsageError("this version of Tailrace cannot filter; leave `filter` as None")
    table = read_table(device_for(backend), path, columns, rows, dispatch, dictionaries)
    if table.report.fallbacks:
        message = f"{os.fspath(path)}: {describe_fallbacks(table.report.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    return table


def read_table(
    device: Device | None,
    path: str | os.PathLike[str],
    names: Sequence[str] | None,
    rows: slice | None,
    dispatch: str = "auto",
    dictionaries: bool = False,
) -> Table:
    with VortexFile(path) as file, naming(file.path):
        selected = file.select(names)
        wanted = _row_range(rows, file.num_rows)
        columns: Sequence[Column]
        if device:
            columns, report = DeviceRead(
                device, file, selected, wanted, dispatch, dictionaries
            ).run()
        else:
            columns, report = _read_on_host(file, selected, wanted, dictionaries), ReadReport()
        return Table(device, file.fields(selected), columns, len(wanted), report)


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
    file: VortexFile, columns: Sequence[FileColumn], rows: range, dictionaries: bool
) -> list[Column]:
    # The walk checks the layouts, so that both kinds of backend refuse the same row counts.
    located = [locate(file, column, rows.start, rows.stop) for column in columns]
    arrays = host.read_columns(file, columns, rows.start, rows.stop)
    for index, column in enumerate(located):
        if dictionaries and column.dtype.kind is Kind.BYTES:
            planner = Planner(file, file.segment_offsets, no_values)
            if is_dictionary_coded(planner.plan(column)):
                arrays[index] = pa.chunked_array([one_array(arrays[index]).dictionary_encode()])
    return [HostColumn(array) for array in arrays]
