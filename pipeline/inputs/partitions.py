"""Cutting inputs into partitions, and sharing tasks among small ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from tailrace.pipeline.inputs.source import Partition

# A task costs milliseconds of overhead, so spreading the work stops at this size.
MIN_SPREAD_ROWS = 1 << 16
# A worker holds a few partitions at once, and a host copy of one while it writes.
_GPU_PARTITION_BYTES = 1 << 30
_GPU_PARTITION_SHARE = 16
_LIMIT_SHARE = 8
_CPU_PARTITION_BYTES = 256 << 20
_JOINED_SHARE = 4
_SHARED_BYTES = 32 << 20
_SHARED_PARTITIONS = 128
_LEAST_TASKS_PER_WORKER = 8


class Extent(NamedTuple):
    """The rows that are to be read from one input, numbered from 0."""

    rows: int
    row_bytes: float  # decoded; an estimate
    chunk_starts: NDArray[np.int64]  # ascending
    chunks_starting: NDArray[np.int64]  # how many columns start a chunk at each
    joinable_rows: int = 0  # the most that one read should take for several partitions


class Sizing(NamedTuple):
    """Partitions of at most `max_rows` or, without that, `max_bytes` and enough for all workers."""

    total_rows: int
    workers: int
    max_bytes: int
    added_row_bytes: int = 0
    max_rows: int | None = None

    def cut(self, extent: Extent) -> Iterator[range]:
        """A chunk that is cut is read twice, so cut where most columns start a new one."""
        row_bytes = max(extent.row_bytes + self.added_row_bytes, 1)
        limit = self.max_rows or max(int(self.max_bytes / row_bytes), 1)
        spread = max(math.ceil(self.total_rows / self.workers), MIN_SPREAD_ROWS)
        target = self.max_rows or min(spread, limit)
        start, longest = 0, min(limit, target + target // 4)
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


def partition_bytes(gpu_memory: int | None, limit: int | None, aggregates: bool) -> int:
    size = gpu_memory // _GPU_PARTITION_SHARE if gpu_memory else _CPU_PARTITION_BYTES
    size = size if aggregates else min(size, _GPU_PARTITION_BYTES)
    return min(size, limit // _LIMIT_SHARE) if limit else size


def joined_reads(partitions: Sequence[Partition], workers: int, memory: int) -> list[list[int]]:
    """Their numbers, by task, for a job that only keeps what it reads.

    If all fit easily, neighbours are read as one, and so planned once.
    """
    share = sum(partition.nbytes for partition in partitions) // workers + len(partitions)
    groups: list[list[int]] = []
    joined = None
    for number, partition in enumerate(partitions):
        joined = joined and joined.then(partition)
        if not (joined and joined.nbytes <= share <= memory // _JOINED_SHARE):
            groups.append([])
            joined = partition
        groups[-1].append(number)
    return groups


def shared_tasks(partitions: Mapping[int, Partition], sizing: Sizing) -> list[list[int]]:
    """Their numbers, by task. Small neighbours share one, if there are plenty for every worker."""
    most = min(len(partitions) // (sizing.workers * _LEAST_TASKS_PER_WORKER), _SHARED_PARTITIONS)
    groups: list[list[int]] = []
    room = -1
    for number, partition in partitions.items():
        size = partition.nbytes + partition.rows * sizing.added_row_bytes
        if (
            size > room
            or len(groups[-1]) >= most
            or partitions[groups[-1][0]].home != partition.home
        ):
            groups.append([])
            room = min(sizing.max_bytes, _SHARED_BYTES)
        groups[-1].append(number)
        room -= size
    return groups
