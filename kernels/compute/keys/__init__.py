"""Grouping, matching and ordering a table's rows by some of its columns."""

from __future__ import annotations

from collections.abc import Sequence

from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.compute.keys.cpu import CpuKeys, canonical_on_host
from tailrace.kernels.compute.keys.keys import Keys
from tailrace.kernels.compute.keys.launch import DeviceKeys, canonical_on_device
from tailrace.kernels.runtime.device import Device


def keys_of(device: Device | None, columns: Sequence[Column], rows: int) -> Keys:
    """Returns `Keys` over columns that are on `device` or, if that is None, on the CPU."""
    return DeviceKeys(device, columns, rows) if device else CpuKeys(columns, rows)


def canonical(column: Column) -> Column:
    """Gives equal values equal bits: no dictionary, no -0, and only one NaN, which is positive."""
    if isinstance(column, DeviceColumn):
        return canonical_on_device(column)
    return canonical_on_host(column)
