"""Splitting a table into one table for each group of its rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import Rows, slice_rows, take_rows
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device

SOURCE = "compute/keys/split.cu"


def split(table: Table, groups: Groups) -> Iterator[Table]:
    """Yields a table for each group, in the order of their numbers. Rows keep their order."""
    if groups.size <= 1:
        return iter([table] * groups.size)
    return _on_device(table.device, table, groups) if table.device else _on_host(table, groups)


def _on_device(device: Device, table: Table, groups: Groups) -> Iterator[Table]:
    """Gathers each table only when it is asked for, so there is never a whole second copy."""
    rows = len(table)
    # The groups' numbers are quicker to compare than the keys, which may be long or many.
    numbers = DeviceColumn(device, pa.uint32(), rows, [None, groups.of_rows.view(np.uint8)])
    order, starts = keys_of(device, [numbers], rows).argsort(), device.empty(groups.size, np.uint32)
    kernel = device.resident(sources.load(SOURCE)).kernel("find_group_starts")
    kernel.launch(groups.of_rows, order, np.uint64(rows), starts, elements=rows)
    for start, stop in itertools.pairwise([*device.download(starts).tolist(), rows]):
        yield take_rows(table, Rows(stop - start, order[start:stop]))


def _on_host(table: Table, groups: Groups) -> Iterator[Table]:
    # NumPy sorts integers of up to 16 bits in linear time.
    numbers = groups.of_rows.astype(np.min_scalar_type(groups.size))
    order = np.argsort(numbers, kind="stable")
    ordered = Table.from_arrow(None, table.to_arrow().take(order), table.report)
    for start, stop in itertools.pairwise([0, *np.cumsum(np.bincount(numbers)).tolist()]):
        yield slice_rows(ordered, start, stop)
