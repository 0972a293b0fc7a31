"""Reading and pruning several files as one."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.decode.device_read import DecodeRequest, DeviceRead
from tailrace.kernels.decode.node import starts_of
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.runtime.native_io import FILE_BITS
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.vortex.chunks import VortexChunks
from tailrace.kernels.vortex.container.file import FileColumn
from tailrace.kernels.vortex.container.joined import JoinedVortex, locate_in_all
from tailrace.kernels.vortex.container.layouts import Located
from tailrace.kernels.vortex.statistics import of_tables


class _JoinedChunks(VortexChunks):
    """Joined files as the decoder sees them."""

    _file: JoinedVortex

    def locate(self, column: int, ranges: Sequence[range]) -> Located:
        return locate_in_all(self._file, self._columns[column], ranges)

    def _on_host(self, name: str, path: tuple[int, ...], ranges: Sequence[range]) -> list[pa.Array]:
        raise Refused("vortex-data must decode some of it, and reads one file at a time")


def read_joined(
    device: Device, file: JoinedVortex, columns: Sequence[FileColumn], ranges: Sequence[range]
) -> Table:
    """Reads the rows of the ranges, end to end. What would fall back to the CPU is refused."""
    decoded, report = DeviceRead(device, DecodeRequest(_JoinedChunks(file, columns), ranges)).run()
    return Table(device, file.fields(columns), decoded, sum(map(len, ranges)), report)


def of_files(
    file: JoinedVortex, columns: Sequence[FileColumn], conditions: Sequence[Program]
) -> dict[str, Statistics]:
    """The statistics of the columns that the conditions test, with each file as one zone.

    Every file must have rows.
    """
    names = {name for program in conditions for name in program.columns}
    found = {}
    for column in (c for c in columns if c.name in names and not c.dtype.is_nested):
        with contextlib.suppress(Refused):  # the data itself may be sound
            tables = file.statistics_of(column)
            found[column.name] = of_tables(tables, column, starts_of(file.file_rows), file.num_rows)
    return found


def stored_by_file(file: JoinedVortex, columns: Sequence[FileColumn]) -> Ints:
    """The bytes that each file has for those columns."""
    is_used = np.zeros(len(file.segment_lengths), bool)
    for column in columns:
        is_used[locate_in_all(file, column, [range(file.num_rows)]).segments()] = True
    owners = file.segment_offsets[is_used] >> FILE_BITS
    return np.bincount(owners, file.segment_lengths[is_used], len(file.roots)).astype(np.int64)
