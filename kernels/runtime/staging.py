"""Host bytes to the device through reused pinned buffers.

One core cannot fill pinned memory as fast as the bus drains it, so a pool of threads does. Each
owns two buffers: it fills one while the other is on its way.
"""

from __future__ import annotations

import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.cores import usable_cores

if TYPE_CHECKING:
    from tailrace.kernels.runtime.device import Device, DeviceArray
    from tailrace.kernels.runtime.streams import Event, Stream

PIECE_BYTES = 4 << 20
MAX_THREADS = 16


class Piece(NamedTuple):
    """At most PIECE_BYTES bound for `offset` of a device array. `fill` writes them."""

    offset: int
    nbytes: int
    fill: Callable[[NDArray[np.uint8]], None]


class _Spent(NamedTuple):
    filling: float
    sending: float


class Transfer:
    """Pieces on their way. End it with `finish` or `abandon` before dropping the destination."""

    def __init__(self, device: Device, stream: Stream, pieces: list[Future[_Spent]]) -> None:
        self._device = device
        self._stream = stream
        self._pieces = pieces

    def finish(self, filling: str = "read") -> None:
        """Make the current stream wait for the bytes. Raises what a `fill` raised.

        Filling and sending overlap, so the wait is shared between them as the threads' time was.
        """
        pieces, self._pieces = self._pieces, []
        if not pieces:
            return
        with stopwatch.stage("upload"):
            started = time.perf_counter()
            wait(pieces)
            waited = time.perf_counter() - started
            self._device.current_stream().wait(self._stream)
            filled, sent = map(sum, zip(*(piece.result() for piece in pieces), strict=True))
            stopwatch.charge(filling, waited * filled / (filled + sent))

    def abandon(self) -> None:
        pieces, self._pieces = self._pieces, []
        if pieces:
            wait([piece for piece in pieces if not piece.cancel()])
            self._stream.synchronize()


class Staging:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._threads = ThreadPoolExecutor(min(usable_cores(), MAX_THREADS), "tailrace-staging")
        self._local = threading.local()

    @functools.cached_property
    def _stream(self) -> Stream:
        return self._device.stream(independent=True)

    def start(self, destination: DeviceArray, pieces: Iterable[Piece]) -> Transfer:
        stream = self._stream
        # The pool may have handed out memory that queued kernels are still using.
        stream.wait(self._device.current_stream())
        base = self._device.address(destination)
        sent = [self._threads.submit(self._send, base, piece, stream) for piece in pieces]
        return Transfer(self._device, stream, sent)

    def upload(self, data: NDArray[np.uint8], destination: DeviceArray) -> None:
        parts = ((at, data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES))
        pieces = (
            Piece(at, len(part), functools.partial(np.copyto, src=part)) for at, part in parts
        )
        self.start(destination, pieces).finish("upload")

    def _send(self, base: int, piece: Piece, stream: Stream) -> _Spent:
        started = time.perf_counter()
        ring: deque[tuple[NDArray[np.uint8], Event]] = vars(self._local).setdefault("ring", deque())
        if len(ring) < 2:
            buffer = self._device.pinned(PIECE_BYTES)
        else:
            buffer, drained = ring.popleft()
            drained.synchronize()
        data = buffer[: piece.nbytes]
        ready = time.perf_counter()
        piece.fill(data)
        filling = time.perf_counter() - ready
        self._device.copy_bytes(base + piece.offset, data.ctypes.data, len(data), stream)
        ring.append((buffer, stream.record()))
        return _Spent(filling, time.perf_counter() - started - filling)
