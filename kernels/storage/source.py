"""Positioned reads from a local file, safe from any thread."""

from __future__ import annotations

import os
import stat
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime import native_io
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, require

Bytes: TypeAlias = NDArray[np.uint8]

MAX_METADATA_BYTES = 1 << 28
TOO_LARGE = f"its metadata exceeds {MAX_METADATA_BYTES:,} bytes"
# Without O_NONBLOCK, opening a named pipe would wait for a writer.
OPENING_FLAGS = os.O_RDONLY | os.O_NONBLOCK


def room_for(ends: Ints) -> Bytes:
    """A buffer for pieces of metadata that end at those offsets."""
    nbytes = ends.item(-1) if len(ends) else 0
    require(nbytes <= MAX_METADATA_BYTES, TOO_LARGE)
    return np.empty(nbytes, np.uint8)


class ByteSource:
    """An open file. Its `descriptor` serves compiled code and the threads that upload."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, OPENING_FLAGS)
        status = os.fstat(self.descriptor)
        self.size = status.st_size
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise Refused("it is not a regular file")

    def close(self) -> None:
        os.close(self.descriptor)

    def prefetch(self, offsets: Ints, lengths: Ints) -> None:
        """Hints that these ranges are about to be read. Only a remote source acts on it."""

    def read(self, offset: int, length: int) -> bytes:
        require(0 <= offset <= self.size - length, "its metadata points past the end of the file")
        require(length <= MAX_METADATA_BYTES, TOO_LARGE)
        return self._read(offset, length)

    def gather(self, offsets: Ints, lengths: Ints) -> tuple[Bytes, Ints]:
        """Reads many small ranges of metadata. Returns them end to end, and where each ends."""
        ends = lengths.cumsum()
        data = room_for(ends)
        self.read_into(offsets, lengths, data)
        return data, ends

    def read_into(self, offsets: Ints, lengths: Ints, into: Bytes) -> None:
        """Reads the ranges end to end into a buffer, without holding the interpreter's lock."""
        offsets, lengths = np.ascontiguousarray(offsets), np.ascontiguousarray(lengths)
        native_io.require_whole(native_io.read_ranges(self.descriptor, offsets, lengths, into))

    def _read(self, offset: int, length: int) -> bytes:
        data = os.pread(self.descriptor, length, offset)
        while len(data) < length:
            more = os.pread(self.descriptor, length - len(data), offset + len(data))
            native_io.require_whole(native_io.WHOLE if more else native_io.SHORT)
            data += more
        return data
