"""Spreads rows over the cores."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.moments.cpu.lanes import WIDTH
from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.cores import usable_cores

entry_point = jit.entry_point(Path(__file__).parent.parent)


def for_each_batch(count: int, largest: int, work: Callable[[slice], None]) -> None:
    """Runs `work` on all cores. Rows differ in cost, so every core gets several batches."""
    cores = usable_cores()
    size = min(max(count // (4 * cores), largest // 64), largest)
    batches = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    if len(batches) == 1:
        return work(batches[0])
    with ThreadPoolExecutor(cores, "tailrace-moments") as threads:
        list(threads.map(work, batches))
    return None


def floats(numbers: Numbers, rows: slice) -> NDArray[np.float64]:
    """Returns a contiguous float64 copy, so that Numba sees one type whatever the input is."""
    if numbers.array.ndim == 0:
        return np.full(rows.stop - rows.start, numbers.array, np.float64)
    return np.array(numbers.array[rows], np.float64)


def new_sums(rows: int) -> NDArray[np.float64]:
    """Returns zeroed rows of lanes, each on a cache line of its own."""
    memory = np.zeros((rows + 1) * WIDTH)
    skipped = -memory.ctypes.data // 8 % WIDTH
    return memory[skipped:][: rows * WIDTH].reshape(rows, WIDTH)
