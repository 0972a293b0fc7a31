"""Which rows of a file a condition can be true in, by its row groups' and pages' statistics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.columns.ranges import flagged, intersection, rows_before
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.parquet import statistics
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.page_index import Chunks, locate_pages, page_statistics
from tailrace.kernels.runtime.device import Ints

# Each range costs a read some work. So pages are left out only in a file's widest gaps, and only in
# those that have so many stored bytes or, in a small read, that share of its rows.
_MOST_GAPS = 1024
_LEAST_GAP_BYTES, _LEAST_GAP_SHARE = 64 << 10, 1 / 64


def pruned(
    file: ParquetFile, columns: Sequence[int], rows: range, conditions: Sequence[Program]
) -> tuple[Sequence[range], int]:
    """What is left of the rows to read, and how many bytes of those columns that saves."""
    footer, leaves = file.footer, file.footer.leaves_of(columns)
    names = {name for program in conditions for name in program.columns}
    tested = statistics.testable_leaves(
        footer, names & {file.schema.field(k).name for k in columns}
    )
    found = {name: statistics.of_row_groups(footer, leaf) for name, leaf in tested.items()}
    kept = intersection([rows], flagged(*possible_zones(conditions, found), rows.stop))
    (groups,) = np.nonzero(np.diff(rows_before(kept, footer.edges)))
    stated = page_statistics(file, _chunks(groups, np.array([*tested.values()], np.int64)))
    if stated:
        indexed = ((name, leaf) for name, leaf in tested.items() if leaf in stated)
        found |= {name: statistics.trusted(footer, leaf, stated[leaf]) for name, leaf in indexed}
        row_bytes = footer.numbers("stored_bytes")[:, leaves].sum() / footer.edges[-1]
        least = min(_LEAST_GAP_BYTES / max(row_bytes, 1e-9), sum(map(len, kept)) * _LEAST_GAP_SHARE)
        kept = _by_pages(kept, conditions, found, least)
    if kept == [rows]:
        return kept, 0
    return kept, _stored_bytes(file, leaves, [rows]) - _stored_bytes(file, leaves, kept)


def _by_pages(
    kept: Sequence[range], conditions: Sequence[Program], found: dict[str, Statistics], least: float
) -> Sequence[range]:
    """Without the gaps of at least so many rows in which the conditions cannot hold."""
    zones, is_possible = possible_zones(conditions, found)
    if is_possible.all():
        return kept
    edges = np.union1d(zones, [end for rows in kept for end in (rows.start, rows.stop)])
    is_kept = np.diff(rows_before(kept, edges)) > 0
    is_gap = is_kept & ~is_possible[zones.searchsorted(edges[:-1], "right") - 1]
    is_read = is_kept & ~_wide(is_gap, np.diff(edges), least)
    return flagged(edges[:-1], is_read, int(edges[-1]))


def _wide(is_gap: NDArray[np.bool_], rows: Ints, least: float) -> NDArray[np.bool_]:
    """Which zones lie in a run of gaps that is worth leaving out."""
    runs = np.cumsum(np.diff(is_gap, prepend=False))
    widths = np.bincount(runs, rows * is_gap)
    is_wide = widths >= least
    is_wide[np.argsort(-widths, kind="stable")[_MOST_GAPS:]] = False
    return is_gap & is_wide[runs]


def _stored_bytes(file: ParquetFile, leaves: Ints, ranges: Sequence[range]) -> int:
    """Of the chunks that have those rows, without any pages that an index shows to have none."""
    footer = file.footer
    counts = np.diff(rows_before(ranges, footer.edges))
    pages = locate_pages(
        file, _chunks(np.flatnonzero((counts > 0) & (counts < footer.rows)), leaves)
    )
    is_unread = rows_before(ranges, pages.starts) == rows_before(ranges, pages.stops)
    chunks = footer.numbers("stored_bytes")[counts > 0][:, leaves]
    return int(chunks.sum() - pages.stored_bytes[is_unread].sum())


def _chunks(groups: Ints, leaves: Ints) -> Chunks:
    return Chunks(groups.repeat(len(leaves)), np.tile(leaves, len(groups)))
