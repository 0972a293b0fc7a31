"""Lengths to offsets. The host needs their total first; one wait serves all that are started."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.columns import offsets
from tailrace.kernels.columns.offsets import Offsets
from tailrace.kernels.decode.codegen import Writer
from tailrace.kernels.decode.entries import stretches
from tailrace.kernels.decode.node import ChunkBatch, in_row_order
from tailrace.kernels.decode.nodes.records import WithRecords
from tailrace.kernels.decode.queue import LaunchQueue, Output
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints


class Count:
    """The summing of some batches' uint32 lengths. `total` is known after `Counter.wait`."""

    total: int | None = None

    def __init__(self, device: Device, lengths: Sequence[ChunkBatch], rows: int) -> None:
        self.rows = rows
        self.buffer = device.empty(4 * (rows + 1))  # first, to refuse vast counts quickly
        counts = [stretches(batch.skip, batch.take) for batch in lengths]
        firsts, sum_count = in_row_order(lengths, counts)
        self.sums = device.empty(sum_count, np.uint64)
        self.passes = list(zip(lengths, firsts, strict=True))


class Counter:
    def __init__(self, device: Device, queue: LaunchQueue) -> None:
        self._device, self._queue = device, queue
        self._started: list[Count] = []

    def start(
        self, lengths: Sequence[ChunkBatch], rows: int, validity: DeviceArray | None
    ) -> Count:
        count = Count(self._device, lengths, rows)
        if rows:
            output = Output(count.sums, validity)
            for batch, first_sums in count.passes:
                has_records = isinstance(batch.node, WithRecords)
                writer: Writer = "sum_records" if has_records else "write_offsets"
                self._queue.add(batch, writer, output, None, first_sums)
            self._started.append(count)
        return count

    def wait(self) -> None:
        """Waits once for the totals of all the counts that were started."""
        started, self._started = self._started, []
        if not started:
            return
        self._queue.flush()
        self._queue.launches += -(-len(started) // offsets.ARRAYS_PER_SCAN)
        totals = offsets.scan_sums(self._device, [count.sums for count in started])
        # Damaged lengths must not decide the size of an allocation.
        self._queue.raise_faults()
        for count, total in zip(started, totals, strict=True):
            count.total = total

    def finish(self, count: Count) -> Offsets:
        """They are ready for what is queued next."""
        found = self.allocate(count)
        for lengths, first_sums in count.passes:
            self.fill(count, found, lengths, first_sums)
        return found

    def allocate(self, count: Count) -> Offsets:
        """The total, and room for the offsets."""
        if not count.rows:
            return Offsets(self._device.zeros(4), 4, 0)
        if count.total is None:
            self.wait()
        assert count.total is not None
        width = offsets.width_for(count.total)
        buffer = count.buffer if width == 4 else self._device.empty(8 * (count.rows + 1))
        return Offsets(buffer, width, count.total)

    def fill(self, count: Count, found: Offsets, lengths: ChunkBatch, first_sums: Ints) -> None:
        """The offsets for one of the count's `passes`."""
        if count.rows:
            output = Output(count.sums, None, found.buffer, found.width)
            with self._queue.earlier():
                self._queue.add(lengths, "write_offsets", output, None, first_sums)
