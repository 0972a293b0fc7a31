"""A file's page index: where each page's rows start, its size and its statistics.

The data may be sound though its index is not, so a chunk whose index makes no sense counts as one
that has none.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.statistics import Stated
from tailrace.kernels.parquet.thrift import ABSENT, Field, Fields, Parsed, Wire
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.storage.source import MAX_METADATA_BYTES

_OFFSET_INDEX = Fields(
    {
        "page": Field((1,), Wire.STRUCT, is_list=True),
        "stored_bytes": Field((1, 2)),
        "first_row": Field((1, 3)),
    }
)
_COLUMN_INDEX = Fields(
    {
        "is_null": Field((1,), Wire.TRUE, is_list=True),
        "min": Field((2,), Wire.BINARY, is_list=True),
        "max": Field((3,), Wire.BINARY, is_list=True),
        "nulls": Field((5,), is_list=True),
    }
)


class Chunks(NamedTuple):
    """Some chunks of a file, with an entry for each."""

    groups: Ints
    leaves: Ints

    def where(self, is_kept: NDArray[np.bool_]) -> Chunks:
        return Chunks(self.groups[is_kept], self.leaves[is_kept])


class Pages(NamedTuple):
    """The data pages of some chunks, in order, with an entry for each."""

    chunks: Ints  # the index of each page's chunk in the `Chunks`
    starts: Ints  # row numbers within the file
    stops: Ints
    stored_bytes: Ints


def locate_pages(file: ParquetFile, chunks: Chunks) -> Pages:
    """Returns the pages of those chunks that have a sound offset index."""
    footer, (indexed,) = file.footer, np.nonzero(_has(file, "offset_index", chunks))
    if not len(indexed):
        return Pages(*[indexed] * len(Pages._fields))
    parsed = _read(file, "offset_index", _OFFSET_INDEX, Chunks(*(x[indexed] for x in chunks)))
    owners, firsts = indexed[parsed.owners("page")], parsed.numbers("first_row")
    sizes, groups = parsed.numbers("stored_bytes"), chunks.groups[owners]
    is_first, is_last = np.diff(owners, prepend=-1) != 0, np.diff(owners, append=-1) != 0
    stops = np.where(is_last, footer.rows[groups], np.roll(firsts, -1))
    is_wrong = (is_first & (firsts != 0)) | (stops <= firsts) | (sizes <= 0)
    is_sound = (
        np.bincount(owners, sizes, len(chunks.groups)) <= footer.numbers("stored_bytes")[chunks]
    )
    is_sound[owners[is_wrong]] = False
    pages = owners, footer.edges[groups] + firsts, footer.edges[groups] + stops, sizes
    return Pages(*(values[is_sound[owners]] for values in pages))


def page_statistics(file: ParquetFile, chunks: Chunks) -> dict[int, Stated]:
    """Returns the pages' statistics by leaf. Rows outside those chunks count as unknown."""
    chunks = chunks.where(_has(file, "column_index", chunks) & _has(file, "offset_index", chunks))
    if not len(chunks.groups):
        return {}
    places = zip(
        *(_place(file, index, chunks) for index in ("column_index", "offset_index")), strict=True
    )
    file.source.prefetch(*map(np.concatenate, places))
    pages = locate_pages(file, chunks)
    counts = np.bincount(pages.chunks, minlength=len(chunks.groups))
    if counts.max() <= 1:  # single pages add nothing to their chunks' statistics
        return {}
    parsed = _read(file, "column_index", _COLUMN_INDEX, chunks)

    def by_page(name: str) -> Ints:
        """Returns a list's item for each page, or ABSENT if the list has the wrong length."""
        owners, found = parsed.owners(name), np.full(len(pages.chunks), ABSENT)
        is_whole = np.bincount(owners, minlength=len(counts)) == counts
        found[is_whole[pages.chunks]] = parsed.numbers(name)[is_whole[owners]]
        return found

    # Some writers call any page without bounds null, so only its count of nulls can show that.
    has_bounds, nulls = by_page("is_null") == 0, by_page("nulls")
    low, high = (np.where(has_bounds, by_page(name), ABSENT) for name in ("min", "max"))
    found, leaves = {}, chunks.leaves[pages.chunks]
    for leaf in set(chunks.leaves[counts > 0].tolist()):
        (own,) = np.nonzero(leaves == leaf)
        starts = np.union1d(np.append(0, pages.starts[own]), pages.stops[own])
        values = np.full((3, len(starts)), ABSENT)
        values[:, starts.searchsorted(pages.starts[own])] = nulls[own], low[own], high[own]
        rows, absent = np.diff(starts, append=file.footer.edges[-1]), np.full(len(starts), ABSENT)
        bounds = values[1], values[2]
        found[leaf] = Stated(starts, rows, values[0], parsed.data, bounds, (absent, absent))
    return found


def _place(file: ParquetFile, index: str, chunks: Chunks) -> tuple[Ints, Ints]:
    return file.footer.numbers(f"{index}_at")[chunks], file.footer.numbers(f"{index}_bytes")[chunks]


def _has(file: ParquetFile, index: str, chunks: Chunks) -> NDArray[np.bool_]:
    at, nbytes = _place(file, index, chunks)
    return (at > 0) & (nbytes > 0) & (nbytes <= file.source.size - at)


def _read(file: ParquetFile, index: str, fields: Fields, chunks: Chunks) -> Parsed:
    """Parses the chunks' indexes. If any cannot be parsed, none of the chunks gets pages."""
    at, nbytes = _place(file, index, chunks)
    nothing = Parsed(b"", fields, at[:0])
    if nbytes.sum(dtype=float) > min(file.source.size, MAX_METADATA_BYTES):
        return nothing
    data, ends = file.source.gather(at, nbytes)
    try:
        return Parsed(data.tobytes(), fields, ends)
    except Refused:
        return nothing
