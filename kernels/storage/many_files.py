"""System calls for many local files, made by compiled code on a few threads.

Python would take several times as long as the calls themselves, and could not make two at once.
"""

from __future__ import annotations

import ctypes
import functools
import os
import stat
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

# `visit` can take these steps for each file, in this order. All but OPEN need an open file.
OPEN, STATUS, HEAD, TAIL, CLOSE = 1, 2, 4, 8, 16
HEAD_BYTES = 4
# A file's identity is the numbers of its `Version`, and then its inode and its device.
VERSION, SIZE, TOUCHED_AT = slice(3), 0, 2
HAS_STATX = hasattr(ctypes.CDLL(None), "statx")  # an old C library lacks it
MOST_THREADS = 8
_FILES_PER_THREAD = 48  # fewer take less time than waking a thread does

# Each file has a row of these words. It ends with its identity, and with Linux's `struct statx`,
# which is the same on every processor.
_NAME, _DESCRIPTOR, _HAS_FAILED, _HEAD, _TAIL_END, _TAIL_BYTES, _IDENTITY = range(7)
_STATX = _IDENTITY + 5
_STATED, _MODE, _INODE, _SIZE = (_STATX + k for k in (0, 3, 4, 5))
_TOUCHED, _MODIFIED, _DEVICE = (_STATX + k for k in (12, 14, 17))
_WORDS = _STATX + 32
_WANTED = 0x3C1  # the bits of the type, the two times, the inode and the size
_CLOSED, _AT_EMPTY_PATH = -1, 0x1000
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
        return self._words[:, _IDENTITY:_STATX].copy()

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
        # Through `self`, a thread keeps the names and the data alive even after an interrupt.
        in_shares(len(self._words), lambda start, stop: _visit(steps, self._words[start:stop]))


def identities_of(paths: Sequence[str]) -> Ints:
    """The files' identities. Each is opened, since only then does a network file system check."""
    files = ManyFiles(paths)
    files.visit(OPEN | STATUS | CLOSE)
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
def _visit(steps: int, words: Ints) -> None:
    for k in range(len(words)):
        own, address = words[k], int(np.int64(words.ctypes.data)) + 8 * _WORDS * k
        has_failed = own[_HAS_FAILED] != 0
        if steps & OPEN and not has_failed:
            own[_DESCRIPTOR] = _open(own[_NAME], _FLAGS)
            has_failed = own[_DESCRIPTOR] < 0
        descriptor, status = own[_DESCRIPTOR], address + 8 * _STATX
        if steps & STATUS and not has_failed:
            # The byte before a name is the end of another, and so an empty name.
            has_failed = _statx(descriptor, own[_NAME] - 1, _AT_EMPTY_PATH, _WANTED, status) != 0
        if steps & HEAD and not has_failed:
            has_failed = fetch(descriptor, 0, HEAD_BYTES, address + 8 * _HEAD) != WHOLE
        if steps & TAIL and not has_failed:
            length = own[_TAIL_BYTES] if own[_TAIL_BYTES] < own[_SIZE] else own[_SIZE]
            outcome = fetch(descriptor, own[_SIZE] - length, length, own[_TAIL_END] - length)
            has_failed = outcome != WHOLE
        if steps & CLOSE and descriptor != _CLOSED:
            _close(descriptor)
            own[_DESCRIPTOR] = _CLOSED
        own[_HAS_FAILED] = has_failed
        _note_identity(own)


@shared_subroutine
def _note_identity(own: Ints) -> None:
    """Fills in a file's identity from its `statx`, whose times are seconds and then nanoseconds."""
    is_known = own[_STATED] & _WANTED == _WANTED and own[_HAS_FAILED] == 0
    is_known &= own[_MODE] >> 32 & _FILE_TYPE == _REGULAR
    is_known &= max(abs(own[_MODIFIED]), abs(own[_TOUCHED])) <= _MOST_SECONDS
    modified = own[_MODIFIED] * 10**9 + (own[_MODIFIED + 1] & 0xFFFF_FFFF)
    touched = own[_TOUCHED] * 10**9 + (own[_TOUCHED + 1] & 0xFFFF_FFFF)
    for k, word in enumerate((own[_SIZE], modified, touched, own[_INODE], own[_DEVICE])):
        own[_IDENTITY + k] = word if is_known else -1
