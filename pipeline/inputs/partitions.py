"""Cutting inputs into partitions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A task costs milliseconds of overhead, so spreading the work stops at this size.
MIN_SPREAD_ROWS = 1 << 16
# The most that one read of several files decodes. A column of more might need 64-bit offsets.
JOINED_BYTES = 1 << 30
# A worker holds a few partitions at once, and the scratch space for encoding one.
_GPU_PARTITION_BYTES = 1 << 30
_GPU_PARTITION_SHARE = 16
_FUSED_PARTITION_SHARE = 8  # steps that are fused into an aggregate's kernel copy no rows
_LIMIT_SHARE = 8
_CPU_PARTITION_BYTES = 256 << 20
_MOST_ROWS = 2**31 - 1  # kernels number the rows of a group, a join or a sort in 32 bits
_NOWHERE = np.empty(0, np.int64)


class Extent(NamedTuple):
    """The rows that are to be read from one input, numbered from 0."""

    # An estimate of a decoded row's size.
    rows: int
    row_bytes: float  # decoded; an estimate
    chunk_starts: NDArray[np.int64]  # the rows at which some column starts a chunk, ascending
    chunks_starting: NDArray[np.int64]  # how many columns start a chunk at each
    joinable_rows: int = 0  # the most that one read should take for several partitions
    stored_row_bytes: float = 0  # only worked out where a filter may make use of it

    @classmethod
    def unchunked(cls, rows: int, row_bytes: float) -> Extent:
        return cls(rows, row_bytes, _NOWHERE, _NOWHERE, rows)

    @classmethod
    def of_blocks(cls, rows: NDArray[np.int64], row_bytes: float, joinable_rows: int) -> Extent:
        """Makes an extent from the number of rows to be read of each block, such as a row group."""
        if len(rows) == 1:
            return cls(rows.item(), row_bytes, _NOWHERE, _NOWHERE, joinable_rows)
        rows = rows[rows > 0]
        starts = np.cumsum(rows) - rows
        return cls(int(rows.sum()), row_bytes, starts, np.ones_like(rows), joinable_rows)


class Sizing(NamedTuple):
    """The rule for cutting inputs into partitions.

    A partition has at most `max_rows`. Without that, it has at most `max_bytes`, and is small
    enough for all workers to get some rows.
    """

    total_rows: int
    workers: int
    max_bytes: int
    added_row_bytes: int = 0
    max_rows: int | None = None

    def lengths(self, row_bytes: Any) -> tuple[Any, Any]:
        """Returns the rows that a partition aims for, and the most that it may have.

        `row_bytes` is a number or an array.
        """
        if self.max_rows:
            return self.max_rows, self.max_rows
        fitting = self.max_bytes / np.maximum(row_bytes + self.added_row_bytes, 1)
        limit = np.maximum(np.minimum(np.floor(fitting), _MOST_ROWS), 1)
        target = np.minimum(max(math.ceil(self.total_rows / self.workers), MIN_SPREAD_ROWS), limit)
        return target, np.minimum(limit, target + target // 4)

    def cut(self, extent: Extent) -> Iterator[range]:
        """Yields the rows of each partition.

        A chunk that is cut is read twice, so cuts go where most columns start a new one.
        """
        start, (target, longest) = 0, map(int, self.lengths(extent.row_bytes))
        while start < extent.rows:
            stop = extent.rows
            if stop - start > longest:
                ends = [start + target // 2, start + longest]
                window = slice(*np.searchsorted(extent.chunk_starts, ends, "right"))
                rows, votes = extent.chunk_starts[window], extent.chunks_starting[window]
                stop = start + target
                if len(rows):
                    best = rows[votes == votes.max()]
                    stop = int(best[np.argmin(abs(best - stop))])
            yield range(start, stop)
            start = stop


def partition_bytes(
    gpu_memory: int | None, limit: int | None, aggregates: bool, is_fused: bool = False
) -> int:
    share = _FUSED_PARTITION_SHARE if is_fused else _GPU_PARTITION_SHARE
    size = gpu_memory // share if gpu_memory else _CPU_PARTITION_BYTES
    size = size if aggregates else min(size, _GPU_PARTITION_BYTES)
    return min(size, limit // _LIMIT_SHARE) if limit else size
