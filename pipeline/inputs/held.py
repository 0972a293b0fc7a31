"""Persisted partitions as an input.

A task that keeps its tables joins them end to end, and leaves that one table on its worker. The
driver has only the executor's handle of it. The table lives until the last data set or result with
that handle is dropped.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.take import SHARED_ROW_MULTIPLE
from tailrace.kernels.compute.expressions.program import Program
from tailrace.pipeline.inputs.source import Handle, Selection, selected


@dataclass(frozen=True, eq=False)
class Held:
    """One partition: a span of the rows of a table on a worker."""

    handle: Handle
    number: int
    span: range
    nbytes: int

    @property
    def rows(self) -> int:
        return len(self.span)

    def __str__(self) -> str:
        return f"persisted partition {self.number}"

    def can_share_task(self, other: Held) -> bool:
        return other.handle is self.handle

    def then(self, following: object) -> None:
        return None

    def cut(self) -> None:
        return None

    def place(self) -> dict[str, Any]:
        return {"path": None, "start": 0, "stop": self.rows}

    def sent(self, put: object) -> Handle:
        return self.handle


def held_partitions(
    handle: Handle, numbers: Sequence[int], rows: Sequence[int], nbytes: int
) -> list[Held]:
    """Returns the partitions that lie end to end in a task's table. Each counts as `nbytes`."""
    spans = itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(rows)]))
    return [Held(handle, number, span, nbytes) for number, span in zip(numbers, spans, strict=True)]


def with_neighbours_joined(partitions: Sequence[Held]) -> list[Held]:
    """Joins partitions that lie side by side in one table, which then loads without a copy."""
    found: list[Held] = []
    for held in partitions:
        last = found[-1] if found else None
        if last and last.handle is held.handle and last.span.stop == held.span.start:
            span = range(last.span.start, held.span.stop)
            found[-1] = Held(last.handle, last.number, span, last.nbytes + held.nbytes)
        else:
            found.append(held)
    return found


def cut_to_size(partitions: Sequence[Held], max_bytes: int) -> list[Held]:
    """Cuts up partitions of over `max_bytes`, so that later jobs can take them piece by piece."""
    found: list[Held] = []
    for held in partitions:
        handle, span, nbytes = held.handle, held.span, held.nbytes
        count = max(min(-(-nbytes // max_bytes), len(span)), 1)
        for part in even_parts(span, count):
            found.append(Held(handle, len(found), part, nbytes // count))
    return found


def even_parts(span: range, count: int) -> list[range]:
    """Cuts rows into 1 to `count` parts, at places where `shared_rows` needs no copy."""
    rows = -(-len(span) // count) or 1
    rows += -rows % SHARED_ROW_MULTIPLE
    return [span[start : start + rows] for start in range(0, len(span) or 1, rows)]


@dataclass(frozen=True)
class HeldSource:
    """The partitions that a run has left on its workers, in order."""

    schema: pa.Schema
    partitions: Sequence[Held]

    def __deepcopy__(self, memo: object) -> HeldSource:
        return self  # the tables never change, and their handles cannot be copied

    def handles(self) -> list[Handle]:
        """Returns the handle of each table that holds some of the rows, in order."""
        return list({id(held.handle): held.handle for held in self.partitions}.values())

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        schema = selected(self.schema, names, "the table")
        rows = sum(held.rows for held in self.partitions)
        return Selection(schema, rows, 0, lambda _: self.partitions)
