"""System calls for many local files, made by compiled code.

Python would take several times as long as the calls themselves, and could not make two at once.
"""

from __future__ import annotations

import ctypes
import functools
import os
import stat
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np
from numba import types
from numpy.typing import NDArray

from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.runtime.native_io import WHOLE, fetch
from tailrace.kernels.storage.source import OPENING_FLAGS

Found = TypeVar("Found")

# `visit` can take these steps for each file, in this order. HEAD and TAIL need an open file.
OPEN, STATUS, HEAD, TAIL, CLOSE = 1, 2, 4, 8, 16
HEAD_BYTES = 4
# A file's identity is the numbers of its `Version`, and then its inode and its device.
VERSION, SIZE, TOUCHED_AT = slice(3), 0, 2
HAS_STATX = hasattr(ctypes.CDLL(None), "statx")  # an old C library lacks it
MOST_THREADS = 8
_FILES_PER_THREAD = 48  # fewer take less time than waking a thread does
# If a visit's first files take less than this time in all, it does the rest without threads. Those
# help where each call is a long wait, as on a network, but not where it is answered from memory.
_TIMED_FILES, _QUICK_SECONDS = 16, 250e-6

# Each file has a row of these words, which ends with its identity.
_NAME, _DESCRIPTOR, _HAS_FAILED, _HEAD, _TAIL_END, _TAIL_BYTES, _IDENTITY = range(7)
_WORDS = _IDENTITY + 5
# These index the words of Linux's `struct statx`, which is the same on every processor.
_STATED, _MODE, _INODE, _SIZE, _TOUCHED, _MODIFIED, _DEVICE = 0, 3, 4, 5, 12, 14, 17
_STATX_WORDS = 32
_WANTED = 0x3C1  # the bits of the type, the two times, the inode and the size
_CLOSED, _AT_FDCWD, _AT_EMPTY_PATH = -1, -100, 0x1000
_AT_STATX_FORCE_SYNC = 0x2000  # a network's file system then asks its server, as for `open`
_FILE_TYPE, _REGULAR = 0o170000, stat.S_IFREG
_FLAGS = OPENING_FLAGS | os.O_CLOEXEC
_MOST_SECONDS = 2**63 // 10**9 - 1  # the most that a word can hold as nanoseconds

_int, _word = types.intc, types.int64
_open = types.ExternalFunction("open", _int(_word, _int))
_statx = types.ExternalFunction("statx", _int(_int, _word, _int, _int, _word))
_close = types.ExternalFunction("close", _int(_int))


class ManyFiles:
    """Makes the same system calls for each of some files.

    A call that fails only marks its file. To learn the cause, open that file alone.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._names = np.frombuffer(os.fsencode("\0".join(["", *paths, ""])), np.uint8)
        self._words = np.zeros((len(paths), _WORDS), np.int64)
        self._words[:, _NAME] = self._names.ctypes.data + 1 + np.flatnonzero(self._names == 0)[:-1]
        self._words[:, _DESCRIPTOR] = _CLOSED

    @property
    def descriptors(self) -> Ints:
        return self._words[:, _DESCRIPTOR].copy()

    @property
    def any_is_open(self) -> bool:
        return bool((self._words[:, _DESCRIPTOR] != _CLOSED).any())

    @property
    def have_failed(self) -> NDArray[np.bool_]:
        return self._words[:, _HAS_FAILED].astype(bool)

    def start_with(self, magic: bytes) -> NDArray[np.bool_]:
        """Whether each file starts with those bytes. It needs the step HEAD."""
        return np.equal(self._words[:, _HEAD], int.from_bytes(magic, "little"))

    def identities(self) -> Ints:
        """A row for each file, which is all -1 unless it is a regular file. It needs STATUS."""
        return self._words[:, _IDENTITY:].copy()

    def read_ends(self, steps: int, lengths: Ints) -> tuple[NDArray[np.uint8], Ints]:
        """Takes those steps and TAIL. Returns the files' last bytes, and where each file's end.

        It needs STATUS, now or earlier. A file that is shorter than its length leaves zeros before
        its bytes.
        """
        ends = lengths.cumsum()
        data = self._in_use = np.zeros(int(lengths.sum()), np.uint8)
        self._words[:, _TAIL_END], self._words[:, _TAIL_BYTES] = data.ctypes.data + ends, lengths
        self.visit(steps | TAIL)
        return data, ends

    def visit(self, steps: int) -> None:
        """Takes those steps for each file, on several threads if the calls are slow."""

        # Through `self`, a thread keeps the names and the data alive even after an interrupt.
        def visit_some(start: int, stop: int) -> None:
            _visit(steps, self._words[start:stop], np.empty(_STATX_WORDS, np.int64))

        started, files = time.perf_counter(), len(self._words)
        timed = 0 if steps & TAIL else min(_TIMED_FILES, files)  # reads always repay threads
        visit_some(0, timed)
        if timed and time.perf_counter() - started < _QUICK_SECONDS:
            visit_some(timed, files)
        else:
            in_shares(files - timed, lambda start, stop: visit_some(timed + start, timed + stop))


def identities_of(paths: Sequence[str]) -> Ints:
    """The files' `identities`, which are found without opening them."""
    files = ManyFiles(paths)
    files.visit(STATUS)
    return files.identities()


