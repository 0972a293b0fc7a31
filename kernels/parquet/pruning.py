"""Which rows of a file a condition can be true in, by its row groups' and pages' statistics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.columns.ranges import flagged, intersection, rows_before
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import possible_zones
from tailrace.kernels.parquet import statistics
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.page_index import Chunks, locate_pages, page_statistics
from tailrace.kernels.runtime.device import Ints

# Each range of rows costs a read some work. So pages are left out only in a file's widest gaps, and
# a gap must have this many stored bytes or, in a small read, this share of the rows.
_MOST_GAPS = 1024
_LEAST_GAP_BYTES, _LEAST_GAP_SHARE = 64 << 10, 1 / 64
_SAMPLED_GROUPS = 4


def pruned(
    file: ParquetFile, columns: Sequence[int], rows: range, conditions: Sequence[Program]
) -> tuple[Sequence[range], int]:
    """Returns the rows that are left to read, and how many stored bytes pruning saves."""
    pruner = _Pruner(file, columns, conditions)
    kept = pruner.by_row_groups(rows)
    if kept != [rows] or pruner.pages_may_help(rows):
        kept = pruner.by_pages(kept)
    return kept, 0 if kept == [rows] else pruner.stored_bytes([rows]) - pruner.stored_bytes(kept)


class _Pruner:
    def __init__(
        self, file: ParquetFile, columns: Sequence[int], conditions: Sequence[Program]
    ) -> None:
        footer, names = file.footer, file.schema.names
        self._file, self._footer, self._conditions = file, footer, conditions
        self._leaves = footer.leaves_of(columns)
        named = {name for program in conditions for name in program.columns}
        self._tested = statistics.testable_leaves(footer, named & {names[k] for k in columns})
        self._of_groups = {
            name: statistics.of_row_groups(footer, leaf) for name, leaf in self._tested.items()
        }

    def by_row_groups(self, rows: range) -> Sequence[range]:
        zones, is_possible = possible_zones(self._conditions, self._of_groups)
        return intersection([rows], flagged(zones, is_possible, int(self._footer.edges[-1])))

    def pages_may_help(self, rows: range) -> bool:
        """Samples a few row groups to see whether reading all pages' statistics may pay.

        This is for rows whose row groups all survive, since their many pages usually do too.
        """
        groups = self._groups([rows])
        if len(groups) <= 2 * _SAMPLED_GROUPS:
            return True
        sampled = groups[np.linspace(0, len(groups) - 1, _SAMPLED_GROUPS, dtype=int)]
        return not self._possible_pages(sampled)[1].all()

    def by_pages(self, kept: Sequence[range]) -> Sequence[range]:
        zones, is_possible = self._possible_pages(self._groups(kept))
        if is_possible.all():
            return kept
        footer = self._footer
        row_bytes = max(footer.numbers("stored_bytes")[:, self._leaves].sum(), 1) / footer.edges[-1]
        least = min(_LEAST_GAP_BYTES / row_bytes, sum(map(len, kept)) * _LEAST_GAP_SHARE)
        edges = np.union1d(zones, [end for rows in kept for end in (rows.start, rows.stop)])
        is_kept = np.diff(rows_before(kept, edges)) > 0
        is_gap = is_kept & ~is_possible[zones.searchsorted(edges[:-1], "right") - 1]
        return flagged(edges[:-1], is_kept & ~_wide(is_gap, np.diff(edges), least), int(edges[-1]))

    def stored_bytes(self, ranges: Sequence[range]) -> int:
        """Sums the chunks that have those rows, less the pages that an index shows to have none."""
        footer = self._footer
        counts = np.diff(rows_before(ranges, footer.edges))
        partly_read = np.flatnonzero((counts > 0) & (counts < footer.rows))
        pages = locate_pages(self._file, _chunks(partly_read, self._leaves))
        is_unread = rows_before(ranges, pages.starts) == rows_before(ranges, pages.stops)
        chunks = footer.numbers("stored_bytes")[counts > 0][:, self._leaves]
        return int(chunks.sum() - pages.stored_bytes[is_unread].sum())

    def _possible_pages(self, groups: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """Works like `possible_zones`, with the statistics of those row groups' pages."""
        leaves = np.array([*self._tested.values()], np.int64)
        if not (stated := page_statistics(self._file, _chunks(groups, leaves))):
            return np.zeros(1, np.int64), np.ones(1, bool)
        of_pages = {
            name: statistics.trusted(self._footer, leaf, stated[leaf])
            for name, leaf in self._tested.items()
            if leaf in stated
        }
        return possible_zones(self._conditions, self._of_groups | of_pages)

    def _groups(self, ranges: Sequence[range]) -> Ints:
        return np.flatnonzero(np.diff(rows_before(ranges, self._footer.edges)))


def _wide(is_gap: NDArray[np.bool_], rows: Ints, least: float) -> NDArray[np.bool_]:
    """Which zones lie in a run of gaps that is worth leaving out."""
    runs = np.cumsum(np.diff(is_gap, prepend=False))
    widths = np.bincount(runs, rows * is_gap)
    is_wide = widths >= least
    is_wide[np.argsort(-widths, kind="stable")[_MOST_GAPS:]] = False
    return np.asarray(is_gap & is_wide[runs])


def _chunks(groups: Ints, leaves: Ints) -> Chunks:
    return Chunks(groups.repeat(len(leaves)), np.tile(leaves, len(groups)))
