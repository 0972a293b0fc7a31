"""Reads the rows that a selective filter leaves of a task's partitions together.

A read of a few rows is nearly all planning, which takes as long for one partition as for several.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tailrace.kernels.errors import TailraceError
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.filter_first import Sifted
from tailrace.pipeline.plan.faults import explained
from tailrace.pipeline.plan.work import Work

Piece = TypeVar("Piece")


def sifted(
    work: Work, pairs: Sequence[tuple[Piece, Any]], piece_of: Callable[[str, range], Piece]
) -> Iterator[tuple[Piece, Any]]:
    """Yields the pairs of a piece and its source, or fewer that give the same filtered rows."""
    device = device_for(work.backend)
    sees_partitions = any(step.sees_partitions for step in work.steps)
    for number, group in itertools.groupby(pairs, lambda pair: _sieved_file(pair[1])):
        run = list(group)
        if number is None or device is None or sees_partitions or not _is_worth_sifting(run):
            yield from run
            continue
        for source in _joined(device, [partition for _, partition in run]):
            left = source.left if isinstance(source, Sifted) else source
            yield piece_of(str(left), left.span), source


def _sieved_file(source: object) -> int | None:
    return source.number if isinstance(source, FilePartition) and source.sieve else None


def _is_worth_sifting(run: Sequence[tuple[object, FilePartition]]) -> bool:
    """Whether to sift these partitions together. A lone partition sifts itself as it loads."""
    sieve, rows = run[0][1].sieve, [partition.rows for _, partition in run]
    return bool(sieve and rows[1:] and all(rows) and sum(rows) >= sieve.least_rows)


def _joined(
    device: Device, partitions: Sequence[FilePartition]
) -> Iterator[Sifted | FilePartition]:
    """Sifts the partitions, and joins what is left of neighbours.

    No result has more rows than the largest partition, so each fits in memory if that would.
    """
    most_rows = max(partition.rows for partition in partitions)
    waiting: Sifted | None = None
    for partition in partitions:
        found = _sifted_or_none(device, partition)
        if waiting and found and (both := waiting.then(found, most_rows)):
            waiting = both
            continue
        if waiting:
            yield waiting
        waiting = found if found and found.left.rows < partition.rows else None
        if waiting is None:
            yield found or partition
    if waiting:
        yield waiting


def _sifted_or_none(device: Device, partition: FilePartition) -> Sifted | None:
    """Returns None after a failure, since the usual load can retry, split, or name the cause."""
    assert partition.sieve
    with contextlib.suppress(TailraceError), explained(), stopwatch.stage("decode"):
        return partition.sieve.sift(device, partition)
    return None
