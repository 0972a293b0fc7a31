"""`tailrace.moments`, and the same as new columns of a table."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import numeric_column
from tailrace.kernels.columns.hints import Backend, BackendArray, TableLike, Values
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments import launch
from tailrace.kernels.moments.inputs import Numbers, as_array, cell_inputs, device_near
from tailrace.kernels.moments.rule import MAX_DEGREE
from tailrace.kernels.runtime.device import Device


@dataclass(frozen=True, eq=False)
class Moments:
    """What `tailrace.moments` returns. The constructor is not public.

    `values` has a row of moments for each cell, and `status` is 0 where they could be computed.
    They are CuPy arrays on the cuda backend, and NumPy arrays otherwise.

    >>> found = tailrace.moments([[0, np.inf, 0, 0, 0, 0]], max_degree=2)
    >>> found.values.shape, found.status.tolist()
    ((1, 3), [0])
    """

    values: BackendArray  # float64 [n, max_degree + 1]; zeros where the status is not 0
    status: BackendArray  # uint8 [n]
    value: BackendArray | None = None  # float64 [n], if it was asked for
    _device: Device | None = field(default=None, repr=False)

    def to_host(self) -> Moments:
        """Returns the same results as NumPy arrays in host memory.

        >>> found.to_host().values.round(4).tolist()
        [[1.2533, 1.0, 1.2533]]
        """
        if self._device is None:
            return self
        download = self._device.download
        value = None if self.value is None else download(self.value)
        return Moments(download(self.values), download(self.status), value)

    def expect(self, coefficients: Values) -> BackendArray:
        """Returns, for each cell, the sum of P_k M_k / (2 pi), where M_k are its moments.

        `coefficients` are P_0, P_1 and so on: one polynomial, or a row for each cell.

        >>> found.expect([1, 0, 2]).round(4).tolist()
        [0.5984]
        """
        array = as_array(self._device, coefficients, "coefficients")
        count, degrees = self.values.shape
        if array.ndim == 0 or array.shape[:-1] not in ((), (count,)) or not array.shape[-1]:
            raise UsageError(
                f"coefficients must have the shape [terms] or [{count}, terms], with at least "
                f"one term; got {list(array.shape)}"
            )
        if array.shape[-1] > degrees:
            raise UsageError(
                f"the polynomial has terms up to degree {array.shape[-1] - 1}, but the moments "
                f"were computed with max_degree={degrees - 1}"
            )
        if self._device:
            return launch.expect(self._device, self.values, array)
        from tailrace.kernels.moments.cpu.expect import expect

        return expect(self.values, array)


def moments(
    cells: Values | TableLike,
    max_degree: int = 9,
    branches: Values | None = None,
    backend: Backend = "auto",
    *,
    value: bool = False,
) -> Moments:
    """Integrates z^k exp(-(z^2 + eta(z)^2) / 2) over each cell, for k up to `max_degree`.

    A cell is an interval from `left` to `right`, with the cubic eta(z) whose coefficients are `c0`
    to `c3`. `cells` is an [n, 6] array of those, or a table or mapping with such columns.
    `branches`, if given, is the branch that the caller expects of each cell. `value` adds the
    integral of phi(z) Phi(eta(z)). Cells on a GPU are integrated on that GPU.

    >>> tailrace.moments([[0, np.inf, 0, 0, 0, 0]], max_degree=1).values.round(4).tolist()
    [[1.2533, 1.0]]
    """
    is_integer = isinstance(max_degree, numbers.Integral) and not isinstance(max_degree, bool)
    if not is_integer or not 0 <= max_degree <= MAX_DEGREE:
        raise UsageError(
            f"max_degree must be an integer from 0 to {MAX_DEGREE}; got {max_degree!r}"
        )
    if not isinstance(value, bool | np.bool_):
        raise UsageError(f"value must be True or False; got {value!r}")
    device = device_near(backend, cells)
    inputs = cell_inputs(device, cells, branches)
    values, status = _integrate(device, inputs, int(max_degree), by_column=False)
    return Moments(values, status, _value(device, inputs) if value else None, device)


def moment_fields(max_degree: int, value: bool = False) -> list[pa.Field]:
    names = [*(f"m{k}" for k in range(max_degree + 1)), *["value"] * value]
    sums = [pa.field(name, pa.float64(), nullable=False) for name in names]
    return [*sums, pa.field("status", pa.uint8(), nullable=False)]


def with_moments(table: Table, max_degree: int, value: bool = False) -> Table:
    device = table.device
    inputs = cell_inputs(device, table, None)
    values, status = _integrate(device, inputs, max_degree, by_column=True)
    arrays = [*values, *([_value(device, inputs)] if value else []), status]
    columns = [numeric_column(device, array) for array in arrays]
    return table.with_columns(moment_fields(max_degree, value), columns)


def _value(device: Device | None, inputs: Sequence[Numbers]) -> Any:
    return _integrate(device, inputs, None, by_column=True)[0][0]


def _integrate(
    device: Device | None, inputs: Sequence[Numbers], max_degree: int | None, by_column: bool
) -> tuple[Any, Any]:
    if device:
        return launch.integrate(device, inputs, max_degree, by_column)
    from tailrace.kernels.moments.cpu.moments import integrate

    return integrate(inputs, max_degree, by_column)
