"""Sets of rows as ascending ranges that do not overlap."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def part_of(ranges: Sequence[range], start: int, stop: int) -> list[range]:
    """Slices the rows of the ranges as if they were one list, from `start` to `stop`."""
    parts = []
    for rows in ranges:
        if part := rows[max(start, 0) : max(stop, 0)]:
            parts.append(part)
        start, stop = start - len(rows), stop - len(rows)
    return parts


def merged(ranges: Sequence[range]) -> list[range]:
    """Returns the same rows, with ranges that touch joined into one."""
    found: list[range] = []
    for rows in ranges:
        touches = found and found[-1].stop == rows.start
        found.append(range(found.pop().start, rows.stop) if touches else rows)
    return found


def intersection(a: Sequence[range], b: Sequence[range]) -> list[range]:
    overlaps = (range(max(x.start, y.start), min(x.stop, y.stop)) for x in a for y in b)
    return [rows for rows in overlaps if rows]


def between(ranges: Sequence[range], start: int, stop: int) -> list[range]:
    """Returns the parts of the ranges between the row numbers `start` and `stop`, by bisection."""
    first = bisect.bisect_right(ranges, start, key=lambda rows: rows.stop)
    last = bisect.bisect_left(ranges, stop, key=lambda rows: rows.start)
    return intersection(ranges[first:last], [range(start, stop)])


def flagged(starts: NDArray[np.int64], flags: NDArray[np.bool_], rows: int) -> list[range]:
    """Returns the rows of the flagged sections. A section runs from its start to the next one."""
    edges = np.append(starts, rows)[np.flatnonzero(np.diff(np.r_[False, flags, False]))].tolist()
    return [range(*pair) for pair in zip(edges[::2], edges[1::2], strict=True) if pair[0] < pair[1]]


class CountedRanges:
    """Ranges held as arrays, so that many rows can be looked up at once."""

    def __init__(self, ranges: Sequence[range]) -> None:
        self.ranges = [rows for rows in ranges if rows]
        # An empty range comes first, so that every row has one at or before it.
        self._starts = np.array([0, *(rows.start for rows in self.ranges)], np.int64)
        self._lengths = np.array([0, *map(len, self.ranges)], np.int64)
        self._earlier = self._lengths.cumsum() - self._lengths
        self.starts, self.lengths = self._starts[1:], self._lengths[1:]
        self.count = int(self._lengths.sum())

    def before(self, points: NDArray[np.int64]) -> NDArray[np.int64]:
        """Counts, for each point, the rows of the ranges that lie before it."""
        last = self._starts.searchsorted(points, "right") - 1
        within = np.minimum(points - self._starts[last], self._lengths[last])
        counts: NDArray[np.int64] = self._earlier[last] + within
        return counts


def rows_before(ranges: Sequence[range], points: NDArray[np.int64]) -> NDArray[np.int64]:
    return CountedRanges(ranges).before(points)
