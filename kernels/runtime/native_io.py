"""Moving bytes between files and the device in compiled code, without the GIL.

Planning holds the GIL while the bytes move, and would stall any thread that needed it. The unit of
work is a *piece*: an array of int64 words that describes one buffer's worth of a transfer.
"""

from __future__ import annotations

import ctypes
import errno
import time
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numpy.typing import NDArray

from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.runtime.pointers import call_at, words_at

Words: TypeAlias = NDArray[np.int64]

# These say how a read ended. A piece's outcome can also be a driver's status, which is positive.
WHOLE, SHORT, FAILED, PENDING = 0, -1, -2, -3
FROM_MEMORY = -1  # as a descriptor, this means that the sources are addresses
CALL = -2  # as a descriptor, this means that TARGET is a C function, and RANGES its argument
# A descriptor below CALL is the negated address of an array of descriptors. The bits of an offset
# above the lowest FILE_BITS then choose the file.
FILE_BITS = 40
TO_HOST = -1  # as a stream, this means that the target is host memory to fill directly

# These index a piece's words. RANGES points to triples of a source offset and a begin and an end in
# the target. The piece copies the parts of them that lie from BEGIN to END.
DESCRIPTOR, RANGES, RANGE_COUNT, BEGIN, END, TARGET, STREAM, SIGNAL = range(8)
_ITSELF, IS_CANCELLED, OUTCOME, FILLING_TIME, SENDING_TIME = range(8, 13)
PIECE_WORDS = 13
# These index a thread's words: its queue, the driver's functions, two buffers, their events, and
# scratch space.
QUEUE, COPY, RECORD, WAIT, BUFFERS, EVENTS, _SCRATCH = 0, 1, 2, 3, 4, 6, 8
WRITING = 10  # the nanoseconds that `drain` spent in writes
CALLS_SCRATCH, CALLS_SCRATCH_WORDS = 11, 12  # the memory that a CALL may use
THREAD_WORDS = 13

_CLOCK, _INTERRUPTED = time.CLOCK_MONOTONIC, errno.EINTR
_word = types.int64
_pread = types.ExternalFunction("pread", _word(types.intc, _word, _word, _word))
_read = types.ExternalFunction("read", _word(types.intc, _word, _word))
_write = types.ExternalFunction("write", _word(types.intc, _word, _word))
_eventfd_write = types.ExternalFunction("eventfd_write", types.intc(types.intc, _word))
_memcpy = types.ExternalFunction("memcpy", _word(_word, _word, _word))
_errno_location = types.ExternalFunction("__errno_location", types.CPointer(types.intc)())
_clock_gettime = types.ExternalFunction("clock_gettime", types.intc(types.intc, _word))


def handle_of(stream_or_event: object) -> int:
    """Returns the driver's handle, or 0 on the emulated device, which has none."""
    return getattr(stream_or_event, "ptr", 0)


def thread_words(
    functions: Sequence[Any], buffers: NDArray[np.uint8], events: Sequence[object]
) -> Words:
    """Makes a thread's words. `functions` are the driver's copy, record and wait.

    The words are only addresses, so the caller must keep all three arguments alive.
    """
    words = np.zeros(THREAD_WORDS, np.int64)
    words[COPY:BUFFERS] = [ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions]
    words[BUFFERS:EVENTS] = [buffer.ctypes.data for buffer in buffers]
    words[EVENTS:_SCRATCH] = list(map(handle_of, events))
    return words


@shared_subroutine
def fetch(descriptor: int, source: int, length: int, target: int) -> int:
    """Copies `length` bytes of a file or of memory to an address, and returns the outcome."""
    if descriptor == FROM_MEMORY:
        _memcpy(target, source, length)
        return WHOLE
    if descriptor < CALL:
        descriptor = words_at(-descriptor)[source >> FILE_BITS]
        source &= (1 << FILE_BITS) - 1
    done = 0
    while done < length:
        count = _pread(descriptor, target + done, length - done, source + done)
        if count <= 0:
            return FAILED if count < 0 else SHORT
        done += count
    return WHOLE


@compiled(nogil=True)
def read_ranges(descriptor: int, offsets: Words, lengths: Words, into: NDArray[np.uint8]) -> int:
    """Reads ranges of a file end to end into `into`, and returns the outcome."""
    place = 0
    for k in range(len(offsets)):
        if lengths[k] < 0 or place + lengths[k] > len(into):
            return SHORT
        outcome = fetch(descriptor, offsets[k], lengths[k], int(np.int64(into.ctypes.data)) + place)
        if outcome != WHOLE:
            return outcome
        place += lengths[k]
    return WHOLE


@shared_subroutine
def _nanoseconds(scratch: int) -> int:
    _clock_gettime(_CLOCK, scratch)
    return words_at(scratch)[0] * 1_000_000_000 + words_at(scratch)[1]  # type: ignore[no-any-return]


