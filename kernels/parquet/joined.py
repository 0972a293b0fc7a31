"""Parquet files with one schema and one writer, as one file that has all their row groups."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.footer import ENDING_BYTES, FIELDS, Footer
from tailrace.kernels.parquet.spec import MAGIC
from tailrace.kernels.parquet.thrift import Parsed
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.joined import JOINED_NAME, JoinedSource, Unlike, first_bytes
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.many_files import in_shares
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.tails import FileTails, TailRule

# These fields of a chunk are offsets in the file. A value below the one given here means "none".
_OFFSETS = {"data_at": 0, "dictionary_at": 1, "offset_index_at": 1, "column_index_at": 1}
_HEADER_BYTES_PER_FOOTER_BYTE = 2  # this limits the page headers that are kept


def _measure(tails: FileTails) -> Ints:
    endings = tails.endings
    lengths = (endings & 0xFFFF_FFFF) + ENDING_BYTES
    is_usual = endings >> 32 == int.from_bytes(MAGIC, "little")
    return np.where(is_usual & (lengths + len(MAGIC) <= tails.sizes), lengths, 0)


TAIL_RULE = TailRule(MAGIC, _measure)


class JoinedFooter(Footer):
    """Several files' footers as one, with a `JoinedSource`'s offsets and the first's schema."""

    def __init__(self, tails: FileTails) -> None:
        """Raises `Unlike` if a file's `likeness` differs from that of the file before it."""
        footers, sizes = tails.pieces(without=ENDING_BYTES), tails.sizes
        ends = (tails.lengths - ENDING_BYTES).cumsum()
        parsed = self._parsed = Parsed(b"".join(footers), FIELDS, ends, in_shares)
        found = list(zip(self.stated("schema"), self.stated("writer"), self._orders(), strict=True))
        if starts := [k for k in range(1, len(found)) if found[k] != found[k - 1]]:
            raise Unlike(starts)
        self.likeness = found[0]  # all that decoding takes from outside the row groups
        files = parsed.owners("group")
        # Each file's first row group, then the total.
        self.first_groups = files.searchsorted(np.arange(len(footers) + 1))
        self._describe(parsed, sizes[files, None], len(footers[0]))
        for name, least in _OFFSETS.items():
            offsets = self.numbers(name)
            require(offsets <= sizes[files, None], "its footer points past its end")
            self._numbers[name] = offsets + first_bytes(files[:, None]) * (offsets >= least)
        self.file_rows: Ints = np.diff(self.edges[self.first_groups])
        # Reads add the page headers that they find, keyed by the byte ranges that they searched.
        # None can go stale, since a footer is used again only while all its files are unchanged.
        self.kept_page_headers: dict[bytes, Ints] = {}

    def stated(self, name: str, whole_list: bool = False) -> list[bytes]:
        """Returns a field's bytes in each of the files."""
        starts, lengths = self._parsed.spans(name, whole_list)
        data, stops = self.data, starts + lengths
        return [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]

    def _orders(self) -> list[bytes]:
        return self.stated("order", whole_list=True)


class JoinedParquet(ParquetFile):
    """Several files that read as one. Whoever opened the source must close it."""

    footer: JoinedFooter

    def __init__(self, footer: JoinedFooter, source: JoinedSource) -> None:
        self.location, self.path = Location(JOINED_NAME), JOINED_NAME
        self.source, self.footer, self.schema = source, footer, footer.plain_schema

    def page_headers(self, spans: Ints) -> Ints | None:
        return self.footer.kept_page_headers.get(spans.tobytes())

    def keep_page_headers(self, spans: Ints, found: Ints) -> None:
        kept = self.footer.kept_page_headers
        room = _HEADER_BYTES_PER_FOOTER_BYTE * len(self.footer.data)
        # Other threads may add to it meanwhile, hence the copy.
        taken = sum(len(key) + headers.nbytes for key, headers in kept.copy().items())
        if taken + spans.nbytes + found.nbytes <= room:
            kept[spans.tobytes()] = found
