"""Lists of each group's values, and their quantiles, on a device. See `lists.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, offsets, take
from tailrace.kernels.columns.column import Column, DeviceColumn, numeric_column
from tailrace.kernels.compute.aggregate.backend import Fractions
from tailrace.kernels.compute.aggregate.modules import kernel, view
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.compute.keys.launch import MAX_ROWS
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.device import Device, DeviceArray, struct


class DeviceLists:
    def __init__(self, device: Device) -> None:
        self._device = device

    def collect(self, groups: Groups, values: Column) -> Column:
        device, items, rows = self._device, cast(DeviceColumn, values), len(values)
        if groups.size == 1 and not items.null_count:
            bounds = device.upload(np.array([0, rows], np.uint64).view(np.uint8))
        else:
            lengths, places = device.zeros(groups.size, np.uint32), device.empty(rows, np.uint32)
            count = np.uint64(rows)
            self._launch("take_places", rows, view(items), groups.of_rows, count, lengths, places)
            bounds, _, total = offsets.from_lengths(device, lengths, groups.size, 8)
            listed = device.empty(total, np.uint32)
            self._launch("list_rows", rows, groups.of_rows, places, count, bounds, listed)
            items = take.take(items.with_validity(None), take.Rows(total, listed))
        items.wait()
        children = [items.with_validity(None)]
        return DeviceColumn(
            device, pa.large_list(items.type), groups.size, [None, bounds], children
        )

    def flatten(self, lists: Column, groups: Groups | None) -> tuple[Groups, Column]:
        (items,) = cast(DeviceColumn, lists).children
        size, count = len(lists) if groups is None else groups.size, len(items)
        if count > MAX_ROWS:
            raise DataError(
                f"a GPU can keep {MAX_ROWS:,} values for a quantile or a DISTINCT; "
                "filter the rows, or use the cpu backend"
            )
        if size == 1:
            return Groups(1, [], None), items
        of_items = self._device.empty(count, np.uint32)
        of_lists = None if groups is None else groups.of_rows
        self._launch("group_items", count, *_bounds(lists), of_lists, np.uint64(count), of_items)
        return Groups(size, [], of_items), items

    def numbers(self, groups: Groups) -> list[Column]:
        return [] if groups.size == 1 else [numeric_column(self._device, groups.of_rows)]

    def numbered(self, keys: Sequence[Column], size: int) -> Groups:
        return Groups(size, [], keys[0].tensor() if keys else None)

    def lengths(self, lists: Column) -> Column:
        lengths = self._device.empty(len(lists), np.int64)
        self._launch("find_lengths", len(lists), *_bounds(lists), lengths)
        return numeric_column(self._device, lengths)

    def quantiles(
        self,
        lists: Column,
        order: DeviceArray,
        fractions: Fractions,
        how: int | None,
        kind: pa.DataType,
    ) -> Column:
        device, (items,) = self._device, cast(DeviceColumn, lists).children
        each = [(*f.as_integer_ratio(), float(f)) for f in fractions.each]
        table, count = device.upload(np.array(each, "u8,u8,f8").view("u8")), len(lists) * len(each)
        wanted = struct(
            *(device.address(_bounds(lists)[0]), len(lists)),
            *(device.address(order), device.address(table), len(each), fractions.is_descending),
        )
        if how is None:
            picked = device.empty(count, np.uint32)
            self._launch("pick_quantiles", count, wanted, picked)
            found = take.take(items, take.Rows(count, picked, may_be_null=True))
        else:
            buffers = bitmaps.allocate(device, count), device.empty(count * kind.byte_width)
            form = np.uint32(how), np.uint32(kind.byte_width)
            self._launch("interpolate_quantiles", count, wanted, view(items), *form, *buffers)
            found = DeviceColumn(device, kind, count, buffers)
        return self._as_lists(found, lists, len(each)) if fractions.is_list else found

    def _as_lists(self, found: DeviceColumn, lists: Column, length: int) -> Column:
        device, count = self._device, len(lists)
        validity, lengths = bitmaps.allocate(device, count), device.empty(count, np.uint32)
        self._launch("size_results", count, *_bounds(lists), np.uint32(length), validity, lengths)
        bounds, width, total = offsets.from_lengths(device, lengths, count)
        if total < len(found):
            found = take.take(found, take.select(device, found.validity, len(found)).rows)
        kind = take.with_offsets(pa.list_(found.type), width)
        return DeviceColumn(device, kind, count, [validity, bounds], [found])

    def _launch(self, name: str, threads: int, *arguments: object) -> None:
        kernel(self._device, "lists", name).launch(*arguments, elements=threads)


def _bounds(lists: Column) -> tuple[DeviceArray, np.uint64]:
    """Returns the lists' offsets, and how many lists there are."""
    column = cast(DeviceColumn, lists)
    column.wait()
    return column.buffers[1], np.uint64(len(column))
