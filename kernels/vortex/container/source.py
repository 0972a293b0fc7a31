"""Positioned reads from a local file, safe from any thread."""

from __future__ import annotations

import errno
import os
import stat
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numpy.typing import NDArray

from tailrace.kernels.runtime.device import Ints as Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.vortex.limits import MAX_METADATA_BYTES, Refused, require

Bytes: TypeAlias = NDArray[np.uint8]

_WHOLE, _SHORT, _FAILED = range(3)
_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.intp, types.int64)
)


class Source:
    def __init__(self, path: str) -> None:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(self._descriptor)
        self.size = status.st_size
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise Refused("it is not a regular file")

    def close(self) -> None:
        os.close(self._descriptor)

    def prefetch(self, offsets: Ints, lengths: Ints) -> None:
        """A hint that these ranges are about to be read."""

    def read(self, offset: int, length: int) -> bytes:
        require(0 <= offset <= self.size - length, "its metadata points past the end of the file")
        return self.gather(np.array([offset]), np.array([length]))[0].tobytes()

    def gather(self, offsets: Ints, lengths: Ints) -> tuple[Bytes, Ints]:
        """Many small ranges end to end, and where each starts."""
        ends = np.cumsum(lengths)
        total = int(ends[-1])
        require(total <= MAX_METADATA_BYTES, f"its metadata exceeds {MAX_METADATA_BYTES:,} bytes")
        data, starts = np.empty(total, np.uint8), ends - lengths
        self.scatter(offsets, lengths, starts, data)
        return data, starts

    def scatter(self, offsets: Ints, lengths: Ints, places: Ints, into: Bytes) -> None:
        """Read ranges to given places of a buffer, without the interpreter's lock."""
        outcome = _read_ranges(self._descriptor, offsets, lengths, places, into)
        if outcome == _FAILED:
            raise OSError(errno.EIO, "the file system failed a read")
        require(outcome == _WHOLE, "the file ends early; did it change while it was open?")


@compiled(nogil=True)
def _read_ranges(descriptor: int, offsets: Ints, lengths: Ints, places: Ints, into: Any) -> int:
    for k in range(len(offsets)):
        if places[k] < 0 or lengths[k] < 0 or places[k] + lengths[k] > len(into):
            return _SHORT
        done = 0
        while done < lengths[k]:
            address = into.ctypes.data + np.uintp(places[k] + done)
            count = _pread(descriptor, address, lengths[k] - done, offsets[k] + done)
            if count <= 0:
                return _FAILED if count else _SHORT
            done += count
    return _WHOLE
