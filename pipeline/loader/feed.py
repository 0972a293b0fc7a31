"""An epoch's batches. A thread reads the next window on a side stream while this one is used.

Batches are gathered from a window a run at a time, by the thread that trains and on its stream. So
their memory follows that stream's order, and a batch that is kept does not keep its window.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tailrace.kernels.columns.buffers import put_together, take_apart
from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.batches.shuffle import drawn_rows
from tailrace.kernels.compute.rows.gather import gathered, row_bytes
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.streams import Event, Stream
from tailrace.pipeline.loader.census import Census
from tailrace.pipeline.loader.epoch import Window
from tailrace.pipeline.loader.rows import BlockRows
from tailrace.pipeline.plan.agreement import common_schema, joined
from tailrace.pipeline.plan.faults import explained

# A run shares its launches among this many batches, unless they would take more memory.
_RUN_STEPS, _RUN_BYTES = 128, 128 << 20
_TOO_LARGE = "A smaller `window_rows` makes the loader hold fewer rows at once"


class Feed:
    """`cut` makes batches of a run's table, and `stream_of` gives the stream that will use them."""

    def __init__(
        self,
        rows: BlockRows,
        census: Census,
        cut: Callable[[Table, int], Iterable[Any]],
        stream_of: Callable[[Device], Stream],
    ) -> None:
        self._rows, self._census, self._cut, self._stream_of = rows, census, cut, stream_of
        self._device, self._thread = rows.device, ThreadPoolExecutor(1, "tailrace-loader")

    def runs(self, windows: Iterable[Window]) -> Generator[Iterable[Any], None, None]:
        """The batches of those windows, some at a time. It can be called only once."""
        thread, trainer = self._thread, threading.current_thread()
        reads = ((window, thread.submit(self._read, window)) for window in windows)
        try:
            coming = next(reads, None)
            while coming:
                window, table = coming[0], self._arrived(coming[1])
                coming = next(reads, None)
                yield from self._runs_of(window, table)
                del table
        finally:
            # The garbage collector can close this on any thread, even one that the read waits for.
            thread.shutdown(wait=threading.current_thread() is trainer)

    def _read(self, window: Window) -> Callable[[], Table]:
        """Runs on the loader's thread, and gives a function that makes the table another's."""
        device = self._device
        with (
            explained(if_too_large=_TOO_LARGE),
            _side_stream(device) if device else contextlib.nullcontext(),
        ):
            table = joined(list(self._tables(window)))
            if device is None:
                return lambda: table
            # A column makes its users wait for the stream that made it, which will be busy again.
            outline, buffers = take_apart(table)
            device.synchronize()
        return functools.partial(put_together, device, outline, iter(buffers))

    def _tables(self, window: Window) -> Iterator[Table]:
        census = self._census
        counts = {census.blocks[k]: census.block_rows[k] for k in window.blocks.tolist()}
        for blocks, table in self._rows.tables(list(counts)):
            _require_as_counted(len(table), sum(map(counts.pop, blocks)))
            if census.map_schema is not None:
                table = conformed(table, common_schema(census.map_schema, table.schema))
            yield table
            # This raises once the epoch was left or Python is exiting, and so ends the read early.
            self._thread.submit(lambda: None)
        _require_as_counted(0, sum(counts.values()))

    def _arrived(self, read: Future[Callable[[], Table]]) -> Table:
        with self._stream_of(self._device) if self._device else contextlib.nullcontext():
            return read.result()()

    def _runs_of(self, window: Window, table: Table) -> Iterator[Iterable[Any]]:
        device, ends = self._device, list[Event]()
        batch_bytes = row_bytes(table) * window.batching.batch_size
        try:
            for draw in window.draws(min(max(int(_RUN_BYTES / (batch_bytes or 1)), 1), _RUN_STEPS)):
                with self._stream_of(device) if device else contextlib.nullcontext() as stream:
                    run = gathered(table, drawn_rows(device, draw, window.placed))
                    if stream:
                        ends = [*(end for end in ends if not end.is_done()), stream.record()]
                    batches = self._cut(run, draw.batch_rows)
                del run
                yield batches
                del batches
        finally:
            # The window's memory goes back to the side stream, which must not reuse it too soon.
            for end in ends:
                _side_stream(device).wait(end)


@functools.cache
def _side_stream(device: Device) -> Stream:
    """All loaders share it, since a pool keeps freed memory for the stream that it came from."""
    return device.stream(independent=True)


def _require_as_counted(found: int, counted: int) -> None:
    if found != counted:
        raise DataError(
            f"the data set now gives {found:,} rows where the loader counted {counted:,}. Its "
            "files must not change, and a map step must give the same number of rows every time"
        )
