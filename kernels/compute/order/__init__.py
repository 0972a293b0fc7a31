"""Putting rows in order. Every sort is stable, and gives the same order on every backend.

As in DuckDB, -0 equals 0, all NaNs are equal and above every number, and text goes by its bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.kernels.compute.order import cpu, launch
from tailrace.kernels.compute.order.key import SortKey
from tailrace.kernels.compute.order.launch import places_in
from tailrace.kernels.runtime.device import Device

__all__ = ["SortKey", "argsort", "first_rows", "places_in"]


def argsort(device: Device | None, keys: Sequence[SortKey], rows: int) -> Any:
    """Returns the rows' numbers in order, in an array of the backend.

    On a device they are uint32.
    """
    if device:
        return launch.argsort(device, keys, rows)
    return cpu.argsort(keys) if keys else np.arange(rows)


def first_rows(device: Device | None, keys: Sequence[SortKey], rows: int, count: int) -> Any:
    """Returns the first `count` rows of `argsort`, without sorting the others."""
    if not (0 < count < rows and keys):
        return argsort(device, keys if count else [], rows)[:count]
    return launch.first_rows(device, keys, rows, count) if device else cpu.first_rows(keys, count)
