"""The decoding kernels alone, over the chunks of real files whose bytes are on the device."""

import contextlib
import statistics

import numpy as np
from figures import Figure
from tables import check

import tailrace
from tailrace.kernels.decode.decoder import Decoder
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.node import ColumnPlan
from tailrace.kernels.decode.queue import LaunchQueue
from tailrace.kernels.storage.upload import Upload
from tailrace.kernels.vortex.container.chunk_tables import SEGMENT
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.container.trailers import Tails
from tailrace.kernels.vortex.plan import Planner
from tailrace.kernels.vortex.shapes import ShapeParser

COPIED_BYTES = 1 << 30
SWEPT_BYTES = 256 << 20
SWEEPS = 16
REPEATS = 7
# A shape with fewer of its column's rows is a remainder, too short a launch to time.
LEAST_SHARE = 0.25


def measure(device, tables):
    for name in ("comments", "prices"):  # `reads` checks the other files
        check(tailrace.read(tables.path(name)), tables.path(name))
    check(tailrace.read(tables.flight_strings()), tables.flight_strings())
    yield from kernels(device, tables)


def kernels(device, tables):
    clock = Clock(device)
    source, target = device.zeros(COPIED_BYTES), device.empty(COPIED_BYTES)

    def copy():
        with clock("copy", 0, device.current_stream()):
            device.copy_async(target, source)

    bandwidth = 2 * COPIED_BYTES / clock.seconds(copy)
    yield Figure("copy bandwidth", "the device", bandwidth / 1e9, "GB/s", "read and written")
    names = tables.lineitem, "comments", "prices", "weather", "embeddings"
    for path in (*map(tables.path, names), tables.flight_strings()):
        with VortexFile(path) as file:
            for column in file.columns:
                yield from Column(device, file, column, clock).figures(bandwidth)


class Clock:
    """A launch strategy. Sweeping the cache first also hides the host's time to launch."""

    def __init__(self, device):
        self._device, self._swept = device, device.empty(SWEPT_BYTES)

    @contextlib.contextmanager
    def __call__(self, name, length, stream):
        if self._has_waits or not self._spans:
            for byte in range(SWEEPS):
                self._device.memset(self._swept, byte)
            self._spans.append([stream.record(timing=True)])
        yield
        if self._has_waits:
            self._spans[-1].append(stream.record(timing=True))

    def seconds(self, work, has_waits=False):
        """From the first launch to the last one's end; or their sum, if the host waits between."""
        times = []
        for _ in range(1 + REPEATS):
            self._spans, self._has_waits = [], has_waits
            with self._device.using(self):
                held = work()
            if not has_waits:
                self._spans[0].append(self._device.current_stream().record(timing=True))
            times.append(sum(stop.seconds_since(start) for start, stop in self._spans))
            del held
        return statistics.median(times[1:])


class Column:
    def __init__(self, device, file, column, clock):
        self._device, self._file, self._column, self._clock = device, file, column, clock
        located = locate(file, column, [range(file.num_rows)])
        segments, addresses = located.segments(), np.zeros_like(file.segment_offsets)
        ranges = file.segment_offsets[segments], file.segment_lengths[segments]
        self._stored_bytes = np.sum(ranges[1])
        self._upload = Upload(device, file.source, *ranges)
        self._upload.transfer.send().finish()
        addresses[segments] = self._upload.addresses
        planner = Planner(ShapeParser(file, Tails(file, segments).read(), addresses))
        self._plan = planner.plan(located)
        self._shapes = planner.shapes[-len(self._plan.batches) :]  # a dictionary's come first

    def figures(self, bandwidth):
        if self._column.dtype.kind is Kind.BYTES:
            yield self._text(bandwidth)
            return
        for batch, shape in zip(self._plan.batches, self._shapes, strict=True):
            if batch.take.sum() >= LEAST_SHARE * self._plan.length:
                yield self._fixed(batch, shape, bandwidth)

    def _text(self, bandwidth):
        """All launches count: those for the offsets, and those for a dictionary."""
        seconds = self._clock.seconds(lambda: self._decode(self._plan), has_waits=True)
        column = self._decode(self._plan)
        share = (self._stored_bytes + column.nbytes) / seconds / bandwidth
        rate = column.buffers[2].nbytes / seconds / 1e9
        tree = self._tree(max(self._shapes, key=lambda shape: shape.chunks.shape[1]))
        note = f"{1e6 * seconds:,.0f} µs; {rate:,.0f} GB/s of text"
        return Figure(self._column.name, tree, 100 * share, "% of copy", note)

    def _fixed(self, batch, shape, bandwidth):
        plan = ColumnPlan(self._plan.dtype, self._plan.length, [batch])
        fused, apart = (
            self._clock.seconds(lambda dispatch=dispatch: self._decode(plan, dispatch))
            for dispatch in ("fused", "standalone")
        )
        written = self._decode(plan).nbytes * batch.take.sum() / plan.length
        read = np.sum(self._file.segment_lengths[shape.chunks[SEGMENT]])
        share = (read + written) / fused / bandwidth
        note = f"{1e6 * fused:,.0f} µs; {apart / fused:.1f} times standalone"
        return Figure(self._column.name, self._tree(shape), 100 * share, "% of copy", note)

    def _tree(self, shape):
        return "dictionary of " * shape.content.is_codes + str(shape.structure)

    def _decode(self, plan, dispatch="fused"):
        queue = LaunchQueue(self._device, self._file.path, [self._column.name], lambda _: None)
        decoded = Decoder(self._device, queue, dispatch).column(plan)
        queue.flush()
        return decoded
