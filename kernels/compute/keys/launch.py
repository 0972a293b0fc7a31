"""Keys on a device: the launches of `keys.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute import views
from tailrace.kernels.compute.keys.keys import Groups, KeyIndex, Keys
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct
from tailrace.kernels.runtime.launch import Kernel

SOURCE = "compute/keys/keys.cu"
MAX_ROWS = 2**31 - 1
_MERGED_PER_THREAD = 8


class DeviceKeys(Keys):
    def __init__(self, device: Device, columns: Sequence[Column], rows: int) -> None:
        if rows > MAX_ROWS:
            raise DataError(f"a GPU can aggregate {MAX_ROWS:,} rows or groups at a time")
        super().__init__(columns, rows)
        self._device = device
        words = [views.view_words(cast(DeviceColumn, column)) for column in columns]
        self._views = device.upload(np.array(words)) if words else None

    def group(self) -> Groups:
        return self.build().groups if self.columns else Groups(1, [], None)

    def build(self) -> KeyIndex:
        device, rows = self._device, self.rows
        # There are more slots than rows, so every search ends at an empty one.
        slots = device.zeros(1 << (rows + rows // 2).bit_length(), np.uint32)
        hash_table = slots, np.uint64(len(slots) - 1)
        of_rows, is_leader = device.empty(rows, np.uint32), bitmaps.allocate(device, rows)
        self._kernel("find_leaders").launch(
            self._argument, np.uint64(rows), *hash_table, of_rows, is_leader, elements=rows
        )
        leaders, before = take.select(device, is_leader, rows)
        self._kernel("number_groups").launch(
            of_rows, np.uint64(rows), is_leader, before.buffer, elements=rows
        )
        keys = [take.take(cast(DeviceColumn, column), leaders) for column in self.columns]

        def find(other: DeviceKeys) -> DeviceArray:
            found = device.empty(other.rows, np.int32)
            self._kernel("probe").launch(
                *(other._argument, np.uint64(other.rows), self._argument, *hash_table),
                *(of_rows, found),
                elements=other.rows,
            )
            return found

        return KeyIndex(Groups(leaders.length, keys, of_rows), find)

    def argsort(self) -> DeviceArray:
        if self.rows < 2:
            return self._device.zeros(self.rows, np.uint32)
        order: DeviceArray = np.uint64(0)
        for run in (1 << bit for bit in range((self.rows - 1).bit_length())):
            earlier, order = order, self._device.empty(self.rows, np.uint32)
            share = min(2 * run, _MERGED_PER_THREAD)
            self._kernel("merge_runs").launch(
                *(self._argument, earlier, order, *map(np.uint64, (self.rows, run, share))),
                elements=-(-self.rows // share),
            )
        return order

    def in_order(self, table: Table) -> Table:
        return take.take_rows(table, take.Rows(self.rows, self.argsort()))

    @property
    def _argument(self) -> np.void:
        """A `Keys` of keys.cu. It points into memory that lives as long as this object."""
        return struct(take.address_of(self._device, self._views), len(self.columns))

    def _kernel(self, name: str) -> Kernel:
        return self._device.resident(sources.load(SOURCE), views.OPTIONS).kernel(name)