@compiled(nogil=True)
def enqueue(queue: int, address: int, count: int) -> None:
    """Queues `count` consecutive pieces.

    This is compiled so that no KeyboardInterrupt can come between marking a piece as pending and
    queueing it.
    """
    for k in range(count):
        at = address + 8 * PIECE_WORDS * k
        piece = words_at(at)
        piece[OUTCOME], piece[_ITSELF] = PENDING, at
        while _write(queue, at + 8 * _ITSELF, 8) < 0:  # retry after a signal
            pass


@compiled(nogil=True)
def serve(address: int) -> None:
    """Runs a staging thread, which fills and sends the queue's pieces until it is closed."""
    if address == 0:
        return
    thread, scratch, turn = words_at(address), address + 8 * _SCRATCH, 0
    while True:
        count = _read(thread[QUEUE], scratch, 8)
        if count == 0:
            return
        if count < 0:  # a signal interrupted the read
            continue
        piece, outcome = words_at(thread[_SCRATCH]), WHOLE
        if piece[IS_CANCELLED] == 0 and piece[DESCRIPTOR] == CALL:
            room, words = thread[CALLS_SCRATCH], thread[CALLS_SCRATCH_WORDS]
            call_at(piece[TARGET], piece[RANGES], room, words, 0)
        elif piece[IS_CANCELLED] == 0:
            turn = 1 - turn
            buffer, event = thread[BUFFERS + turn], thread[EVENTS + turn]
            started = _nanoseconds(scratch)
            is_sent = piece[STREAM] != TO_HOST
            if is_sent:
                outcome = call_at(thread[WAIT], event, 0, 0, 0)
            else:
                buffer = piece[TARGET] + piece[BEGIN]
            ready, ranges, k = _nanoseconds(scratch), words_at(piece[RANGES]), 0
            while outcome == WHOLE and k < 3 * piece[RANGE_COUNT]:
                source, place, end = ranges[k], ranges[k + 1], ranges[k + 2]
                begin = place if place > piece[BEGIN] else piece[BEGIN]
                end = end if end < piece[END] else piece[END]
                at = buffer + begin - piece[BEGIN]
                outcome = fetch(piece[DESCRIPTOR], source + begin - place, end - begin, at)
                k += 3
            piece[FILLING_TIME] = _nanoseconds(scratch) - ready
            if is_sent and outcome == WHOLE:
                target, size = piece[TARGET] + piece[BEGIN], piece[END] - piece[BEGIN]
                outcome = call_at(thread[COPY], target, buffer, size, piece[STREAM])
            if is_sent and outcome == WHOLE:
                outcome = call_at(thread[RECORD], event, piece[STREAM], 0, 0)
            piece[SENDING_TIME] = _nanoseconds(scratch) - started - piece[FILLING_TIME]
        signal = piece[SIGNAL]
        piece[OUTCOME] = outcome  # after this, the piece's owner may free it
        _eventfd_write(signal, 1)


@shared_subroutine
def _write_all(descriptor: int, source: int, length: int) -> int:
    done = 0
    while done < length:
        count = _write(descriptor, source + done, length - done)
        if count < 0 and _errno_location()[0] != _INTERRUPTED:
            return -int(_errno_location()[0])
        done += count if count > 0 else 0
    return WHOLE


@compiled(nogil=True)
def drain(address: int, source: int, nbytes: int, size: int, stream: int, descriptor: int) -> int:
    """Writes device memory to a file in pieces of `size`.

    Returns 0, a driver's status or -errno.
    """
    if nbytes == 0:
        return WHOLE
    thread, scratch, outcome = words_at(address), address + 8 * _SCRATCH, WHOLE
    pieces = (nbytes + size - 1) // size
    for k in range(pieces + 1):
        if k < pieces:
            length = size if k + 1 < pieces else nbytes - k * size
            outcome = call_at(
                thread[COPY], thread[BUFFERS + k % 2], source + k * size, length, stream
            )
            if outcome == WHOLE:
                outcome = call_at(thread[RECORD], thread[EVENTS + k % 2], stream, 0, 0)
        if k > 0 and outcome == WHOLE:
            outcome = call_at(thread[WAIT], thread[EVENTS + 1 - k % 2], 0, 0, 0)
        if k > 0 and outcome == WHOLE:
            started, length = _nanoseconds(scratch), size if k < pieces else nbytes - (k - 1) * size
            outcome = _write_all(descriptor, thread[BUFFERS + 1 - k % 2], length)
            thread[WRITING] += _nanoseconds(scratch) - started
        if outcome != WHOLE:
            break
    return outcome


def require_whole(outcome: int) -> None:
    if outcome == FAILED:
        raise OSError(errno.EIO, "the file system failed a read")
    if outcome == SHORT:
        raise EOFError("the file ends early; did it change while it was open?")
