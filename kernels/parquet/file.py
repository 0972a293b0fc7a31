"""An open Parquet file, and the footers that a process has read lately."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Hashable, Iterator
from typing import Self

from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.remote import open_source
from tailrace.kernels.storage.urls import storage_errors

# So many footers are kept, with so many bytes as stored. The latest is kept whatever its size.
_MOST_KEPT, _MOST_KEPT_BYTES = 16, 16 << 20

_kept: dict[Hashable, Footer] = {}
_lock = threading.Lock()


class ParquetFile:
    """Its footer has been read and checked, unless it is given. Use it in a `with` block."""

    def __init__(self, location: Location, footer: Footer | None = None) -> None:
        self.location, self.path = location, str(location)
        with storage_errors(location.path), naming(self.path):
            self.source = open_source(location, serves_ranges=footer is not None)
            try:
                self.footer = footer or Footer(self.source)
            except BaseException:
                self.source.close()
                raise
        self.schema = self.footer.plain_schema

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()


@contextlib.contextmanager
def open_pinned(location: Location, afresh: bool = False) -> Iterator[ParquetFile]:
    """What is read inside is of the pinned version, whose footer need not be parsed again."""
    # Another machine may read a copy of its own, which is only known to be the same for one run.
    is_here = location.pinned_on[0] == os.uname().nodename
    key = location, is_here or location.pinned_on
    footer = None if afresh else _kept.get(key)
    with location.unchanged(), ParquetFile(location, footer) as file, naming(file.path):
        yield file
    with _lock:  # only now is the footer known to be that version's
        _kept.pop(key, None)
        _kept[key] = file.footer
        while len(_kept) > _MOST_KEPT or (len(_kept) > 1 and _kept_bytes() > _MOST_KEPT_BYTES):
            del _kept[next(iter(_kept))]


def _kept_bytes() -> int:
    return sum(len(footer.data) for footer in _kept.values())
