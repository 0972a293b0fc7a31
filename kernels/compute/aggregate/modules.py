"""This folder's kernels, which are compiled with the constants of `state.py`."""

from __future__ import annotations

import functools
from typing import cast

import numpy as np

from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.compute import views
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.kernels.runtime.device import Device, struct
from tailrace.kernels.runtime.launch import Kernel


@functools.cache
def source(name: str) -> str:
    return "\n".join([*spelling.constants(state), sources.load(f"compute/aggregate/{name}.cu")])


def kernel(device: Device, file: str, name: str) -> Kernel:
    return device.resident(source(file), views.OPTIONS).kernel(name)


def view(column: Column | None) -> np.void:
    """Returns a column's `View`. None gives a view of no kind, in which every row is valid."""
    words = (
        [0] * views.VIEW_WORDS if column is None else views.view_words(cast(DeviceColumn, column))
    )
    return struct(*words)
