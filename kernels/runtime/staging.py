"""Uploading a file's bytes, or host memory, through reused pinned buffers.

One core cannot fill pinned memory as fast as the bus drains it, so a pool of threads does. Each
owns two buffers: it fills one while the other is on its way. The threads live in `native_io.serve`,
take pieces in order from a pipe, and signal each one's end through an eventfd.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime import native_io as native
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.runtime.host_scratch import lazy_words
from tailrace.kernels.runtime.native_io import Words
from tailrace.kernels.runtime.pointers import address_of

if TYPE_CHECKING:
    from tailrace.kernels.runtime.device import Device, DeviceArray
    from tailrace.kernels.runtime.streams import Stream

# Smaller pieces wait for the driver, and larger ones fall out of the processor's caches.
PIECE_BYTES = 2 << 20
MAX_THREADS = 14
_GATHERED_BYTES = 48 << 10


class Transfer:
    """One batch of work for the staging threads, which is usually an upload.

    Keep a reference before calling `send`, so that you can `finish` or `abandon` it whatever
    happens.
    """

    def __init__(
        self, staging: Staging, stream: Stream | None, pieces: Words, in_use: object
    ) -> None:
        self._staging, self._stream, self._pieces, self._in_use = staging, stream, pieces, in_use

    def send(self) -> Transfer:
        staging, pieces = self._staging, self._pieces
        if len(pieces):
            queue = staging.queue_for(len(pieces))
            if self._stream:  # the pool may have handed out memory that kernels are still using
                self._stream.wait(self._stream.device.current_stream())
            pieces[:, native.SIGNAL] = staging.signal()
            staging.unfinished.add(self)
            native.enqueue(queue, pieces.ctypes.data, len(pieces))
        return self

    def finish(self, filling: str = "read") -> None:
        """Make the current stream wait for the bytes. A failed read raises OSError or EOFError.

        Filling and sending overlap, so the stopwatch divides the wait between the stages `filling`
        and "upload" in proportion to the threads' time in each.
        """
        if self not in self._staging.unfinished:
            return
        with stopwatch.stage("upload"):
            started = time.perf_counter()
            self._wait()
            waited = time.perf_counter() - started
            outcomes = self._pieces[:, native.OUTCOME]
            for outcome in outcomes[outcomes.nonzero()].tolist():
                native.require_whole(outcome)
                raise DeviceError(f"work on the device failed: a copy ended with status {outcome}")
            if self._stream:
                self._stream.device.current_stream().wait(self._stream)
            self._end()
            filled, sent = self._pieces[:, native.FILLING_TIME :].sum(axis=0).tolist()
            stopwatch.charge(filling, waited * filled / (filled + sent + 1))

    def is_done(self) -> bool:
        return not np.count_nonzero(self._pieces[:, native.OUTCOME] == native.PENDING)

    def abandon(self) -> None:
        """Cancels the pieces that have not started, and waits until the memory is not in use."""
        if self in self._staging.unfinished:
            self._pieces[:, native.IS_CANCELLED] = 1
            self._wait()
            try:
                if self._stream:
                    self._stream.synchronize()
            finally:
                self._end()

    def _wait(self) -> None:
        while not self.is_done():
            os.read(int(self._pieces[0, native.SIGNAL]), 8)  # eventfd_read fails on a signal

    def _end(self) -> None:
        self._staging.unfinished.remove(self)
        self._staging.signals.append(int(self._pieces[0, native.SIGNAL]))
        self._in_use = None


class Staging:
    """A device's threads and pinned buffers for uploads."""

    def __init__(self, device: Device) -> None:
        # Transfers are held here, so that not even an interrupt frees what a thread is using.
        self.unfinished: set[Transfer] = set()
        # These eventfds are reused and never closed, since a thread signals just after its piece is
        # seen to be done.
        self.signals: list[int] = []
        self._device, self._process = device, 0
        self._lock, self._threads = freed_by_fork(threading.Lock()), 0

    def prepare(
        self, destination: DeviceArray, descriptor: int, ranges: Words, source: object = None
    ) -> Transfer:
        """Plans an upload. Each range is an offset in the source, then a begin and an end in the
        destination.

        The ranges must ascend. The gaps between them are overwritten with arbitrary bytes.
        """
        stream, ranges = self._device.stream(independent=True), np.ascontiguousarray(ranges)
        target = self._device.address(destination), native.handle_of(stream)
        pieces = _pieces(descriptor, ranges, PIECE_BYTES, *target)
        return Transfer(self, stream, pieces, (destination, ranges, source))

    def prepare_gather(self, into: NDArray[np.uint8], descriptor: int, ranges: Words) -> Transfer:
        """Plans a read of many small ranges into host memory. The ranges are as for `prepare`."""
        ranges = np.ascontiguousarray(ranges)
        pieces = _pieces(descriptor, ranges, _GATHERED_BYTES, into.ctypes.data, native.TO_HOST)
        return Transfer(self, None, pieces, (into, ranges))

    def prepare_calls(self, function: int, arguments: Sequence[int], in_use: object) -> Transfer:
        """Plans a call of a C function for each of `arguments`. The results are ignored.

        The function is also given the address and the length in words of some scratch space.
        Work that goes with an upload is done by its threads, since more threads than cores would
        hold up the one that launches kernels.
        """
        pieces = np.zeros((len(arguments), native.PIECE_WORDS), np.int64)
        pieces[:, native.DESCRIPTOR], pieces[:, native.TARGET] = native.CALL, function
        pieces[:, native.RANGES] = arguments
        return Transfer(self, None, pieces, in_use)

    def upload(self, data: NDArray[np.uint8], destination: DeviceArray) -> None:
        ranges = np.array([[data.ctypes.data, 0, len(data)]])
        transfer = self.prepare(destination, native.FROM_MEMORY, ranges, data)
        try:
            transfer.send().finish("upload")
        finally:
            transfer.abandon()

    def signal(self) -> int:
        with self._lock:
            return self.signals.pop() if self.signals else os.eventfd(0)

    def queue_for(self, pieces: int) -> int:
        """Returns the queue's descriptor, after starting enough threads for that many pieces."""
        # Two cores are left for planning and for Dask.
        wanted = min(pieces, max(usable_cores() - 2, 2), MAX_THREADS)
        with self._lock:
            # A forked process has no threads, and must not feed its parent's queue.
            if self._process != os.getpid():
                self._process, self._threads, self.signals = os.getpid(), 0, []
                self._taking, self._giving = os.pipe()
            while self._threads < wanted:
                self._start_thread()
                self._threads += 1
            return self._giving

    def _start_thread(self) -> None:
        device, driver = self._device, self._device.staging_driver()
        buffers = device.pinned((2, PIECE_BYTES))
        events = [device.current_stream().record_for_sleeping() for _ in buffers]
        words = native.thread_words((driver.copy, driver.record, driver.wait), buffers, events)
        words[native.QUEUE] = self._taking
        scratch = lazy_words()
        words[native.CALLS_SCRATCH :] = address_of(scratch), len(scratch)
        native.serve(0)  # this only compiles it, in the thread where a failure would be seen

        def serve(_held: object = (buffers, events, driver, scratch)) -> None:
            driver.enter()
            native.serve(words.ctypes.data)

        threading.Thread(target=serve, name="tailrace-staging", daemon=True).start()


def _pieces(descriptor: int, ranges: Words, size: int, target: int, stream: int) -> Words:
    nbytes = int(ranges[-1, 2]) if len(ranges) else 0
    begins = np.arange(0, nbytes, size)
    ends, firsts = np.minimum(begins + size, nbytes), ranges[:, 2].searchsorted(begins, "right")
    pieces = np.zeros((len(begins), native.PIECE_WORDS), np.int64)
    words = pieces.T
    words[native.DESCRIPTOR], words[native.BEGIN], words[native.END] = descriptor, begins, ends
    words[native.RANGES] = ranges.ctypes.data + 3 * ranges.itemsize * firsts
    words[native.RANGE_COUNT] = ranges[:, 1].searchsorted(ends) - firsts
    words[native.TARGET], words[native.STREAM] = target, stream
    return pieces
