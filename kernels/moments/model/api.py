"""`tailrace.cells` and `tailrace.calibrate`, and the second as new columns of a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.column import numeric_column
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
    """CuPy arrays on the `cuda` backend, NumPy arrays otherwise. Each has a value per row."""

    intercept: Any  # float64, like both derivatives; NaN where the status is not 0
    da_dq: Any
    da_db: Any
    status: Any  # uint8
    _device: Device | None = field(default=None, repr=False)

    def to_host(self) -> Calibration:
        if self._device is None:
            return self
        arrays = self.intercept, self.da_dq, self.da_db, self.status
        intercept, da_dq, da_db, status = map(self._device.download, arrays)
        return Calibration(intercept, da_dq, da_db, status)


def cells(
    a: Any, b: Any, score_warp: Any = None, link_deviation: Any = None, backend: str = "auto"
) -> Table:
    """The cells of eta(z) = a + b z + b h(z) + w(a + b z), for each row's a and b.

    h is `score_warp` and w is `link_deviation`. The table has row, left, right and c0 to c3.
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
    q: Any, b: Any, score_warp: Any = None, link_deviation: Any = None, backend: str = "auto"
) -> Calibration:
    """For each row, the intercept a at which the integral of phi(z) Phi(eta(z)) is Phi(q)."""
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
