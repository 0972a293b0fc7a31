"""Launches `groups.cu` and `sums.cu`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute import views
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.kernels.runtime.device import Device, DeviceArray, struct
from tailrace.kernels.runtime.launch import DEFAULT_BLOCK, Kernel

MAX_ROWS = 2**31 - 1
_STAGED_WORDS = 6144  # 48 KiB of shared memory
_ADDING_BLOCKS = 2048
_ROWS_PER_ADDING_BLOCK = 16 * DEFAULT_BLOCK
_EXTREME_PLACES = 1 << 16
_MERGED_PER_THREAD = 8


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


def _key_views(device: Device, keys: Sequence[Column]) -> tuple[DeviceArray, np.void]:
    """The memory of the views, and the `Keys` that points to it."""
    table = device.upload(np.array([views.view_words(cast(DeviceColumn, key)) for key in keys]))
    return table, struct(device.address(table), len(keys))


class DeviceGroups:
    def __init__(self, device: Device, keys: Sequence[Column], rows: int) -> None:
        if rows > MAX_ROWS:
            raise DataError(f"a GPU can aggregate {MAX_ROWS:,} rows or groups at a time")
        self._device, self._rows = device, rows
        self._groups: DeviceArray = np.uint64(0)
        self.count, self.keys = 1, keys
        if not keys:
            return
        _views, described = _key_views(device, keys)
        slots = device.zeros(1 << (rows + rows // 2).bit_length(), np.uint32)
        self._groups, is_leader = device.empty(rows, np.uint32), bitmaps.allocate(device, rows)
        _kernel(device, "groups", "find_leaders").launch(
            described,
            np.uint64(rows),
            slots,
            np.uint64(len(slots) - 1),
            self._groups,
            is_leader,
            elements=rows,
        )
        leaders, before = take.select(device, is_leader, rows)
        _kernel(device, "groups", "number_groups").launch(
            self._groups, np.uint64(rows), is_leader, before.buffer, elements=rows
        )
        self.count = leaders.length
        self.keys = [take.take(cast(DeviceColumn, key), leaders) for key in keys]

    def sums(self, values: Column | None, what: int, words: int, are_floats: bool) -> Column:
        device, rows = self._device, self._rows
        states, terms = device.zeros(8 * words * self.count), (_view(values), np.uint32(what))
        if are_floats:
            _kernel(device, "sums", "find_tops").launch(
                *terms, self._groups, np.uint64(rows), states, elements=rows
            )
        if rows:
            room = _STAGED_WORDS // (words * self.count)
            copies = min(1 << room.bit_length() >> 1, 32)
            _kernel(device, "sums", "add_terms").launch(
                *(*terms, np.uint32(are_floats), self._groups, np.uint64(rows), states),
                *map(np.uint32, (words, self.count, copies)),
                grid=min(-(-rows // _ROWS_PER_ADDING_BLOCK), _ADDING_BLOCKS),
                block=DEFAULT_BLOCK,
                shared=8 * words * self.count * copies,
            )
        return DeviceColumn(device, pa.binary(8 * words), self.count, [None, states])

    def extremes(self, values: Column, is_least: bool) -> Column:
        device, find = self._device, _kernel(self._device, "groups", "find_extremes")
        subject = _view(values), np.int32(-1 if is_least else 1), self._groups
        best: DeviceArray = np.uint64(0)
        count = self._rows
        spread = min(_EXTREME_PLACES, count // 8) // max(self.count, 1)
        for copies in (spread, 1) if spread > 1 else (1,):
            candidates, best = best, device.zeros(self.count * copies, np.uint32)
            find.launch(
                *subject, candidates, np.uint64(count), best, np.uint32(copies), elements=count
            )
            count = len(best)
        _kernel(device, "groups", "decrement").launch(best, np.uint64(count), elements=count)
        return take.take(cast(DeviceColumn, values), take.Rows(count, best, may_be_null=True))


class OnDevice:
    def __init__(self, device: Device) -> None:
        self._device = device

    def group(self, keys: Sequence[Column], rows: int) -> DeviceGroups:
        return DeviceGroups(self._device, keys, rows)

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

    def sorted_by(self, table: Table, keys: int) -> Table:
        device, count = self._device, len(table)
        _views, described = _key_views(device, table.columns[:keys])
        order: DeviceArray = np.uint64(0)
        for run in (1 << bit for bit in range((count - 1).bit_length())):
            earlier, order = order, device.empty(count, np.uint32)
            share = min(2 * run, _MERGED_PER_THREAD)
            _kernel(device, "groups", "merge_runs").launch(
                described,
                earlier,
                order,
                *map(np.uint64, (count, run, share)),
                elements=-(-count // share),
            )
        return take.take_rows(table, take.Rows(count, order))
