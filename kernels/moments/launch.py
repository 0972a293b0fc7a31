"""Launches `moments.cu` and `expect.cu`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.moments import prelude
from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.moments.prelude import BLOCK
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

# How many cells are queued is known only on the device, so threads stride over the queue.
_MAX_HARD_BLOCKS = 16384
_MAX_EXTREME_BLOCKS = 512


def sum_program(max_degree: int | None) -> tuple[str, tuple[str, ...]]:
    """Returns the source and options for the moments up to a degree or, for None, the value."""
    integrand = "ValueSum" if max_degree is None else f"PowerSums<{max_degree}>"
    # The blocks that must fit on a multiprocessor, which limits each thread's registers.
    easy, hard = (5, 4) if (max_degree or 0) <= 21 else (4, 3)
    macros = (f"-DSUM={integrand}", f"-DEASY_BLOCKS={easy}", f"-DHARD_BLOCKS={hard}")
    return prelude.source("moments/moments.cu"), (*prelude.OPTIONS, *macros)


def expect_program() -> tuple[str, tuple[str, ...]]:
    return prelude.source("moments/expect.cu"), prelude.OPTIONS


def integrate(
    device: Device, inputs: Sequence[Numbers], max_degree: int | None, by_column: bool
) -> tuple[DeviceArray, DeviceArray]:
    """Returns the sums, as [cell, sum] or `by_column` as [sum, cell], and the statuses."""
    count, sums = len(inputs[0].array), (max_degree or 0) + 1
    # Arrow wants each column's buffer aligned.
    column_stride = -(-count // 8) * 8 if by_column else 0
    values = device.empty((sums, column_stride) if by_column else (count, sums), np.float64)
    status = device.empty(count)
    if count:
        words = [word for numbers in inputs for word in numbers.words(device)]
        no_branches = [0] * 5 * (7 - len(inputs))
        arguments = (
            struct(*words, *no_branches, count, all(numbers.is_plain for numbers in inputs[:6])),
            struct(device.address(values), column_stride, device.address(status)),
            device.empty(count, np.uint64),
            device.zeros(2, np.uint64),
        )
        module, blocks = device.resident(*sum_program(max_degree)), -(-count // BLOCK)
        for name, grid in (
            ("easy_cells", blocks),
            ("hard_cells", min(blocks, _MAX_HARD_BLOCKS)),
            ("extreme_cells", min(blocks, _MAX_EXTREME_BLOCKS)),
        ):
            module.kernel(name).launch(*arguments, grid=grid, block=BLOCK)
    return values[:, :count] if by_column else values, status


def expect(device: Device, moments: DeviceArray, coefficients: DeviceArray) -> DeviceArray:
    """Returns each cell's expectation. `coefficients` is [term] or [cell, term], of any strides."""
    count, degrees = moments.shape
    result = device.empty(count, np.float64)
    if count:
        data, row_stride, *kind = Numbers(coefficients).words(device)
        polynomials = struct(data, row_stride if coefficients.ndim == 2 else 0, *kind)
        device.resident(*expect_program()).kernel("expect").launch(
            *(moments, np.uint64(count), np.uint32(degrees), polynomials),
            *(np.int64(coefficients.strides[-1]), np.uint32(coefficients.shape[-1]), result),
            grid=-(-count // BLOCK),
            block=BLOCK,
            shared=8 * BLOCK * (coefficients.shape[-1] | 1),
        )
    return result
