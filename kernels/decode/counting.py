"""Turns the lengths of strings or lists into Arrow's offsets.

A first pass sums the lengths block by block, and a scan adds up those sums. The host must wait for
the total before it can allocate the contents, so several counts are started and share one wait. A
second pass then writes the offsets.
"""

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
    """One column's lengths while they are being summed. `total` is known after `Counter.wait`."""

    total: int | None = None

    def __init__(self, device: Device, lengths: Sequence[ChunkBatch], rows: int) -> None:
        self.rows = rows
        # This is allocated first, so that an absurd row count is refused quickly.
        self.buffer = device.empty(4 * (rows + 1))
        counts = list(map(_blocks, lengths))
        firsts, sum_count = in_row_order(lengths, counts)
        self.sums = device.empty(sum_count, np.uint64)
        self.passes = list(zip(lengths, firsts, strict=True))


class Counter:
    """Runs the counts of one wave: `start` for each column, one `wait`, and then `finish`."""

    def __init__(self, device: Device, queue: LaunchQueue) -> None:
        self._device, self._queue = device, queue
        self._started: list[Count] = []
        self._launched: list[tuple[list[Count], DeviceArray]] = []  # each group has its totals

    def start(
        self, lengths: Sequence[ChunkBatch], rows: int, validity: DeviceArray | None
    ) -> Count:
        """Queues the first pass over batches of uint32 lengths, which also fills `validity`."""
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
        """Launches the counts that were started, without waiting for them."""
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
        """Queues the second pass. The offsets are ready for whatever is queued next."""
        found = self.allocate(count)
        for lengths, first_sums in count.passes:
            self.fill(count, found, lengths, first_sums)
        return found

    def allocate(self, count: Count) -> Offsets:
        """Allocates the offsets, at the width that the total needs. It waits if that is unknown."""
        if not count.rows:
            return Offsets(self._device.zeros(4), 4, 0)
        if count.total is None:
            self.wait()
        assert count.total is not None
        width = offsets.width_for(count.total)
        buffer = count.buffer if width == 4 else self._device.empty(8 * (count.rows + 1))
        return Offsets(buffer, width, count.total)

    def fill(self, count: Count, found: Offsets, lengths: ChunkBatch, first_sums: Ints) -> None:
        """Queues the second pass for one of the count's `passes`."""
        if count.rows:
            output = Output(count.sums, None, found.buffer, found.width)
            with self._queue.earlier():
                self._queue.add(lengths, "write_offsets", output, None, first_sums)


def _blocks(lengths: ChunkBatch) -> Ints:
    """The number of blocks that each chunk gets in the first pass. Each block writes one sum."""
    node, skip, take, _ = lengths
    return node.blocks if isinstance(node, WithRecords) else stretches(skip, take)
