"""Launches `fit.cu`."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.kernels.fit import limits
from tailrace.kernels.fit.point import Floats, Point
from tailrace.kernels.fit.sums import ExactSums
from tailrace.kernels.moments import prelude
from tailrace.kernels.moments.model import limits as model_limits
from tailrace.kernels.moments.prelude import BLOCK
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.launch import Kernel

# A launch of more rows could overflow the 64-bit totals.
_LAUNCH_ROWS = 1 << 21
# CUDA's driver reserves a thread's arrays for as many threads as the GPU can hold, so usual models
# are compiled with small ones.
_USUAL_COLUMNS = 64
_USUAL_VARIABLES = 2 + 2 * limits.DEFAULT_KNOTS


def program(columns: int = 0, variables: int = 0) -> tuple[str, tuple[str, ...]]:
    """Returns the source and options for that many design columns and `Point.variables`."""
    sizes = {
        "MOST_COLUMNS": _USUAL_COLUMNS if columns <= _USUAL_COLUMNS else limits.MAX_COLUMNS,
        "MOST_VARIABLES": max(variables, _USUAL_VARIABLES),
    }
    options = (*prelude.OPTIONS, *(f"-D{name}={size}" for name, size in sizes.items()))
    return prelude.source("fit/fit.cu", model_limits, limits), options


def fit_pass(
    device: Device, point: Point, columns: Sequence[Any], is_exact: bool, weight_scale: float
) -> tuple[DeviceArray, ExactSums]:
    """Runs a pass over the rows. Returns each row's new shift, and the sums."""
    rows, count = len(columns[limits.Place.SCORE]), point.sum_count
    argument, _tables = _argument(device, point, columns)
    shifts, sums = device.empty(rows, np.float64), ExactSums.none(count)
    for start in range(0, rows, _LAUNCH_ROWS):
        stop, totals = min(start + _LAUNCH_ROWS, rows), device.zeros((2, count), np.int64)
        _kernel(device, point, "fit_pass").launch(
            *(argument, np.uint64(start), np.uint64(stop), np.uint32(is_exact)),
            *(np.float64(weight_scale), shifts, totals, np.uint32(count)),
            grid=-(-(stop - start) // BLOCK),
            block=BLOCK,
        )
        sums = sums.merged(ExactSums.of(*device.download(totals)))
    return shifts, sums


def predict(
    device: Device, point: Point, columns: Sequence[Any], covariance: Floats
) -> tuple[list[DeviceArray], int]:
    """Returns the risk, its bounds and the marginal risk, and how many rows failed to calibrate."""
    rows = len(columns[limits.Place.SCORE])
    argument, _tables = _argument(device, point, columns)
    results, failures = [device.empty(rows, np.float64) for _ in range(4)], device.zeros(1, "u8")
    if rows:
        _kernel(device, point, "predict").launch(
            *(argument, np.uint64(rows), device.upload(covariance), *results, failures),
            grid=-(-rows // BLOCK),
            block=BLOCK,
        )
    return results, int(device.download(failures)[0])


def _kernel(device: Device, point: Point, name: str) -> Kernel:
    return device.resident(*program(len(point.coefficients), point.variables)).kernel(name)


def _argument(device: Device, point: Point, columns: Sequence[Any]) -> tuple[np.void, DeviceArray]:
    """Packs `Point` of `point.cuh`. It also returns the memory that must outlast the kernel."""
    warp, link = point.warp, point.link
    addresses = np.array([0 if c is None else device.address(c) for c in columns], np.uint64)
    pieces = np.vstack([warp.pieces, link.pieces])
    tables = [addresses, point.terms, point.coefficients, pieces, point.bases, point.grid]
    memory = device.upload(np.concatenate([table.ravel().view(np.uint64) for table in tables]))
    starts = np.cumsum([device.address(memory), *(table.nbytes for table in tables[:-1])])
    packed = struct.pack(
        "6Q8i4d",
        *starts,
        *(len(point.terms), point.marginal_width, len(point.coefficients)),
        *(len(warp.pieces), len(link.pieces), point.warp_width, point.link_width, len(point.grid)),
        *(warp.bound, link.bound, point.score_centre, point.score_scale),
    )
    return np.void(packed), memory
