"""Several local files as one source of bytes, so that one read can serve them all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.native_io import FILE_BITS
from tailrace.kernels.storage.many_files import CLOSE, OPEN, SIZE, STATUS, ManyFiles
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.source import ByteSource
from tailrace.kernels.storage.tails import FileTails

# Messages give this name. They seldom reach a user, since files that fail together are then read
# one by one.
JOINED_NAME = "several files"
_UNREADABLE = "one of them cannot be read"


class Unlike(Exception):
    """Some neighbouring files cannot be read as one."""

    def __init__(self, starts: Sequence[int]) -> None:
        self.starts = starts  # the numbers of the files that differ from the one before them


def first_bytes(files: Ints) -> Ints:
    """Where the files of those numbers begin in a `JoinedSource`."""
    return files << FILE_BITS


class JoinedSource(ByteSource):
    """Each file's bytes follow its `first_bytes`. `open` it inside a `with` block.

    A read past a file's end fails, but only as far as the next file's start. So a format checks
    each offset against its own file's size before it shifts it.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._files, self._table = ManyFiles(paths), np.full(len(paths), -1)
        # For one descriptor, `native_io.fetch` also takes the negated address of a table of them.
        self.descriptor, self.size = -self._table.ctypes.data, len(paths) << FILE_BITS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self) -> Ints:
        """Opens the files, and returns their `identities`."""
        self._files.visit(OPEN | STATUS)
        require(~self._files.have_failed, _UNREADABLE)
        self._table[:] = self._files.descriptors
        return self._files.identities()

    def tails(self, lengths: Ints) -> FileTails:
        """Reads the last `lengths` bytes of each file."""
        data, ends = self._files.read_ends(0, lengths)
        require(~self._files.have_failed, _UNREADABLE)
        return FileTails(data, ends, lengths, self._files.identities()[:, SIZE].copy())

    def close(self) -> None:
        self._table[:] = -1
        if self._files.any_is_open:
            self._files.visit(CLOSE)

    def finish(self) -> Ints:
        """Closes the files, and returns their `identities` as they are by then."""
        self._table[:] = -1
        self._files.visit(STATUS | CLOSE)
        return self._files.identities()

    def _read(self, offset: int, length: int) -> bytes:
        return self.gather(np.array([offset]), np.array([length]))[0].tobytes()
