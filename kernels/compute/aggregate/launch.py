"""Launches `extremes.cu` and `sums.cu`."""

from __future__ import annotations

import functools
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.compute import views
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.kernels.runtime.device import Device, DeviceArray, struct
from tailrace.kernels.runtime.launch import DEFAULT_BLOCK, Kernel

_STAGED_WORDS = 6144  # 48 KiB of shared memory
_ADDING_BLOCKS = 2048
_ROWS_PER_ADDING_BLOCK = 16 * DEFAULT_BLOCK
_EXTREME_PLACES = 1 << 16


@functools.cache
def source(name: str) -> str:
    return "\n".join([*spelling.constants(state), sources.load(f"compute/aggregate/{name}.cu")])


def _kernel(device: Device, file: str, name: str) -> Kernel:
    return device.resident(source(file), views.OPTIONS).kernel(name)


def _view(column: Column | None) -> np.void:
    """Without a column, one in which every row is valid."""
    words = (
        [0] * views.VIEW_WORDS if column is None else views.view_words(cast(DeviceColumn, column))
    )
    return struct(*words)


class DeviceAccumulator:
    def __init__(self, device: Device, groups: Groups, rows: int) -> None:
        self._device, self._rows, self._size = device, rows, groups.size
        self._groups: DeviceArray = np.uint64(0) if groups.of_rows is None else groups.of_rows

    def sums(self, values: Column | None, what: int, words: int, are_floats: bool) -> Column:
        device, rows = self._device, self._rows
        states, terms = device.zeros(8 * words * self._size), (_view(values), np.uint32(what))
        if are_floats:
            _kernel(device, "sums", "find_tops").launch(
                *terms, self._groups, np.uint64(rows), states, elements=rows
            )
        if rows:
            room = _STAGED_WORDS // (words * self._size)
            copies = min(1 << room.bit_length() >> 1, 32)
            _kernel(device, "sums", "add_terms").launch(
                *(*terms, np.uint32(are_floats), self._groups, np.uint64(rows), states),
                *map(np.uint32, (words, self._size, copies)),
                grid=min(-(-rows // _ROWS_PER_ADDING_BLOCK), _ADDING_BLOCKS),
                block=DEFAULT_BLOCK,
                shared=8 * words * self._size * copies,
            )
        return DeviceColumn(device, pa.binary(8 * words), self._size, [None, states])

    def extremes(self, values: Column, is_least: bool) -> Column:
        device, find = self._device, _kernel(self._device, "extremes", "find_extremes")
        subject = _view(values), np.int32(-1 if is_least else 1), self._groups
        best: DeviceArray = np.uint64(0)
        count = self._rows
        spread = min(_EXTREME_PLACES, count // 8) // max(self._size, 1)
        for copies in (spread, 1) if spread > 1 else (1,):
            candidates, best = best, device.zeros(self._size * copies, np.uint32)
            find.launch(
                *subject, candidates, np.uint64(count), best, np.uint32(copies), elements=count
            )
            count = len(best)
        _kernel(device, "extremes", "decrement").launch(best, np.uint64(count), elements=count)
        return take.take(cast(DeviceColumn, values), take.Rows(count, best, may_be_null=True))


class DeviceFinisher:
    def __init__(self, device: Device) -> None:
        self._device = device

    def counts(self, states: Column) -> Column:
        return DeviceColumn(
            self._device, pa.int64(), len(states), cast(DeviceColumn, states).buffers
        )

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        device, count = self._device, len(states)
        buffers = bitmaps.allocate(device, count), device.empty(count * kind.byte_width)
        fault = device.zeros(1, np.uint32)
        _kernel(device, "sums", "finish_sums").launch(
            *(cast(DeviceColumn, states).buffers[1], np.uint64(count)),
            *(np.uint32(state.form_of(kind)), np.uint32(are_floats), np.float64(divisor)),
            *(*buffers, fault),
            elements=count,
        )
        return DeviceColumn(device, kind, count, buffers), int(device.download(fault)[0])
