"""Inputs that are not files: a table in this process, and partitions that workers hold."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Client

from tailrace.kernels.columns.arrays import as_table, is_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import slice_rows
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.moments.inputs import CELL_COLUMNS, cell_inputs
from tailrace.pipeline.cluster.transport import Kept
from tailrace.pipeline.cluster.watch import lost_partition
from tailrace.pipeline.inputs.partitions import Extent, Sizing
from tailrace.pipeline.inputs.source import Reading, selected


@dataclass(frozen=True, eq=False)
class Batch:
    table: Table
    start: int
    rows: int
    nbytes: int

    @property
    def span(self) -> range:
        return range(self.rows)

    @property
    def home(self) -> object:
        return self  # each is sent to a worker of Dask's choice

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.start + self.rows:,} of the table"

    def then(self, following: object) -> None:
        return None

    def cut(self) -> None:
        return None

    def place(self) -> dict[str, Any]:
        return {"path": None, "start": self.start, "stop": self.start + self.rows}

    def sent(self, client: Client) -> Any:
        # Straight to a worker: in a task's arguments it would pass through the scheduler.
        batch = slice_rows(self.table, self.start, self.start + self.rows)
        return client.scatter([Kept(batch)], hash=False, direct=True)[0]


class MemorySource:
    def __init__(self, given: Any, columns: Sequence[str] | None) -> None:
        """`given` is a table, a mapping of arrays, or an [n, 6] array of cells."""
        if not is_table(given):
            arrays = (numbers.array for numbers in cell_inputs(None, given, None))
            given = dict(zip(CELL_COLUMNS, arrays, strict=True))
        self._table = as_table(None, given)
        self.schema = selected(self._table.schema, columns, "the table")

    def reading(self, names: Sequence[str], conditions: Sequence[Program]) -> Reading:
        table, nowhere = self._table.select(names), np.empty(0, np.int64)
        row_bytes = table.to_arrow().nbytes / max(len(table), 1)

        def partitions(sizing: Sizing) -> list[Batch]:
            spans = list(sizing.cut(Extent(len(table), row_bytes, nowhere, nowhere)))
            return [
                Batch(table, span.start, len(span), int(len(span) * row_bytes))
                for span in spans or [range(0)]
            ]

        return Reading(table.schema, len(table), 0, partitions)


@dataclass(frozen=True, eq=False)
class Held:
    """Rows of a table on a worker, for as long as its future lives."""

    future: Any
    number: int
    span: range
    nbytes: int

    @property
    def rows(self) -> int:
        return len(self.span)

    @property
    def home(self) -> object:
        return self.future.key  # only those that once shared a task can do so again

    def then(self, following: object) -> None:
        return None

    def cut(self) -> None:
        return None

    def __str__(self) -> str:
        return f"persisted partition {self.number}"

    def place(self) -> dict[str, Any]:
        return {"path": None, "start": 0, "stop": self.rows}

    def sent(self, client: Client) -> Any:
        if self.future.status in ("cancelled", "error"):
            raise lost_partition()
        return self.future


def held_partitions(
    future: Any, numbers: Sequence[int], rows: Sequence[int], nbytes: int
) -> list[Held]:
    """Those that a task's table holds, end to end. Each is taken to have `nbytes`."""
    spans = itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(rows)]))
    return [Held(future, number, span, nbytes) for number, span in zip(numbers, spans, strict=True)]


@dataclass(frozen=True)
class HeldSource:
    schema: pa.Schema
    tables: Sequence[Held]

    def futures(self) -> list[Any]:
        """Whole tables that hold all the rows, in order."""
        if any(held.future.status in ("cancelled", "error") for held in self.tables):
            raise lost_partition()
        return list({held.home: held.future for held in self.tables}.values())

    def reading(self, names: Sequence[str], conditions: Sequence[Program]) -> Reading:
        rows = sum(held.rows for held in self.tables)
        return Reading(selected(self.schema, names, "the table"), rows, 0, lambda _: self.tables)
