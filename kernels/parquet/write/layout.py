"""Where a table's row groups, chunks and pages begin."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.encode.values import Values, cut
from tailrace.kernels.parquet.write.leaves import Leaf, locate_rows
from tailrace.kernels.parquet.write.schema import StoredLeaf
from tailrace.kernels.runtime.device import Device, Ints

GROUP_ROWS = 1 << 20
PAGE_ROWS = 1 << 16
PAGE_BYTES = 1 << 20  # before encoding, and on average: a page ends only where a row does


class Layout:
    """Chunks and data pages in the file's order: by row group, and then by leaf.

    Each array has an item for every leaf, chunk or page, as its name says. The table must not be
    empty.
    """

    def __init__(
        self, device: Device, leaves: Sequence[Leaf], stored: Sequence[StoredLeaf], rows: int
    ) -> None:
        self.leaves = leaves
        # The words of each `Leaf` of leaf.cuh.
        self.leaf_words: Ints = np.array(
            [
                (*Values.of(leaf.values), leaf.kind, own.width)
                for leaf, own in zip(leaves, stored, strict=True)
            ]
        )
        self.leaf_physical: Ints = np.array([own.physical for own in stored])
        self.leaf_stored_width = self.leaf_words[:, -1]

        _, group_starts, self.group_rows = cut(np.array([rows]), GROUP_ROWS)
        chunk_group, self.chunk_leaf = np.divmod(
            np.arange(len(group_starts) * len(leaves)), len(leaves)
        )
        nbytes = np.array([leaf.values.nbytes + leaf.entries.length for leaf in leaves])
        page_rows = np.clip(PAGE_BYTES * rows // nbytes, 1, PAGE_ROWS)[self.chunk_leaf]
        self.page_chunk, self.page_first_row, self.page_rows = cut(
            self.group_rows[chunk_group], page_rows
        )
        self.page_leaf = self.chunk_leaf[self.page_chunk]
        # Chunk k has the pages from edge k up to edge k + 1.
        self.edges: Ints = self.page_chunk.searchsorted(np.arange(len(chunk_group) + 1))

        starts = group_starts[chunk_group][self.page_chunk] + self.page_first_row
        both = np.concatenate([starts, starts + self.page_rows])
        entries, values = locate_rows(device, leaves, np.tile(self.page_leaf, 2), both)
        self.page_first_entry, entry_stops = entries.reshape(2, -1)
        self.page_first_value, value_stops = values.reshape(2, -1)
        self.page_entries = entry_stops - self.page_first_entry
        self.page_values = value_stops - self.page_first_value
        self.chunk_first_value = self.page_first_value[self.edges[:-1]]
        self.chunk_values = self.by_chunk(self.page_values)

    def by_chunk(self, of_pages: Ints) -> Ints:
        """Sums a figure of the pages for each chunk."""
        return np.add.reduceat(of_pages, self.edges[:-1])
