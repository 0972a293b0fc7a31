"""Windows on a device: the launches of `positions.cu` and `frames.cu`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, DeviceColumn, numeric_column
from tailrace.kernels.compute import order, views
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.launch import DeviceBackend
from tailrace.kernels.compute.aggregate.modules import view
from tailrace.kernels.compute.keys import canonical
from tailrace.kernels.compute.order import SortKey
from tailrace.kernels.compute.windows import codes, layout
from tailrace.kernels.compute.windows.codes import CHUNK, FAR
from tailrace.kernels.compute.windows.layout import Frame
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

_BY_PEERS = codes.RANK, codes.DENSE_RANK, codes.PERCENT_RANK, codes.CUME_DIST


class _Runs(NamedTuple):
    """Positions cut into runs. This mirrors `Runs` in layout.cuh."""

    is_start: DeviceArray
    before: DeviceArray
    starts: DeviceArray
    size: int

    def words(self, device: Device) -> list[int]:
        return [*map(device.address, (self.is_start, self.before, self.starts)), self.size]


class DeviceLayout:
    """A `Layout`. `partitions` numbers each row's partition, or is None if there is only one."""

    def __init__(
        self, device: Device, partitions: DeviceArray | None, keys: Sequence[SortKey], rows: int
    ) -> None:
        self._device, self._keys, self._rows = device, keys, rows
        self.aggregates = DeviceBackend(device)
        numbers = [] if partitions is None else [numeric_column(device, partitions)]
        self._order = order.argsort(device, [*map(SortKey, numbers), *keys], rows)
        self._partitions = self._runs(numbers, None)

    def numbers(self, what: int, frame: Frame, buckets: int) -> Column:
        frame = frame if what == codes.FRAME_SIZE else Frame(has_peers=what in _BY_PEERS)
        is_fraction = what in (codes.PERCENT_RANK, codes.CUME_DIST)
        out = self._device.empty(self._rows, np.float64 if is_fraction else np.int64)
        window = struct(*self._window(frame))
        self._launch("positions", "number_rows", window, np.uint32(what), np.uint64(buckets), out)
        return numeric_column(self._device, out)

    def picked(
        self, how: int, frame: Frame, amount: int | Column, has_default: bool
    ) -> DeviceArray:
        window = struct(*self._window(Frame() if how in (codes.LAG, codes.LEAD) else frame))
        column, constant = (None, amount) if isinstance(amount, int) else (amount, 0)
        out = self._device.empty(self._rows, np.int64)
        arguments = np.uint32(how), view(column), np.int64(constant), np.uint32(has_default)
        self._launch("positions", "pick_rows", window, *arguments, out)
        return out

    def counts(self, values: Column, frame: Frame) -> Column:
        column = cast(DeviceColumn, values)
        if column.buffers and column.validity is None:
            return self.numbers(codes.FRAME_SIZE, frame, 1)
        if column.buffers:  # only its validity is worth sorting
            column.wait()
            column = DeviceColumn(self._device, pa.bool_(), self._rows, [column.validity] * 2)
        (out,) = self._folded(column, frame, codes.FOLD_COUNT, self._rows, 1)
        return numeric_column(self._device, out)

    def extremes(self, values: Column, frame: Frame, is_least: bool) -> DeviceArray:
        what = codes.FOLD_LEAST if is_least else codes.FOLD_GREATEST
        (out,) = self._folded(canonical(values), frame, what, self._rows, 1)
        return out

    def sums(self, values: Column, frame: Frame) -> Iterator[Column]:
        what = codes.FOLD_FLOAT if pa.types.is_floating(values.type) else codes.FOLD_EXACT
        kind = pa.binary(8 * state.WORDS)
        for out in self._folded(values, frame, what, layout.STATES_AT_ONCE, state.WORDS):
            count = len(out) // state.WORDS
            yield DeviceColumn(self._device, kind, count, [None, out.view(np.uint8)])

    def restored(self, column: Column) -> Column:
        return take.take(cast(DeviceColumn, column), take.Rows(self._rows, self._positions))

    @functools.cached_property
    def _positions(self) -> DeviceArray:
        return order.places_in(self._device, self._order, self._rows)

    @functools.cached_property
    def _peers(self) -> _Runs:
        return self._runs([canonical(key.column) for key in self._keys], self._partitions.is_start)

    def _runs(self, keys: Sequence[Column], also: DeviceArray | None) -> _Runs:
        device, rows = self._device, self._rows
        words = [views.view_words(cast(DeviceColumn, key)) for key in keys]
        table = device.upload(np.array(words, np.uint64)) if keys else None
        is_start = bitmaps.allocate(device, rows)
        arguments = table, np.uint32(len(keys)), self._order, np.uint64(rows), also, is_start
        self._launch("positions", "mark_starts", *arguments)
        starts, before = take.select(device, is_start, rows)
        return _Runs(is_start, before.buffer, starts.listed, starts.length)

    def _window(self, frame: Frame) -> list[int]:
        """Returns the fields of a `Window` of layout.cuh."""
        device, peers = self._device, self._peers if frame.has_peers else self._partitions
        runs = *self._partitions.words(device), *peers.words(device)
        return [device.address(self._order), self._rows, *runs, *frame]

    def _folded(
        self, values: Column, frame: Frame, what: int, batch: int, words: int
    ) -> Iterator[DeviceArray]:
        """Yields what `fold_frames` writes, `batch` positions at a time and `words` for each."""
        in_order = take.take(cast(DeviceColumn, values), take.Rows(self._rows, self._order))
        subject = struct(*views.view_words(in_order), what, *self._window(frame))
        is_sum = what in (codes.FOLD_EXACT, codes.FOLD_FLOAT)
        size = codes.SUM_SUMMARY_BYTES if is_sum else codes.OTHER_SUMMARY_BYTES
        forward, backward = (
            self._summaries(subject, size, is_backward) if is_needed else None
            for is_backward, is_needed in enumerate(_scans_needed(frame))
        )
        for first in range(0, self._rows, batch):
            count = min(batch, self._rows - first)
            out = self._device.empty(count * words, np.int64)
            arguments = forward, backward, np.uint64(first), np.uint64(count), out
            self._launch("frames", "fold_frames", subject, *arguments, threads=count)
            yield out

    def _summaries(self, subject: np.void, size: int, is_backward: int) -> DeviceArray:
        count = -(-self._rows // CHUNK)
        summaries = self._device.empty(count * size)
        arguments = subject, np.uint32(is_backward), summaries
        self._launch("frames", "summarise", *arguments, threads=count)
        self._scan(subject, summaries, count, size)
        return summaries

    def _scan(self, subject: np.void, summaries: DeviceArray, count: int, size: int) -> None:
        threads = -(-count // CHUNK)
        upper = self._device.empty(threads * size) if threads > 1 else None
        arguments = subject, summaries, np.uint64(count), upper
        if upper is not None:
            self._launch("frames", "combine", *arguments, threads=threads)
            self._scan(subject, upper, threads, size)
        self._launch("frames", "spread", *arguments, threads=threads)

    def _launch(self, file: str, name: str, *arguments: object, threads: int = 0) -> None:
        """Launches a kernel, by default with a thread for each row."""
        kernel = self._device.resident(*program(file)).kernel(name)
        kernel.launch(*arguments, elements=threads or self._rows)


def _scans_needed(frame: Frame) -> tuple[bool, bool]:
    """Whether any frame takes the beginning of a segment from summaries, and whether the end."""
    if not frame.has_peers and frame.end - frame.start < codes.NARROW:
        return False, False
    if frame.start == -FAR or (frame.has_peers and frame.end == 0):
        return True, False
    return frame.end != FAR, True


@functools.cache
def program(file: str) -> tuple[str, tuple[str, ...]]:
    constants = *spelling.constants(state), *spelling.constants(codes)
    return "\n".join([*constants, sources.load(f"compute/windows/{file}.cu")]), views.OPTIONS
