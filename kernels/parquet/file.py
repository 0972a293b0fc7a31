"""An open Parquet file, and the footers that a process has read lately."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Hashable, Iterator
from typing import Self

from tailrace.kernels.parquet.footer import Footer, read_footer
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.remote import open_source
from tailrace.kernels.storage.urls import storage_errors

# These limit the kept footers' number and stored bytes. The latest is kept whatever its size.
_MOST_KEPT, _MOST_KEPT_BYTES = 16, 16 << 20

_kept: dict[Hashable, Footer] = {}
_lock = freed_by_fork(threading.Lock())


class ParquetFile:
    """An open file whose footer has been read and checked. Use it in a `with` block."""

    def __init__(
        self, location: Location, known: Footer | None = None, afresh: bool = True
    ) -> None:
        """Opens the file, and reuses `known`, an earlier parse of its footer, if there is one.

        With `afresh`, it first reads the footer's bytes again to see that they are the same.
        """
        self.location, self.path = location, str(location)
        with storage_errors(location.path), naming(self.path):
            self.source = open_source(location, serves_ranges=known is not None)
            try:
                data = known.data if known and not afresh else read_footer(self.source)
                self.footer = (
                    known if known and known.data == data else Footer(data, self.source.size)
                )
            except BaseException:
                self.source.close()
                raise
        self.schema = self.footer.plain_schema

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()

    def page_headers(self, spans: Ints) -> Ints | None:
        """Returns the page headers that an earlier read found, if they were kept.

        `spans` has the offsets, lengths and most entries that a `HeaderWalk` would be given.
        """
        return None

    def keep_page_headers(self, spans: Ints, found: Ints) -> None:
        """Offers page headers for later reads. Only a `JoinedParquet` keeps them."""


@contextlib.contextmanager
def open_pinned(location: Location, afresh: bool = False) -> Iterator[ParquetFile]:
    """Opens the version of a file that `location` pins, and reuses its footer if that is kept."""
    # Another machine may read a copy of its own, which is only known to be the same for one run.
    is_here = location.pinned_on[0] == os.uname().nodename
    key = location, is_here or location.pinned_on
    with (
        location.unchanged(),
        ParquetFile(location, _kept.get(key), afresh) as file,
        naming(file.path),
    ):
        yield file
    with _lock:  # only now is the footer known to be that version's
        _kept.pop(key, None)
        _kept[key] = file.footer
        while len(_kept) > _MOST_KEPT or (len(_kept) > 1 and _kept_bytes() > _MOST_KEPT_BYTES):
            del _kept[next(iter(_kept))]


def forget_footers() -> None:
    with _lock:
        _kept.clear()


def _kept_bytes() -> int:
    return sum(len(footer.data) for footer in _kept.values())
