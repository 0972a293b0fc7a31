"""Grouping, matching and ordering a table's rows by some of its columns."""

from __future__ import annotations

from collections.abc import Sequence

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.keys.cpu import CpuKeys
from tailrace.kernels.compute.keys.keys import Keys
from tailrace.kernels.compute.keys.launch import DeviceKeys
from tailrace.kernels.runtime.device import Device


def keys_of(device: Device | None, columns: Sequence[Column], rows: int) -> Keys:
    """`columns` are on that device or, if it is None, on the CPU."""
    return DeviceKeys(device, columns, rows) if device else CpuKeys(columns, rows)
