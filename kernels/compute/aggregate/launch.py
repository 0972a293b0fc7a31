"""Aggregates on a device: the launches of `extremes.cu`, `sums.cu` and `products.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.backend import Spread, pair_type
from tailrace.kernels.compute.aggregate.launch_lists import DeviceLists
from tailrace.kernels.compute.aggregate.modules import kernel, view
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.launch import DEFAULT_BLOCK

_STAGED_WORDS = 6144  # 48 KiB of shared memory
_ADDING_BLOCKS = 2048
_ROWS_PER_ADDING_BLOCK = 16 * DEFAULT_BLOCK
_EXTREME_PLACES = 1 << 16


class DeviceBackend:
    def __init__(self, device: Device) -> None:
        self._device, self.lists = device, DeviceLists(device)

    def masked(self, values: Column, masks: Sequence[Column]) -> Column:
        column, rows = cast(DeviceColumn, values), len(values)
        column.wait()
        validity = column.validity
        for mask in cast(Sequence[DeviceColumn], masks):
            mask.wait()
            bits = mask.validity if mask.buffers else bitmaps.allocate(self._device, rows)
            validity = bitmaps.intersect(self._device, rows, validity, bits, 1)
        return column.with_validity(validity)

    def nulls(self, rows: int) -> Column:
        return DeviceColumn(self._device, pa.null(), rows, [])

    def fields(self, pairs: Column) -> Sequence[Column]:
        return cast(DeviceColumn, pairs).children

    def sums(
        self,
        groups: Groups,
        rows: int,
        values: Column | None,
        what: int,
        words: int,
        are_floats: bool,
    ) -> Column:
        if values is None and groups.of_rows is None and groups.size == 1:  # count(*) of all rows
            count = self._device.upload(np.array([rows], np.int64).view(np.uint8))
            return DeviceColumn(self._device, pa.binary(8), 1, [None, count])
        return self._add("sums", groups, rows, (view(values), np.uint32(what)), words, are_floats)

    def products(self, groups: Groups, factors: Sequence[Column], are_states: bool) -> Column:
        first, second, *_ = *factors, None
        what = np.uint32(state.ADD_STATES if are_states else state.ADD_EXACT)
        terms = view(first), view(second), what
        return self._add("products", groups, len(factors[0]), terms, state.PRODUCT_WORDS, True)

    def _add(
        self,
        file: str,
        groups: Groups,
        rows: int,
        terms: Sequence[object],
        words: int,
        has_tops: bool,
    ) -> Column:
        device, size = self._device, groups.size
        states = device.zeros(8 * words * size)
        if has_tops:
            kernel(device, file, "find_tops").launch(
                *terms, groups.of_rows, np.uint64(rows), states, elements=rows
            )
        if rows:
            room = _STAGED_WORDS // (words * size)
            copies = min(1 << room.bit_length() >> 1, 32)
            kernel(device, file, "add_terms").launch(
                *(*terms, np.uint32(has_tops), groups.of_rows, np.uint64(rows), states),
                *map(np.uint32, (words, size, copies)),
                grid=min(-(-rows // _ROWS_PER_ADDING_BLOCK), _ADDING_BLOCKS),
                block=DEFAULT_BLOCK,
                shared=8 * words * size * copies,
            )
        return DeviceColumn(device, pa.binary(8 * words), size, [None, states])

    def extremes(self, groups: Groups, values: Column, is_least: bool) -> Column:
        return take.take(cast(DeviceColumn, values), self._best(groups, values, None, is_least))

    def best_pairs(self, groups: Groups, values: Column, by: Column, is_least: bool) -> Column:
        rows = self._best(groups, by, values, is_least)
        both = [take.take(cast(DeviceColumn, column), rows) for column in (values, by)]
        return DeviceColumn(self._device, pair_type(*both), groups.size, [None], both)

    def _best(
        self, groups: Groups, values: Column, ties: Column | None, is_least: bool
    ) -> take.Rows:
        device, find = self._device, kernel(self._device, "extremes", "find_extremes")
        subject = view(values), view(ties), np.int32(-1 if is_least else 1), groups.of_rows
        best: DeviceArray = None
        count = len(values)
        spread = min(_EXTREME_PLACES, count // 8) // max(groups.size, 1)
        for copies in (spread, 1) if spread > 1 else (1,):
            candidates, best = best, device.zeros(groups.size * copies, np.uint32)
            find.launch(
                *subject, candidates, np.uint64(count), best, np.uint32(copies), elements=count
            )
            count = len(best)
        kernel(device, "extremes", "decrement").launch(best, np.uint64(count), elements=count)
        return take.Rows(count, best, may_be_null=True)

    def counts(self, states: Column) -> Column:
        return DeviceColumn(
            self._device, pa.int64(), len(states), cast(DeviceColumn, states).buffers
        )

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        how = np.uint32(state.form_of(kind)), np.uint32(are_floats), np.float64(divisor)
        return self._finish("sums", [states], how, kind)

    def spreads(self, sums: Sequence[Column], spread: Spread) -> tuple[Column, int]:
        form, is_sample, exponent, divisor = spread
        how = np.uint32(form), np.uint32(is_sample), np.int32(exponent), np.float64(divisor)
        return self._finish("products", [*sums, *sums][:5], how, pa.float64())

    def _finish(
        self, file: str, states: Sequence[Column], how: Sequence[object], kind: pa.DataType
    ) -> tuple[Column, int]:
        device, count = self._device, len(states[0])
        buffers = bitmaps.allocate(device, count), device.empty(count * kind.byte_width)
        fault = device.zeros(1, np.uint32)
        kernel(device, file, f"finish_{file}").launch(
            *(cast(DeviceColumn, column).buffers[1] for column in states),
            *(np.uint64(count), *how, *buffers, fault),
            elements=count,
        )
        return DeviceColumn(device, kind, count, buffers), int(device.download(fault)[0])
