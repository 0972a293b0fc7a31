"""Lengths to offsets. The host needs their total first; one wait serves all that are started."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.columns import offsets
from tailrace.kernels.columns.offsets import Offsets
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
        counts = list(map(_blocks, lengths))
        firsts, sum_count = in_row_order(lengths, counts)
        self.sums = device.empty(sum_count, np.uint64)
        self.passes = list(zip(lengths, firsts, strict=True))


class Counter:
    def __init__(self, device: Device, queue: LaunchQueue) -> None:
        self._device, self._queue = device, queue
        self._started: list[Count] = []
        self._launched: list[tuple[list[Count], DeviceArray]] = []  # with their totals

    def start(
        self, lengths: Sequence[ChunkBatch], rows: int, validity: DeviceArray | None
    ) -> Count:
        count = Count(self._device, lengths, rows)
        if rows:
            output = Output(count.sums, validity)
            for batch, first_sums in count.passes:
                if isinstance(batch.node, WithRecords):
                    self._queue.add(batch, "sum_records", output, batch.node.blocks, first_sums)
                else:
                    self._queue.add(batch, "write_offsets", output, None, first_sums)
            self._started.append(count)
        return count

    def launch(self) -> None:
        """The device works on the counts that were started, while the host may queue other work."""
        started, self._started = self._started, []
        if not started:
            return
        self._queue.flush()
        self._queue.launches += -(-len(started) // offsets.ARRAYS_PER_SCAN)
        totals = offsets.start_scans(self._device, [count.sums for count in started])
        self._launched.append((started, totals))

    def wait(self) -> None:
        """Waits once for the totals of all the counts that were started."""
        self.launch()
        launched, self._launched = self._launched, []
        if launched:  # damaged lengths must not decide the size of an allocation
            self._queue.raise_faults()
        for counts, totals in launched:
            for count, total in zip(counts, self._device.download(totals).tolist(), strict=True):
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


def _blocks(lengths: ChunkBatch) -> Ints:
    """For each chunk. A block has one of the sums."""
    node, skip, take, _ = lengths
    return node.blocks if isinstance(node, WithRecords) else stretches(skip, take)
