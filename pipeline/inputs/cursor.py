"""A place in an open file, which outlasts the partition that was read up to it.

PyArrow can start only at the beginning of a row group or a compressed stream. A worker gets a
file's partitions in order, so by going on from where it stopped it decodes each row at most once.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.storage.refusals import require

# A block reader gives a block's rows, in tables of any size. Blocks are asked for in order.
BlockReader: TypeAlias = Callable[[int], Iterator[pa.Table]]

_MOST_KEPT = 4
# No worker is told when a run ends. So an unused cursor is closed after this long, or after as long
# as it has been open if that is longer.
_LEAST_SECONDS = 10.0

_kept: dict[Hashable, tuple[Cursor, threading.Timer]] = {}
_parents: list[object] = []  # the cursors that a forked process has inherited
_lock = freed_by_fork(threading.Lock())


class Cursor:
    """Reads forward through an open file, whose blocks have `block_rows` rows each."""

    def __init__(self, opening: AbstractContextManager[BlockReader], block_rows: Ints) -> None:
        self._ends, self._block_rows = np.cumsum(block_rows), block_rows
        self._open = contextlib.ExitStack()
        self._read_block = self._open.enter_context(opening)
        self._pieces: Iterator[pa.Table] = iter(())
        self._unread: pa.Table | None = None
        self._block = -1
        self.row = 0  # the first row that the cursor has not passed
        self.opened_at = time.monotonic()

    @property
    def is_at_end(self) -> bool:
        return bool(self.row == self._ends[-1])

    def tables(self, rows: range) -> Iterator[pa.Table]:
        """Yields those rows, which the cursor must not have passed."""
        while rows and self.row < rows.stop:
            piece = self._next_piece(max(self.row, rows.start))
            skipped, passed = max(rows.start - self.row, 0), min(rows.stop - self.row, len(piece))
            self.row, self._unread = self.row + passed, piece[passed:] or None
            if skipped < passed:
                yield piece[skipped:passed]

    def close(self) -> None:
        self._pieces, self._unread = iter(()), None
        self._open.close()

    def _next_piece(self, wanted_row: int) -> pa.Table:
        block = int(self._ends.searchsorted(wanted_row, "right"))
        if block != self._block:
            self._block, self._pieces, self._unread = block, self._read_block(block), None
            self.row = int(self._ends[block] - self._block_rows[block])
        piece = self._unread or next(self._pieces, None)
        is_due = piece is not None and self.row + len(piece) <= self._ends[block]
        require(is_due, "it has another number of rows than its metadata says")
        return piece


@contextlib.contextmanager
def continued(key: Hashable, row: int, start: Callable[[], Cursor]) -> Iterator[Cursor]:
    """Gives the cursor that was kept under `key` or, if that has passed `row`, a new one.

    Afterwards the cursor is kept for the next partition, unless `key` is None.
    """
    cursor = _take(key)
    if cursor and cursor.row > row:
        cursor.close()
        cursor = None
    cursor = cursor or start()
    try:
        yield cursor
    except BaseException:
        cursor.close()
        raise
    if cursor.is_at_end or key is None:
        cursor.close()
    else:
        _keep(key, cursor)


def _keep(key: Hashable, cursor: Cursor) -> None:
    timer = threading.Timer(max(_LEAST_SECONDS, time.monotonic() - cursor.opened_at), _drop, [key])
    timer.daemon = True
    with _lock:
        kept, _ = _kept.setdefault(key, (cursor, timer))
        oldest = list(_kept)[:-_MOST_KEPT]
    if kept is not cursor:  # another thread got there first
        cursor.close()
    else:
        timer.start()
    for other in oldest:
        _drop(other)


def _take(key: Hashable) -> Cursor | None:
    with _lock:
        cursor, timer = _kept.pop(key, (None, None))
    if timer:
        timer.cancel()
    return cursor


def _drop(key: Hashable) -> None:
    if cursor := _take(key):
        cursor.close()


@atexit.register
def _drop_all() -> None:
    for key in list(_kept):
        _drop(key)


def _leave_to_parent() -> None:
    """A fork shares its open files with its parent, so reading on would move the parent's place.

    The cursors are not closed either, since that can wait for threads which the fork lacks.
    """
    _parents.extend(_kept.values())
    _kept.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
