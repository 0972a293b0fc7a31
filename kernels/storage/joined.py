"""Several local files as one source of bytes, so that one read can serve them all."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Self

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.native_io import FILE_BITS
from tailrace.kernels.storage.location import Version
from tailrace.kernels.storage.source import OPENING_FLAGS, ByteSource

# In messages. They seldom reach a user, since files that fail together are then read one by one.
JOINED_NAME = "several files"


class Unlike(Exception):
    """Some neighbouring files cannot be read as one."""

    def __init__(self, starts: Sequence[int]) -> None:
        self.starts = starts  # of the runs of files that may be, after the first run


def first_bytes(files: Ints) -> Ints:
    """Where the files of those numbers begin in a `JoinedSource`."""
    return files << FILE_BITS


class JoinedSource(ByteSource):
    """Each file's bytes follow its `first_bytes`. Use it in a `with` block.

    A read past a file's end fails, but only as far as the next file's start. So a format checks
    each offset against its own file's size before it shifts it.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.descriptors: list[int] = []
        try:
            for path in paths:
                self.descriptors.append(os.open(path, OPENING_FLAGS))
        except BaseException:
            self.close()
            raise
        self._table = np.array(self.descriptors, np.int64)
        # For one descriptor, `native_io.fetch` also takes the negated address of a table of them.
        self.descriptor, self.size = -self._table.ctypes.data, len(paths) << FILE_BITS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def versions(self) -> list[Version]:
        return list(map(Version.of, map(os.fstat, self.descriptors)))

    def _read(self, offset: int, length: int) -> bytes:
        return self.gather(np.array([offset]), np.array([length]))[0].tobytes()
