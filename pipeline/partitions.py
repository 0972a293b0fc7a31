"""Cutting files into row ranges, one per task."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tailrace.pipeline.sources import InputFile

# A task costs milliseconds of overhead, so spreading the work stops at this size.
MIN_SPREAD_ROWS = 1 << 16


class Partition(NamedTuple):
    path: str
    start: int
    stop: int

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.stop:,} of {self.path}"


def plan_partitions(
    files: Sequence[InputFile],
    workers: int,
    max_bytes: int,
    added_row_bytes: int = 0,
    max_rows: int | None = None,
) -> list[Partition]:
    """Partitions of at most `max_rows` or, without that, `max_bytes` and enough for all workers."""
    spread = max(math.ceil(sum(file.rows for file in files) / workers), MIN_SPREAD_ROWS)
    partitions: list[Partition] = []
    for file in files:
        limit = max_rows or max(int(max_bytes / max(file.row_bytes + added_row_bytes, 1)), 1)
        partitions += _cut(file, max_rows or min(spread, limit), limit)
    # Even no rows make one part, which carries the schema.
    return partitions or [Partition(files[0].path, 0, 0)]


def _cut(file: InputFile, target: int, limit: int) -> Iterator[Partition]:
    """A chunk that is cut is read twice, so cut where most columns start a new one."""
    start, longest = 0, min(limit, target + target // 4)
    while start < file.rows:
        stop = file.rows
        if stop - start > longest:
            window = np.searchsorted(
                file.chunk_starts, [start + target // 2, start + longest], "right"
            )
            rows, votes = file.chunk_starts[slice(*window)], file.chunks_starting[slice(*window)]
            stop = start + target
            if len(rows):
                best = rows[votes == votes.max()]
                stop = int(best[np.argmin(abs(best - stop))])
        yield Partition(file.path, start, stop)
        start = stop
