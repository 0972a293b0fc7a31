"""Keys on a device: the launches of `keys.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute import few_rows, views
from tailrace.kernels.compute.keys.dense import CodeBitmap, code_bitmap
from tailrace.kernels.compute.keys.keys import Groups, KeyIndex, Keys
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct
from tailrace.kernels.runtime.launch import Kernel

SOURCE = "compute/keys/keys.cu"
MAX_ROWS = 2**31 - 1
_SAMPLED_ROWS, _SAMPLING_BLOCK = 2048, 512


class DeviceKeys(Keys):
    def __init__(self, device: Device, columns: Sequence[Column], rows: int) -> None:
        if rows > MAX_ROWS:
            raise DataError(
                f"a GPU can aggregate or join {MAX_ROWS:,} rows or groups at a time; run the job "
                "once for each range of a key"
            )
        columns = [canonical_on_device(cast(DeviceColumn, column)) for column in columns]
        super().__init__(device, columns, rows)
        self._device = device
        words = [views.view_words(column) for column in columns]
        self._views: DeviceArray = device.upload(np.array(words)) if words else None

    def group(self) -> Groups:
        return self._index(is_probed=False).groups if self.columns else Groups(1, [], None)

    def distinct(self) -> Sequence[Column]:
        table = self._table(is_probed=False)
        return self._taken(take.select(self._device, table.is_leader, self.rows).rows)

    def build(self) -> KeyIndex:
        return self._index(is_probed=True)

    def _index(self, is_probed: bool) -> KeyIndex:
        table = self._table(is_probed)
        of_rows, leaders = table.number()

        def find(other: DeviceKeys) -> DeviceArray:
            found = self._device.empty(other.rows, np.int32)
            # A hash table points into `self.columns`, which this function so keeps alive.
            table.probe(other._views, other.rows, found)
            return found

        return KeyIndex(Groups(leaders.length, self._taken(leaders), of_rows), find)

    def in_order(self, table: Table) -> Table:
        return few_rows.take_rows(table, take.Rows(self.rows, self.argsort()))

    def _table(self, is_probed: bool) -> CodeBitmap | _HashTable:
        device, columns = self._device, cast(Sequence[DeviceColumn], self.columns)
        bitmap = code_bitmap(device, columns, self._views, self.rows, is_probed)
        return bitmap or _HashTable(device, self._views, self.rows)

    def _taken(self, rows: take.Rows) -> list[Column]:
        return few_rows.take_columns(self.columns, rows)


class _HashTable:
    """Does what `CodeBitmap` does, for keys of any type and range."""

    def __init__(self, device: Device, keys: DeviceArray, rows: int) -> None:
        self._device, self._keys, self._rows = device, keys, rows
        # There are more slots than rows, so every search ends at an empty one.
        slots = device.zeros(1 << (rows + rows // 2).bit_length(), np.uint32)
        self._slots = slots, np.uint64(len(slots) - 1)
        self._of_rows = device.empty(rows, np.uint32)
        self.is_leader = bitmaps.allocate(device, rows)
        _kernel(device, "find_leaders").launch(
            *(_argument(device, keys), np.uint64(rows), *self._slots),
            *(self._of_rows, self.is_leader),
            elements=rows,
        )

    def number(self) -> tuple[DeviceArray, take.Rows]:
        leaders, before = take.select(self._device, self.is_leader, self._rows)
        _kernel(self._device, "number_groups").launch(
            self._of_rows, np.uint64(self._rows), self.is_leader, before.buffer, elements=self._rows
        )
        return self._of_rows, leaders

    def probe(self, keys: DeviceArray, rows: int, found: DeviceArray) -> None:
        device = self._device
        _kernel(device, "probe").launch(
            *(_argument(device, keys), np.uint64(rows), _argument(device, self._keys)),
            *(*self._slots, self._of_rows, found),
            elements=rows,
        )


def sampled_groups(device: Device, columns: Sequence[DeviceColumn]) -> int:
    """Estimates the groups in a sample of the rows. The columns must not be empty."""
    coded = (
        c if c.dictionary is None else DeviceColumn(device, c.type.index_type, len(c), c.buffers)
        for c in columns
    )
    for column in columns:
        column.wait()
    keys, count = device.upload(np.array([*map(views.view_words, coded)])), device.empty(1, "u4")
    _kernel(device, "sample_groups").launch(
        *(_argument(device, keys), np.uint64(len(columns[0])), np.uint32(_SAMPLED_ROWS), count),
        grid=1,
        block=_SAMPLING_BLOCK,
    )
    return int(device.download(count)[0])


def canonical_on_device(column: DeviceColumn) -> DeviceColumn:
    column = take.decoded_dictionary(column)
    if not pa.types.is_floating(column.type):
        return column
    device, rows = column.device, len(column)
    out = device.empty(rows * column.type.byte_width)
    _kernel(device, "make_canonical").launch(
        struct(*views.view_words(column)), np.uint64(rows), out, elements=rows
    )
    return DeviceColumn(device, column.type, rows, [column.validity, out])


def _argument(device: Device, keys: DeviceArray) -> np.void:
    """Makes the `Keys` argument of keys.cu from an array of `View`s."""
    return struct(device.address(keys), len(keys))


def _kernel(device: Device, name: str) -> Kernel:
    return device.resident(sources.load(SOURCE), views.OPTIONS).kernel(name)
