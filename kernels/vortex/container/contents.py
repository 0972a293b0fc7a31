"""A file's table of contents: its schema, its layout tree and where its segments lie.

A job opens a file several times, so the latest are remembered. They are found by the bytes that
they were parsed from, so one can never be out of date.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.chunk_tables import ChunkIndex
from tailrace.kernels.vortex.container.flatbuffer import FlatTable
from tailrace.kernels.vortex.container.schema import parse_dtype
from tailrace.kernels.vortex.limits import MAX_ROWS

LAYOUT_MISMATCH = "its layouts disagree about their row counts or children"
# A file with more metadata takes so long to read that parsing it hardly counts.
MOST_REMEMBERED_BYTES = 512 << 10

_REMEMBERED_FILES = 16
_CHUNKS_PER_LAYOUT = 4
_MAX_IDS = 1 << 16
_SEGMENT = np.dtype([("offset", "<u8"), ("length", "<u4"), ("alignment", "u1"), ("codec", "3u1")])


class Walks(dict[Hashable, Any]):
    """Where columns' rows were last found. It is emptied if it far outgrows the layouts."""

    def __init__(self, layouts: int) -> None:
        self._room = self._most = _CHUNKS_PER_LAYOUT * layouts

    def keep(self, key: Hashable, found: Any, chunks: int) -> None:
        if chunks > self._room:
            self.clear()
            self._room = self._most
        if chunks <= self._room:
            self[key], self._room = found, self._room - chunks


class Contents:
    """The checked metadata of a file of that size. Threads and reads share it: never change it."""

    def __init__(self, schema: bytes, footer: bytes, layout: bytes, file_bytes: int) -> None:
        self.dtype, self.footer = parse_dtype(schema), FlatTable(footer)
        self._read_footer(file_bytes)
        self.layout_bytes = np.frombuffer(layout, np.uint8).copy()
        self.layouts: Ints = trees.flatten_layouts(self.layout_bytes)
        known = self.layouts[:, trees.ID] < len(self.layout_ids)
        require(known, "a layout has an id that the footer does not list")
        row_counts = self.layouts[:, trees.ROWS].view(np.uint64)
        require(row_counts <= MAX_ROWS, f"it claims more than {MAX_ROWS:,} rows")
        self.num_rows, self.walks = int(row_counts[0]), Walks(len(self.layouts))
        self._check_root()

    @functools.cached_property
    def chunk_index(self) -> ChunkIndex:
        flat_id = [*self.layout_ids, "vortex.flat"].index("vortex.flat")
        return ChunkIndex(self.layouts, flat_id, len(self.segment_offsets))

    def _check_root(self) -> None:
        """Checks the root layout now, because counting rows never walks the tree."""
        root = self.layouts[0]
        rows = self.layouts[root[trees.FIRST_CHILD] :][: root[trees.CHILD_COUNT], trees.ROWS]
        match self.layout_ids[root[trees.ID]]:
            case "vortex.flat":
                is_sound = not len(rows) and 0 <= root[trees.ITEMS_AT] < len(self.segment_offsets)
            case "vortex.chunked":
                is_sound = rows.sum() == self.num_rows
            case "vortex.struct":
                has_validity = len(rows) - len(self.dtype.children)
                is_sound = has_validity in (0, 1) and (rows == self.num_rows).all()
            case "vortex.zoned" | "vortex.stats":
                is_sound = len(rows) == 2 and rows[0] == self.num_rows
            case "vortex.dict":
                is_sound = len(rows) == 2 and rows[1] == self.num_rows
            case _:
                is_sound = True  # vortex-data reads it, if it knows it
        require(is_sound, LAYOUT_MISMATCH)

    def _read_footer(self, size: int) -> None:
        footer = self.footer
        require(max(footer.count(0), footer.count(1)) <= _MAX_IDS, "its footer lists too many ids")
        self.layout_ids = [table.string(0) for table in footer.tables(1)]
        segments = np.frombuffer(footer.raw(2, _SEGMENT.itemsize), _SEGMENT)
        self.segment_offsets: Ints = segments["offset"].astype(np.int64)
        self.segment_lengths: Ints = segments["length"].astype(np.int64)
        inside = self.segment_offsets.view(np.uint64) <= size
        inside &= self.segment_offsets + self.segment_lengths <= size
        require(inside, "a segment lies past the end of the file")
        require(segments["codec"] == 0, "a segment is compressed or encrypted as a whole")


_remembered = functools.lru_cache(_REMEMBERED_FILES)(Contents)


def contents_of(schema: bytes, footer: bytes, layout: bytes, file_bytes: int) -> Contents:
    is_small = len(schema) + len(footer) + len(layout) <= MOST_REMEMBERED_BYTES
    return (_remembered if is_small else Contents)(schema, footer, layout, file_bytes)
