"""Windows on the `cpu` backend, by NumPy and PyArrow."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.column import Column, HostColumn, numeric_column
from tailrace.kernels.compute import order
from tailrace.kernels.compute.aggregate import measures, state
from tailrace.kernels.compute.aggregate.backend import Backend
from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.keys import canonical
from tailrace.kernels.compute.keys.cpu import comparable
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.compute.order import SortKey
from tailrace.kernels.compute.rows.gather import gathered_column
from tailrace.kernels.compute.windows import codes, layout
from tailrace.kernels.compute.windows.codes import FAR, NO_ROW
from tailrace.kernels.compute.windows.layout import Frame
from tailrace.kernels.runtime.device import Ints


class _Runs(NamedTuple):
    """For each position in the sorted order, the run of positions that it is in."""

    number: Ints
    start: Ints
    stop: Ints


class CpuLayout:
    """A `Layout`. `partitions` numbers each row's partition, or is None if there is only one."""

    def __init__(self, partitions: Ints | None, keys: Sequence[SortKey], rows: int) -> None:
        self._keys, self._rows = keys, rows
        numbers = [] if partitions is None else [numeric_column(None, partitions)]
        self._order: Ints = order.argsort(None, [*map(SortKey, numbers), *keys], rows)
        self._each = np.arange(rows)
        self._positions = np.empty(rows, np.int64)
        self._positions[self._order] = self._each
        self._partitions = self._runs(numbers, self._each == 0)

    @property
    def aggregates(self) -> Backend:
        from tailrace.kernels.compute.aggregate.cpu import CpuBackend  # it needs Numba

        return CpuBackend()

    def numbers(self, what: int, frame: Frame, buckets: int) -> Column:
        return numeric_column(None, self._numbers(what, frame, buckets)[self._positions])

    def picked(self, how: int, frame: Frame, amount: int | Column, has_default: bool) -> Ints:
        amounts: Any = amount
        if isinstance(amount, Column):
            amounts = np.asarray(amount.to_arrow().fill_null(0))[self._order]
        amounts = np.clip(amounts, -FAR, FAR)
        if how in (codes.LAG, codes.LEAD):
            _, start, stop = self._partitions
            at = self._each + (amounts if how == codes.LEAD else -amounts)
        else:
            start, stop = self._frames(frame)
            at = start + amounts - 1 if how == codes.NTH_VALUE else stop - 1
        outside = self._order + self._rows if has_default else NO_ROW
        found = np.where((start <= at) & (at < stop), self._order.take(at, mode="clip"), outside)
        rows: Ints = found[self._positions]
        if isinstance(amount, Column):
            rows[np.asarray(amount.to_arrow().is_null())] = NO_ROW
        return rows

    def counts(self, values: Column, frame: Frame) -> Column:
        is_valid = np.asarray(values.to_arrow().is_valid())[self._order]
        before, (start, stop) = np.concatenate([[0], np.cumsum(is_valid)]), self._frames(frame)
        return numeric_column(None, (before[stop] - before[start])[self._positions])

    def extremes(self, values: Column, frame: Frame, is_least: bool) -> Ints:
        from tailrace.kernels.compute.windows import cpu_frames  # it needs Numba

        key = SortKey(gathered_column(values, self._order), descending=not is_least)
        best_first = order.argsort(None, [key], self._rows)
        ranks, least, queue = (np.empty(self._rows, np.int64) for _ in range(3))
        ranks[best_first] = self._each
        cpu_frames.least_in_frames(ranks, *self._frames(frame), queue, least)
        rows = self._order[best_first.take(least, mode="clip")]
        found: Ints = np.where(least < self._rows - values.null_count, rows, NO_ROW)
        return found[self._positions]

    def sums(self, values: Column, frame: Frame) -> Iterator[Column]:
        from tailrace.kernels.compute.windows import cpu_frames

        # Each row is made a group of its own, whose state is then that row's term.
        alone = Groups(self._rows, [], self._positions)
        given = measures.Input(alone, self._rows, [values], [values.type], False)
        each = measures.total(self.aggregates, given).to_arrow()
        terms = np.frombuffer(each.buffers()[1], np.int64).reshape(-1, state.WORDS)
        terms, (starts, stops) = np.require(terms, requirements="W"), self._frames(frame)
        cursor, newer = np.zeros(2, np.int64), np.zeros((1, state.WORDS), np.int64)
        for first in range(0, self._rows, layout.STATES_AT_ONCE):
            some = slice(first, first + layout.STATES_AT_ONCE)
            out = np.zeros((len(starts[some]), state.WORDS), np.int64)
            cpu_frames.sums_of_frames(terms, starts[some], stops[some], cursor, newer, out)
            array = pa.Array.from_buffers(each.type, len(out), [None, pa.py_buffer(out.ravel())])
            yield HostColumn(pa.chunked_array([array]))

    def restored(self, column: Column) -> Column:
        return gathered_column(column, self._positions)

    @functools.cached_property
    def _peers(self) -> _Runs:
        return self._runs([key.column for key in self._keys], self._each == self._partitions.start)

    def _runs(self, keys: Sequence[Column], is_start: Any) -> _Runs:
        """Finds the runs, which start where `is_start` says and wherever a key changes."""
        for key in keys:
            array = comparable(gathered_column(canonical(key), self._order).to_arrow())
            is_null = np.asarray(array.is_null())
            if pa.types.is_floating(array.type):  # by their bits, NaNs are equal
                array = pa.array(vectors.raw(array, "i"), mask=is_null)
            differs = np.asarray(pc.not_equal(array[1:], array[:-1]).fill_null(False))
            is_start[1:] |= differs | (is_null[1:] != is_null[:-1])
        number, edges = np.cumsum(is_start) - 1, np.append(np.flatnonzero(is_start), self._rows)
        return _Runs(number, edges[number], edges[number + 1])

    def _frames(self, frame: Frame) -> tuple[Ints, Ints]:
        """Returns where each position's frame starts and stops. Neither ever goes back."""
        _, first, after = self._partitions
        start, stop = self._peers[1:] if frame.has_peers else (self._each, self._each + 1)
        start = np.clip(start + frame.start, first, after)
        return start, np.clip(stop + frame.end, start, after)

    def _numbers(self, what: int, frame: Frame, buckets: int) -> Any:
        _, first, after = self._partitions
        place, size = self._each - first, after - first
        match what:
            case codes.ROW_NUMBER:
                return place + 1
            case codes.RANK:
                return self._peers.start - first + 1
            case codes.DENSE_RANK:
                return self._peers.number - self._peers.number[first] + 1
            case codes.PERCENT_RANK:
                return (self._peers.start - first) / np.maximum(size - 1, 1)
            case codes.CUME_DIST:
                return (self._peers.stop - first) / size
            case codes.NTILE:
                # The first buckets take one more row than the others.
                small, larger = np.divmod(size, np.minimum(buckets, size))
                return np.maximum(place // (small + 1), (place - larger) // small) + 1
        start, stop = self._frames(frame)
        return stop - start
