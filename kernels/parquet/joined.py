"""Parquet files with one schema and one writer, as one file that has all their row groups."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.footer import ENDING_BYTES, FIELDS, MAGIC, Footer
from tailrace.kernels.parquet.thrift import Parsed
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.joined import JOINED_NAME, JoinedSource, Unlike, first_bytes
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import require

_GUESSED_BYTES, _LONGEST_FOOTER = 8 << 10, 256 << 10
# The chunks' fields that say where something lies in the file, with the least value that does.
_OFFSETS = {"data_at": 0, "dictionary_at": 1, "offset_index_at": 1, "column_index_at": 1}


def read_tail(descriptor: int, size: int) -> bytes | None:
    """A file's footer; or None if it is long, or anything about it is unusual."""
    tail = os.pread(descriptor, _GUESSED_BYTES, max(size - _GUESSED_BYTES, 0))
    length = int.from_bytes(tail[-ENDING_BYTES:-4], "little")
    start = size - ENDING_BYTES - length
    is_usual = tail.endswith(MAGIC) and start >= len(MAGIC) and length <= _LONGEST_FOOTER
    if not (is_usual and os.pread(descriptor, len(MAGIC), 0) == MAGIC):
        return None
    if length + ENDING_BYTES > len(tail):
        return os.pread(descriptor, length, start)
    return tail[-ENDING_BYTES - length : -ENDING_BYTES]


class JoinedFooter(Footer):
    """Its offsets are those of a `JoinedSource`, and its schema is the first file's."""

    def __init__(self, footers: Sequence[bytes], sizes: Ints) -> None:
        """Raises `Unlike` where a file has another `likeness` than the one before it."""
        ends = np.cumsum(list(map(len, footers)))
        parsed = self._parsed = Parsed(b"".join(footers), FIELDS, ends)
        found = list(zip(self.stated("schema"), self.stated("writer"), self._orders(), strict=True))
        if starts := [k for k in range(1, len(found)) if found[k] != found[k - 1]]:
            raise Unlike(starts)
        self.likeness = found[0]  # all that decoding takes from outside the row groups
        files = parsed.owners("group")
        self.first_groups = files.searchsorted(np.arange(len(footers) + 1))  # by file; the end
        self._describe(parsed, sizes[files, None], len(footers[0]))
        for name, least in _OFFSETS.items():
            offsets = self.numbers(name)
            require(offsets <= sizes[files, None], "its footer points past its end")
            self._numbers[name] = offsets + first_bytes(files[:, None]) * (offsets >= least)
        self.file_rows: Ints = np.diff(self.edges[self.first_groups])

    def stated(self, name: str, whole_list: bool = False) -> list[bytes]:
        """The bytes of a field, in each file."""
        starts, lengths = self._parsed.spans(name, whole_list)
        return [
            self.data[a:b]
            for a, b in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        ]

    def _orders(self) -> list[bytes]:
        return self.stated("order", whole_list=True)


class JoinedParquet(ParquetFile):
    """Closing it is left to whoever opened its source."""

    def __init__(self, footer: JoinedFooter, source: JoinedSource) -> None:
        self.location, self.path = Location(JOINED_NAME), JOINED_NAME
        self.source, self.footer, self.schema = source, footer, footer.plain_schema
