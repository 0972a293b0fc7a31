"""Finding the spans of the file whose pages hold the wanted rows of a leaf."""

from __future__ import annotations

import enum
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.columns.ranges import CountedRanges
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.read import page_rows
from tailrace.kernels.parquet.read.leaves import Leaf
from tailrace.kernels.parquet.read.page_rows import Chunk, PageRows
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.storage.refusals import require

# These index the words of a span, which is some whole pages of one chunk. Its number of entries is
# known to lie from LEAST_ENTRIES to MOST_ENTRIES.
OFFSET, LENGTH, GROUP, FIRST_ROW, ROWS, LEAST_ENTRIES, MOST_ENTRIES, OPENING = range(8)
WORDS = 8

# Rows within lists are counted on the device only for a chunk that decodes to more than this.
COUNTED_BYTES = 64 << 20
# These writers left the dictionary page's header out of the size of its chunk.
_UNDERSTATES = re.compile(r"parquet-mr($| version (0\.|1\.[01]\.|1\.2\.[0-8]\b))")
_DICTIONARY_HEADER_BYTES = 100
_OUTSIDE = "its footer places it outside the file"
# A worker takes many partitions from a large chunk, and finds its pages' rows only once.
_MOST_KEPT_PAGES = 1 << 20
_kept: dict[Hashable, PageRows] = {}
_lock = freed_by_fork(threading.Lock())

RowCounter: TypeAlias = Callable[[Chunk, Ints], PageRows]


class Opening(enum.IntEnum):
    """How a page within lists begins. Kernels know these by their names."""

    EITHER_WAY = 0
    NEW_ROW = 1
    MID_ROW = 2


class RowSet(CountedRanges):
    """Some of a file's rows, and the row groups that they touch. `edges` are the footer's."""

    def __init__(self, ranges: Sequence[range], edges: Ints) -> None:
        super().__init__(ranges)
        wanted = np.diff(self.before(edges))
        self.groups = np.flatnonzero(wanted)
        self.first_rows, self.wanted = edges[self.groups], wanted[self.groups]
        self.group_rows = edges[self.groups + 1] - self.first_rows
        self.partial: list[int] = np.flatnonzero(self.wanted < self.group_rows).tolist()

    def chunks(self, leaves: Sequence[Leaf]) -> tuple[Ints, Ints]:
        """Returns an index into the footer's arrays for those leaves in these row groups."""
        return self.groups[:, None], np.array([leaf.number for leaf in leaves], np.int64)


class LeafSlice(NamedTuple):
    """Some rows of a leaf. Whole pages are decoded, and then cut down to those."""

    column: int  # the leaf's place in the read
    leaf: Leaf
    wanted: RowSet
    spans: Ints
    rows: int  # the rows in those pages, wanted or not
    nbytes: int
    scratch_bytes: int = 0  # roughly what decoding needs beyond the stored bytes and the result

    def kept_starts(self) -> Ints:
        """Returns where each wanted range starts among the pages' rows."""
        spans = self.spans[self.spans[:, ROWS] > 0]
        within = spans[:, FIRST_ROW].searchsorted(self.wanted.starts, "right") - 1
        shifts = spans[:, ROWS].cumsum() - spans[:, ROWS] - spans[:, FIRST_ROW]
        starts: Ints = self.wanted.starts + shifts[within]
        return starts


