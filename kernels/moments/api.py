"""`tailrace.moments`, and the same as new columns of a table."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments import launch
from tailrace.kernels.moments.inputs import cell_inputs
from tailrace.kernels.moments.rule import MAX_DEGREE
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.device import Device


@dataclass(frozen=True, eq=False)
class Moments:
    """CuPy arrays on the `cuda` backend, NumPy arrays otherwise."""

    values: Any  # float64 [n, max_degree + 1]; zeros where the status is not 0
    status: Any  # uint8 [n]
    _device: Device | None = field(default=None, repr=False)

    def to_host(self) -> Moments:
        if self._device is None:
            return self
        return Moments(self._device.download(self.values), self._device.download(self.status))


def moments(
    cells: Any, max_degree: int = 9, branches: Any = None, backend: str = "auto"
) -> Moments:
    """For each cell, the integrals of z^k exp(-(z^2 + eta(z)^2) / 2) for k up to `max_degree`.

    `cells` is an [n, 6] array, or a table or mapping with the columns left, right and c0 to c3.
    `branches`, if given, is the branch that the caller expects of each cell.
    """
    is_integer = isinstance(max_degree, numbers.Integral) and not isinstance(max_degree, bool)
    if not is_integer or not 0 <= max_degree <= MAX_DEGREE:
        raise UsageError(
            f"max_degree must be an integer from 0 to {MAX_DEGREE}; got {max_degree!r}"
        )
    device = device_for(backend)
    return Moments(*_compute(device, cells, branches, int(max_degree), by_column=False), device)


def moment_fields(max_degree: int) -> list[pa.Field]:
    degrees = [pa.field(f"m{k}", pa.float64(), nullable=False) for k in range(max_degree + 1)]
    return [*degrees, pa.field("status", pa.uint8(), nullable=False)]


def with_moments(table: Table, max_degree: int) -> Table:
    device, fields = table.device, moment_fields(max_degree)
    values, status = _compute(device, table, None, max_degree, by_column=True)
    columns: list[Column] = [
        DeviceColumn(device, item.type, len(array), [None, array.view(np.uint8)])
        if device
        else HostColumn(pa.chunked_array([array]))
        for item, array in zip(fields, (*values, status), strict=True)
    ]
    return table.with_columns(fields, columns)


def _compute(
    device: Device | None, cells: Any, branches: Any, max_degree: int, by_column: bool
) -> tuple[Any, Any]:
    inputs = cell_inputs(device, cells, branches)
    if device:
        return launch.compute(device, inputs, max_degree, by_column)
    from tailrace.kernels.moments import cpu

    return cpu.compute(inputs, max_degree, by_column)
