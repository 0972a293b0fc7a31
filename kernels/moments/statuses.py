"""How many rows have each status."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.columns.table import Table
from tailrace.kernels.moments.rule import Status
from tailrace.kernels.runtime.compile import sources

STATUSES = len(Status)  # calibration has as many
_ROWS_PER_THREAD = 16


def program() -> tuple[str, tuple[str, ...]]:
    macros = f"-DSTATUSES={STATUSES}", f"-DROWS_PER_THREAD={_ROWS_PER_THREAD}"
    return sources.load("moments/statuses.cu"), macros


def count_statuses(table: Table) -> dict[int, int]:
    device, rows, statuses = table.device, len(table), table["status"].tensor()
    if device is None:
        counts = np.bincount(statuses[statuses > 0], minlength=STATUSES)
    else:
        on_device = device.zeros(STATUSES, np.uint64)
        kernel = device.resident(*program()).kernel("count_statuses")
        kernel.launch(statuses, np.uint64(rows), on_device, elements=-(-rows // _ROWS_PER_THREAD))
        counts = device.download(on_device)
    counts[0] = rows - counts.sum()
    return {status: int(count) for status, count in enumerate(counts) if count}
