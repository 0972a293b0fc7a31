"""Launches `cells.cu` and `calibrate.cu`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.columns import offsets
from tailrace.kernels.moments import prelude
from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.moments.model import limits
from tailrace.kernels.moments.model.splines import Spline
from tailrace.kernels.moments.prelude import BLOCK
from tailrace.kernels.runtime.device import Device, DeviceArray, struct


def program(name: str) -> tuple[str, tuple[str, ...]]:
    return prelude.source(f"moments/model/{name}.cu", limits), prelude.OPTIONS


def cells(
    device: Device, rows: int, inputs: Sequence[Numbers], warp: Spline, link: Spline
) -> list[DeviceArray]:
    """Returns the columns row, left, right and c0 to c3."""
    module, grid = device.resident(*program("cells")), max(-(-rows // BLOCK), 1)
    arguments = _row_arguments(device, rows, inputs, warp, link)
    counts = device.empty(rows, np.uint32)
    module.kernel("count_cells").launch(*arguments, counts, grid=grid, block=BLOCK)
    starts, width, total = offsets.from_lengths(device, counts, rows)
    stride = -(-total // 8) * 8  # Arrow wants each column's buffer aligned
    row_numbers, columns = device.empty(total, np.int64), device.empty((6, stride), np.float64)
    module.kernel("write_cells").launch(
        *(*arguments, starts, np.uint32(width), row_numbers, columns, np.uint64(stride)),
        grid=grid,
        block=BLOCK,
    )
    return [row_numbers, *columns[:, :total]]


def calibrate(
    device: Device, rows: int, inputs: Sequence[Numbers], warp: Spline, link: Spline
) -> list[DeviceArray]:
    """Returns the intercepts, da_dq, da_db and the statuses."""
    results = [*(device.empty(rows, np.float64) for _ in range(3)), device.empty(rows)]
    if rows:
        device.resident(*program("calibrate")).kernel("calibrate").launch(
            *_row_arguments(device, rows, inputs, warp, link),
            *(np.uint32(link.has_jumps), np.float64(warp.bound), np.float64(link.bound), *results),
            grid=-(-rows // BLOCK),
            block=BLOCK,
        )
    return results


def _row_arguments(
    device: Device, rows: int, inputs: Sequence[Numbers], warp: Spline, link: Spline
) -> tuple[object, ...]:
    return (
        device.upload(np.vstack([warp.pieces, link.pieces])),
        *(np.uint32(len(spline.pieces)) for spline in (warp, link)),
        *(struct(*numbers.words(device)) for numbers in inputs),
        np.uint64(rows),
    )
