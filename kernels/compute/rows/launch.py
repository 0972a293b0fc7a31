"""The `RunOperations` of a device. The kernels are in `runs.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, offsets, take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.offsets import Offsets
from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.compute.order import radix
from tailrace.kernels.compute.rows.runs import Expansion, RunOperations, Runs
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

SOURCE = "compute/rows/runs.cu"
_MAX_ROWS = 2**31 - 1


class DeviceRuns(RunOperations):
    def __init__(self, device: Device) -> None:
        self._device = device

    def of_groups(self, groups: Groups, needs_all: bool) -> Runs:
        """Here `starts` has bounds, with one more entry, or is None if each run has one row."""
        device, rows = self._device, len(groups.of_rows)
        if not needs_all or groups.size == rows:
            listed = device.zeros(groups.size, np.uint32)
            self._launch("choose_rows", rows, groups.of_rows, np.uint64(rows), listed)
            return Runs(None, None, listed, are_short=True)
        bounds, numbers = device.empty(groups.size + 1, np.uint32), groups.of_rows.view(np.uint32)
        numbers, order = radix.sort_pairs(device, numbers, None, groups.size.bit_length())
        self._launch("bound_groups", rows, numbers, np.uint64(rows), bounds)
        return Runs(bounds, None, order)

    def looked_up(self, groups: Runs, found: Any) -> Runs:
        starts, counts = self._between(groups.starts, len(found), 1, found)
        return groups._replace(starts=starts, counts=counts)

    def of_lists(self, column: Column) -> tuple[Runs, Column]:
        assert isinstance(column, DeviceColumn)
        column.wait()
        kind, rows = storage_type(column.type), len(column)
        width, size = offset_width(kind), getattr(kind, "list_size", 0)
        bounds = cast(DeviceArray, column.buffers[1]).view(f"u{width}") if width else None
        return Runs(*self._between(bounds, rows, size, None, column.validity)), column.children[0]

    def expand(self, runs: Sequence[Runs], keeps_empty: bool = False) -> Expansion:
        widths, rows = runs[0].counts, len(runs[0].counts)
        if rows > _MAX_ROWS:
            raise DataError(
                f"a GPU can repeat {_MAX_ROWS:,} rows at a time, and these are {rows:,}; set "
                "input.partition_rows"
            )
        for each in runs[0 if keeps_empty else 1 :]:
            earlier, widths = widths, self._device.empty(rows, np.uint32)
            arguments = earlier, each.counts, np.uint32(keeps_empty), np.uint64(rows), widths
            self._launch("widest", rows, *arguments)
        found = offsets.from_lengths(self._device, widths, rows)
        is_bounded = keeps_empty or all(each.are_short for each in runs)
        return Expansion(_typed(found), found.total, is_bounded and found.total == rows)

    def cuts(self, expansion: Expansion, step: int) -> list[int]:
        count, rows = -(-expansion.total // step), len(expansion.offsets) - 1
        cuts = self._device.empty(count, np.uint64)
        sizes = map(np.uint64, (rows, step, count))
        self._launch("find_cuts", count, self._numbers(expansion.offsets), *sizes, cuts)
        return list(map(int, self._device.download(cuts)))

    def owners(self, expansion: Expansion) -> Any:
        if expansion.is_one_to_one:
            return None
        bounds, total, _ = expansion
        owners, sizes = self._device.empty(total, np.int32), map(np.uint64, (len(bounds), total))
        self._launch("find_owners", total, self._numbers(bounds), *sizes, owners)
        return owners

    def items(self, expansion: Expansion, owners: Any, runs: Runs) -> Any:
        bounds, total, _ = expansion
        is_wide = runs.listed is None and runs.starts.dtype.itemsize == 8
        items = self._device.empty(total, np.int64 if is_wide else np.int32)
        self._launch(
            *("find_items", total, self._numbers(bounds), np.uint64(total), owners),
            *(self._numbers(runs.starts), runs.counts, runs.listed, self._numbers(items)),
        )
        return items

    def where(self, expansion: Expansion, items: Any, condition: Column) -> Runs:
        device, count = self._device, len(expansion.offsets)
        bits = cast(DeviceColumn, condition).buffers[1]  # a computed null has a clear bit
        kept, before = take.select(device, bits, expansion.total)
        bounds = device.empty(count, f"u{before.width}")
        self._launch(
            *("count_kept", count, self._numbers(expansion.offsets), np.uint64(count), bits),
            *(self._numbers(_typed(before)), self._numbers(bounds)),
        )
        column = DeviceColumn(device, pa.int32(), expansion.total, [None, items.view(np.uint8)])
        return Runs(*self._between(bounds, count - 1), take.take(column, kept).tensor())

    def has_any(self, runs: Runs) -> Column:
        return DeviceColumn(
            self._device, pa.bool_(), len(runs.counts), [None, self._mark(runs, True)]
        )

    def rows_with(self, runs: Runs, has_any: bool) -> Any:
        return self._set_rows(self._mark(runs, has_any), len(runs.counts))

    def firsts(self, groups: Groups, order: Any) -> Any:
        device, rows = self._device, len(groups.of_rows)
        firsts, bits = device.zeros(groups.size, np.uint32), bitmaps.allocate(device, rows)
        self._launch("find_firsts", rows, groups.of_rows, order, np.uint64(rows), firsts)
        self._launch("mark_firsts", groups.size, firsts, np.uint64(groups.size), order, bits)
        return self._set_rows(bits, rows)

    def numbers(self, groups: Groups, like: Column, runs: Runs | None = None) -> Column:
        device, rows, validity = self._device, len(like), cast(DeviceColumn, like).validity
        if not runs:
            buffers = validity, groups.of_rows.view(np.uint8)
            return DeviceColumn(device, pa.uint32(), rows, buffers)
        spans = device.empty(rows, np.uint64), device.empty(rows, np.uint32)
        given = self._numbers(runs.starts), runs.counts, np.uint64(rows), groups.of_rows
        self._launch("span_runs", rows, *given, *spans)
        return take.bytes_from_spans(device, pa.large_binary(), *spans, validity)

    def _between(
        self,
        bounds: DeviceArray | None,
        rows: int,
        size: int = 0,
        found: DeviceArray | None = None,
        validity: DeviceArray | None = None,
    ) -> tuple[DeviceArray, DeviceArray]:
        """Launches `find_runs`, and returns its starts and counts."""
        without_bounds = np.uint64 if found is None else np.uint32
        starts = self._device.empty(rows, without_bounds if bounds is None else bounds.dtype)
        counts = self._device.empty(rows, np.uint32)
        self._launch(
            *("find_runs", rows, self._numbers(bounds), np.uint64(size), found, validity),
            *(np.uint64(rows), self._numbers(starts), counts),
        )
        return starts, counts

    def _mark(self, runs: Runs, has_any: bool) -> DeviceArray:
        rows = len(runs.counts)
        bits = bitmaps.allocate(self._device, rows)
        self._launch("mark_runs", rows, runs.counts, np.uint64(rows), np.uint32(has_any), bits)
        return bits

    def _set_rows(self, bits: DeviceArray, rows: int) -> DeviceArray:
        found = take.select(self._device, bits, rows).rows
        return cast(DeviceArray, found.listed).view(f"i{found.width}")

    def _numbers(self, array: DeviceArray | None) -> np.void:
        width = 0 if array is None else array.dtype.itemsize
        return struct(take.address_of(self._device, array), width)

    def _launch(self, name: str, threads: int, *arguments: object) -> None:
        """Launches a kernel. An argument of None becomes a null pointer."""
        given = (np.uint64(0) if argument is None else argument for argument in arguments)
        self._device.resident(sources.load(SOURCE)).kernel(name).launch(*given, elements=threads)


def _typed(found: Offsets) -> DeviceArray:
    return found.buffer.view(f"u{found.width}")