def in_shares(files: int, work: Callable[[int, int], Found]) -> list[Found]:
    """Calls `work(start, stop)` for shares of the files, on several threads.

    Most of the work must be compiled code that releases the interpreter's lock.
    """
    count = min(files // _FILES_PER_THREAD, usable_cores(), MOST_THREADS) or 1
    edges, others = [files * k // count for k in range(count + 1)], []
    try:
        for k in range(1, count):
            others.append(_threads(os.getpid()).submit(work, edges[k], edges[k + 1]))
        first = work(edges[0], edges[1])
    finally:
        wait(others)
    return [first, *(other.result() for other in others)]


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """The pool of a process. It is keyed by process because a fork inherits no threads."""
    return ThreadPoolExecutor(MOST_THREADS - 1, "tailrace-files")


@compiled(nogil=True)
def _visit(steps: int, words: Ints, status: Ints) -> None:
    """Takes the steps for each row of `words`. `status` is room for a `struct statx`."""
    room = int(np.int64(status.ctypes.data))
    for k in range(len(words)):
        own, address = words[k], int(np.int64(words.ctypes.data)) + 8 * _WORDS * k
        name, has_failed = own[_NAME], own[_HAS_FAILED] != 0
        if steps & OPEN and not has_failed:
            own[_DESCRIPTOR] = _open(name, _FLAGS)
            has_failed = own[_DESCRIPTOR] < 0
        descriptor = own[_DESCRIPTOR]
        if steps & STATUS and not has_failed:
            if descriptor == _CLOSED:
                has_failed = _statx(_AT_FDCWD, name, _AT_STATX_FORCE_SYNC, _WANTED, room) != 0
            else:  # the byte before a name is the end of another, and so an empty name
                has_failed = _statx(descriptor, name - 1, _AT_EMPTY_PATH, _WANTED, room) != 0
            _note_identity(own, status)
        if steps & HEAD and not has_failed:
            has_failed = fetch(descriptor, 0, HEAD_BYTES, address + 8 * _HEAD) != WHOLE
        if steps & TAIL and not has_failed:
            size = own[_IDENTITY + SIZE]  # if it is -1, nothing is read
            length = own[_TAIL_BYTES] if own[_TAIL_BYTES] < size else size
            has_failed = fetch(descriptor, size - length, length, own[_TAIL_END] - length) != WHOLE
        if steps & CLOSE and descriptor != _CLOSED:
            _close(descriptor)
            own[_DESCRIPTOR] = _CLOSED
        own[_HAS_FAILED] = has_failed
        if has_failed:
            for place in range(_IDENTITY, _WORDS):
                own[place] = -1


@shared_subroutine
def _note_identity(own: Ints, status: Ints) -> None:
    """Fills in a file's identity from its `statx`, whose times are seconds and then nanoseconds."""
    is_known = status[_STATED] & _WANTED == _WANTED and status[_MODE] >> 32 & _FILE_TYPE == _REGULAR
    is_known &= max(abs(status[_MODIFIED]), abs(status[_TOUCHED])) <= _MOST_SECONDS
    modified = status[_MODIFIED] * 10**9 + (status[_MODIFIED + 1] & 0xFFFF_FFFF)
    touched = status[_TOUCHED] * 10**9 + (status[_TOUCHED + 1] & 0xFFFF_FFFF)
    for k, word in enumerate((status[_SIZE], modified, touched, status[_INODE], status[_DEVICE])):
        own[_IDENTITY + k] = word if is_known else -1
