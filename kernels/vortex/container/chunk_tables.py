"""Tables of a column's chunks, and the index of a file from which they are cut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.vortex.container.trees import ID, ITEMS_AT, ROWS

# A chunk table has a column for each chunk, and these rows: the chunk's segment and its number of
# rows; how many rows to skip and to take, and where in the column they go; and, if the chunk holds
# codes, its range of the column's dictionary.
SEGMENT, LENGTH, SKIP, TAKE, OUT_ROW, VALUES_START, VALUES_LENGTH = range(7)

# A placing is a range of a layout's rows (start, stop), and the row of the column where they go.
Placing: TypeAlias = tuple[int, int, int]


class ChunkIndex:
    """A file's layouts as one table, from which the chunks of a column are cut without a loop.

    Siblings are neighbours in a flattened tree, so a layout's children are a range of nodes.
    """

    def __init__(self, nodes: Ints, flat_id: int, segment_count: int) -> None:
        # The table has each layout as a whole chunk, placed as if all the file's layouts lay end to
        # end.
        table = self._table = np.zeros((VALUES_LENGTH + 1, len(nodes) + 1), np.int64)
        segments = table[SEGMENT, :-1] = nodes[:, ITEMS_AT]
        rows = table[LENGTH, :-1] = table[TAKE, :-1] = nodes[:, ROWS]
        self._edges = table[OUT_ROW]
        rows.cumsum(out=self._edges[1:])
        require(self._edges >= 0, "its layouts claim more rows than can be counted")
        is_listed = segments.view(np.uint64) < segment_count
        self._is_chunk = ((nodes[:, ID] == flat_id) & is_listed & (rows > 0)).tobytes()

    def row_count(self, first: int, end: int) -> int:
        return int(self._edges.item(end) - self._edges.item(first))

    def are_chunks(self, first: int, end: int) -> bool:
        """Whether each of those layouts is flat, and has rows and a segment."""
        return 0 not in self._is_chunk[first:end]

    def whole(self, first: int, end: int, out_row: int) -> Ints:
        """A chunk table for all the rows of those layouts, placed from `out_row` on."""
        table = self._table[:, first:end].copy()
        table[OUT_ROW] += out_row - self._edges.item(first)
        return table

    def parts(self, first: int, end: int, placings: Sequence[Placing]) -> tuple[Ints, Ints]:
        """A chunk table with a column for each placing in each layout; and each column's node."""
        starts, stops, out_rows = np.array(placings).T
        edges = self._edges[first : end + 1] - self._edges.item(first)
        firsts = edges.searchsorted(starts, "right") - 1
        counts = edges[:-1].searchsorted(stops) - firsts
        own = np.arange(len(placings)).repeat(counts)
        children = np.arange(len(own)) + (firsts + counts - counts.cumsum())[own]
        nodes, starts, child_starts = first + children, starts[own], edges[children]
        table, begins = self._table.take(nodes, 1), np.maximum(starts, child_starts)
        table[SKIP] = begins - child_starts
        table[TAKE] = np.minimum(stops[own], edges[children + 1]) - begins
        table[OUT_ROW] = out_rows[own] + begins - starts
        return table, nodes
