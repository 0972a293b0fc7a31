"""Which rows each page of a chunk has, so that a read of some rows can leave pages out."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.read import headers
from tailrace.kernels.parquet.read.leaves import Leaf
from tailrace.kernels.parquet.spec import PageType
from tailrace.kernels.parquet.thrift import Field, Fields, Parsed, Wire
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, require

_OFFSET_INDEX = Fields(
    {
        "page": Field((1,), Wire.STRUCT, is_list=True),
        "offset": Field((1, 1)),
        "bytes": Field((1, 2)),
        "first_row": Field((1, 3)),
    }
)
# These writers let a row span pages of version 2, which the format forbids.
_SPLITS_ROWS = re.compile(r"parquet-cpp(-arrow)? version (\d|10|11)\.")


class Chunk(NamedTuple):
    """One leaf in one row group."""

    leaf: Leaf
    group: int
    start: int
    end: int
    rows: int
    entries: int


class PageRows(NamedTuple):
    """A chunk's data pages. The first two arrays have one more entry, for the end."""

    offsets: Ints
    first_rows: Ints  # the number of rows that begin before each page
    begins_row: NDArray[np.bool_]
    is_unproven: bool = False  # only a header says that its page begins a row


def from_index(file: ParquetFile, chunk: Chunk) -> PageRows | None:
    """Reads the offset index, or returns None if no sound one exists. Decoding checks it again."""
    place = chunk.group, chunk.leaf.number
    at, size = (int(file.footer.numbers(f"offset_index_{x}")[place]) for x in ("at", "bytes"))
    if at <= 0 or size <= 0:
        return None
    try:
        index = Parsed(file.source.read(at, size), _OFFSET_INDEX)
    except Refused:
        return None
    offsets = np.append(index.numbers("offset"), chunk.end)
    first_rows = np.append(index.numbers("first_row"), chunk.rows)
    is_inside = first_rows[0] == 0 and offsets[0] >= chunk.start
    fits = (offsets[:-1] + index.numbers("bytes") <= offsets[1:]).all()
    is_ordered = (offsets[:-1] < offsets[1:]).all() and (first_rows[:-1] < first_rows[1:]).all()
    if not (is_inside and fits and is_ordered):
        return None
    return PageRows(offsets, first_rows, np.ones(len(offsets) - 1, bool))


def data_headers(file: ParquetFile, chunk: Chunk) -> Ints:
    span = np.array([[chunk.start], [chunk.end - chunk.start], [chunk.entries]])
    file.source.prefetch(*span[:2])
    found = headers.read_headers(file.source, *span)
    pages: Ints = found[found[:, headers.TYPE] != PageType.DICTIONARY]
    is_whole = pages[:, headers.ENTRIES].sum() == chunk.entries
    require(is_whole, "its data is damaged: its pages do not hold as many values as it states")
    return pages


def from_headers(file: ParquetFile, chunk: Chunk, found: Ints) -> PageRows | None:
    """Takes rows from the headers, or returns None. Within lists, only version 2 counts rows."""
    is_repeated = chunk.leaf.is_repeated
    rows = found[:, headers.ROWS if is_repeated else headers.ENTRIES]
    is_trusted = not (is_repeated and _SPLITS_ROWS.match(file.footer.writer))
    if not (is_trusted and (rows > 0).all() and rows.sum() == chunk.rows):
        return None
    return from_counts(chunk, found, rows, np.ones(len(rows), bool))._replace(
        is_unproven=is_repeated
    )


def from_counts(chunk: Chunk, found: Ints, rows: Ints, begins_row: NDArray[np.bool_]) -> PageRows:
    is_whole = rows.sum() == chunk.rows and begins_row[0]
    require(is_whole, "its data is damaged: its pages do not hold as many rows as it states")
    end = found[-1, headers.BODY_AT] + found[-1, headers.STORED_BYTES]
    offsets = np.append(found[:, headers.HEADER_AT], end)
    return PageRows(offsets, np.r_[0, rows.cumsum()], begins_row)
