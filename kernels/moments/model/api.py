"""`tailrace.cells` and `tailrace.calibrate`, and the second as new columns of a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.column import numeric_column
from tailrace.kernels.columns.hints import Backend, BackendArray, SplineLike, Values
from tailrace.kernels.columns.table import Table
from tailrace.kernels.moments.inputs import CELL_COLUMNS, device_near, row_inputs
from tailrace.kernels.moments.model import launch
from tailrace.kernels.moments.model.splines import Spline, as_spline
from tailrace.kernels.runtime.device import Device

CALIBRATION_FIELDS = (
    *(pa.field(name, pa.float64(), nullable=False) for name in ("intercept", "da_dq", "da_db")),
    pa.field("status", pa.uint8(), nullable=False),
)
_CELL_FIELDS = (
    pa.field("row", pa.int64(), nullable=False),
    *(pa.field(name, pa.float64(), nullable=False) for name in CELL_COLUMNS),
)


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `tailrace.calibrate` returns. The constructor is not public.

    `intercept`, its derivatives `da_dq` and `da_db`, and `status` each have a value for every row.
    They are CuPy arrays on the cuda backend, and NumPy arrays otherwise.

    >>> found = tailrace.calibrate(q=[-1.0], b=[0.75])
    >>> found.da_dq.round(6).tolist(), found.status.tolist()
    ([1.25], [0])
    """

    intercept: BackendArray  # float64, like both derivatives; NaN where the status is not 0
    da_dq: BackendArray
    da_db: BackendArray
    status: BackendArray  # uint8
    _device: Device | None = field(default=None, repr=False)

    def to_host(self) -> Calibration:
        """Returns the same results as NumPy arrays in host memory.

        >>> found.to_host().intercept.round(6).tolist()
        [-1.25]
        """
        if self._device is None:
            return self
        arrays = self.intercept, self.da_dq, self.da_db, self.status
        intercept, da_dq, da_db, status = map(self._device.download, arrays)
        return Calibration(intercept, da_dq, da_db, status)


def cells(
    a: Values,
    b: Values,
    score_warp: SplineLike | None = None,
    link_deviation: SplineLike | None = None,
    backend: Backend = "auto",
) -> Table:
    """Cuts each row's eta(z) = a + b z + b h(z) + w(a + b z) into cells, on which it is a cubic.

    `a` and `b` have a value for each row, or are single numbers. The spline h is `score_warp` and w
    is `link_deviation`; without one, it is zero. The table has the columns `row`, `left`, `right`
    and `c0` to `c3`, so `tailrace.moments` takes it.

    >>> tailrace.cells(a=[0.5], b=[2.0]).to_arrow().to_pylist()
    [{'row': 0, 'left': -inf, 'right': inf, 'c0': 0.5, 'c1': 2.0, 'c2': 0.0, 'c3': 0.0}]
    """
    splines = as_spline(score_warp, "score_warp"), as_spline(link_deviation, "link_deviation")
    device = device_near(backend, a, b)
    rows, inputs = row_inputs(device, a=a, b=b)
    if device:
        arrays = launch.cells(device, rows, inputs, *splines)
    else:
        from tailrace.kernels.moments.cpu.cells import cells as on_cpu

        arrays = on_cpu(rows, inputs, *splines)
    columns = [numeric_column(device, array) for array in arrays]
    return Table(device, _CELL_FIELDS, columns, len(arrays[0]))


def calibrate(
    q: Values,
    b: Values,
    score_warp: SplineLike | None = None,
    link_deviation: SplineLike | None = None,
    backend: Backend = "auto",
) -> Calibration:
    """Finds each row's intercept a, at which the integral of phi(z) Phi(eta(z)) is Phi(q).

    That makes Phi(q) the row's risk, averaged over a standard normal score z. `q` and `b` have a
    value for each row, or are single numbers. eta and the splines are as for `tailrace.cells`.

    >>> tailrace.calibrate(q=[-1.0, 2.0], b=0.75).intercept.round(6).tolist()
    [-1.25, 2.5]
    """
    splines = as_spline(score_warp, "score_warp"), as_spline(link_deviation, "link_deviation")
    device = device_near(backend, q, b)
    intercept, da_dq, da_db, status = _calibrate(device, q, b, *splines)
    return Calibration(intercept, da_dq, da_db, status, device)


def with_calibration(table: Table, q: str, b: str, warp: Spline, link: Spline) -> Table:
    arrays = _calibrate(table.device, table[q], table[b], warp, link)
    columns = [numeric_column(table.device, array) for array in arrays]
    return table.with_columns(CALIBRATION_FIELDS, columns)


def _calibrate(device: Device | None, q: Any, b: Any, warp: Spline, link: Spline) -> list[Any]:
    rows, inputs = row_inputs(device, q=q, b=b)
    if device:
        return launch.calibrate(device, rows, inputs, warp, link)
    from tailrace.kernels.moments.cpu.calibrate import calibrate as on_cpu

    return on_cpu(rows, inputs, warp, link)