class Locator:
    """Finds the pages that one read needs.

    Without `count_rows`, a chunk whose rows would have to be counted is read whole.
    """

    def __init__(self, file: ParquetFile, count_rows: RowCounter | None = None) -> None:
        self._file, self._count_rows = file, count_rows
        self._found: dict[tuple[int, int], PageRows] = {}
        footer, size = file.footer, file.source.size
        self._starts = footer.chunk_starts
        self._lengths, self._entries = footer.numbers("stored_bytes"), footer.numbers("values")
        self._is_inside = (self._starts >= 0) & (self._starts <= size - self._lengths)
        if _UNDERSTATES.match(footer.writer):
            padded = self._lengths + _DICTIONARY_HEADER_BYTES
            self._lengths = np.minimum(padded, size - self._starts)

    def locate(self, column: int, leaf: Leaf, wanted: RowSet) -> LeafSlice:
        chunks = wanted.groups, leaf.number
        require(self._is_inside[chunks], _OUTSIDE)
        spans = np.empty((len(wanted.groups), WORDS), np.int64)
        words = spans.T
        words[OFFSET], words[LENGTH] = self._starts[chunks], self._lengths[chunks]
        words[GROUP], words[FIRST_ROW] = wanted.groups, wanted.first_rows
        words[ROWS], words[OPENING] = wanted.group_rows, Opening.NEW_ROW
        words[LEAST_ENTRIES] = words[MOST_ENTRIES] = self._entries[chunks]
        if wanted.partial:
            self._prefetch_indexes(wanted.groups[wanted.partial], leaf)
            parts = list(spans[:, None])
            for k in wanted.partial:
                if pages := self.page_rows(leaf, int(wanted.groups[k]), COUNTED_BYTES):
                    parts[k] = _wanted_pages(spans[k], pages, wanted, leaf.is_repeated)
            spans = np.concatenate(parts)
        nbytes, rows = (int(spans[:, word].sum()) for word in (LENGTH, ROWS))
        return LeafSlice(column, leaf, wanted, spans, rows, nbytes)

    def chunk(self, leaf: Leaf, group: int) -> Chunk:
        place = group, leaf.number
        require(self._is_inside[place], _OUTSIDE)
        start, rows = int(self._starts[place]), int(self._file.footer.rows[group])
        end = start + int(self._lengths[place])
        return Chunk(leaf, group, start, end, rows, int(self._entries[place]))

    def page_rows(self, leaf: Leaf, group: int, counted_bytes: int) -> PageRows | None:
        """Finds the rows of each of a chunk's pages.

        Returns None if that would take counting, and the chunk decodes to at most `counted_bytes`.
        """
        place = group, leaf.number
        if place not in self._found and (pages := self._page_rows(leaf, group, counted_bytes)):
            self._found[place] = pages
        return self._found.get(place)

    def _page_rows(self, leaf: Leaf, group: int, counted_bytes: int) -> PageRows | None:
        file, place = self._file, (group, leaf.number)
        key = file.location, file.location.pinned_on[0], place
        if known := _kept.get(key):
            return known
        chunk = self.chunk(leaf, group)
        if pages := page_rows.from_index(file, chunk):
            return pages
        found = page_rows.data_headers(file, chunk)
        pages = page_rows.from_headers(file, chunk, found)
        if not pages and self._count_rows and file.footer.decoded_bytes[place] > counted_bytes:
            pages = self._count_rows(chunk, found)
        if pages and file.location.version and file.footer.decoded_bytes[place] > COUNTED_BYTES:
            _keep(key, pages)
        return pages

    def _prefetch_indexes(self, groups: Ints, leaf: Leaf) -> None:
        numbers = self._file.footer.numbers
        at, size = (numbers(f"offset_index_{x}")[groups, leaf.number] for x in ("at", "bytes"))
        is_inside = (at > 0) & (size > 0) & (at <= self._file.source.size - size)
        self._file.source.prefetch(at[is_inside], size[is_inside])


def _wanted_pages(whole: Ints, pages: PageRows, wanted: RowSet, is_repeated: bool) -> Ints:
    """Narrows a whole chunk's span to its dictionary and each run of pages with wanted rows."""
    rows = pages.first_rows + whole[FIRST_ROW]
    # A page that may continue the row before it is needed for that row too.
    lowest = np.maximum(rows[:-1] - (~pages.begins_row | pages.is_unproven), rows[0])
    is_needed = wanted.before(rows[1:]) > wanted.before(lowest)
    edges = np.flatnonzero(np.diff(np.r_[False, is_needed, False]))
    first, end = edges[::2], edges[1::2]
    spans = np.zeros((len(first) + 1, WORDS), np.int64)
    spans[:, GROUP] = whole[GROUP]
    spans[0, OFFSET], spans[0, LENGTH] = whole[OFFSET], pages.offsets[0] - whole[OFFSET]
    words, begins_row = spans[1:].T, pages.begins_row[first]
    words[OFFSET], words[LENGTH] = pages.offsets[first], pages.offsets[end] - pages.offsets[first]
    words[FIRST_ROW] = rows[first] - ~begins_row
    words[ROWS] = words[LEAST_ENTRIES] = rows[end] - words[FIRST_ROW]
    words[MOST_ENTRIES] = whole[MOST_ENTRIES] if is_repeated else words[ROWS]
    words[OPENING] = np.where(begins_row, Opening.NEW_ROW, Opening.MID_ROW)
    return spans if spans[0, LENGTH] else spans[1:]


def _keep(key: Hashable, pages: PageRows) -> None:
    with _lock:
        _kept[key] = pages
        while len(_kept) > 1 and sum(len(x.offsets) for x in _kept.values()) > _MOST_KEPT_PAGES:
            del _kept[next(iter(_kept))]
