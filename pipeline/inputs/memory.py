"""A table in this process as an input. It goes to the workers in batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.kernels.columns.arrays import is_table
from tailrace.kernels.columns.categorical import marked_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import slice_rows
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments.inputs import CELL_COLUMNS, cell_inputs
from tailrace.pipeline.inputs.partitions import Extent, Sizing
from tailrace.pipeline.inputs.refusals import refuse_lazy_frame, unusable_data
from tailrace.pipeline.inputs.source import Handle, Selection, selected


@dataclass(frozen=True, eq=False)
class Batch:
    """A partition of a table in this process."""

    table: Table
    start: int
    rows: int
    nbytes: int
    handle = None

    @property
    def span(self) -> range:
        return range(self.rows)

    def can_share_task(self, other: object) -> bool:
        return False  # each may be sent to another worker

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.start + self.rows:,} of the table"

    def then(self, following: object) -> None:
        return None

    def cut(self) -> None:
        return None

    def place(self) -> dict[str, Any]:
        return {"path": None, "start": self.start, "stop": self.start + self.rows}

    def sent(self, put: Callable[[Table], Handle]) -> Handle:
        return put(slice_rows(self.table, self.start, self.start + self.rows))


class MemorySource:
    """A table in this process, held in host memory."""

    def __init__(self, given: Any, columns: Sequence[str] | None) -> None:
        """`given` is a table, a mapping of arrays, or an [n, 6] array of cells."""
        if not is_table(given):
            given = _cell_columns(given)
        self._table, self.marks = marked_table(given)
        self.schema = selected(self._table.schema, columns, "the table")

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        table = self._table.select(names)
        row_bytes = table.to_arrow().nbytes / max(len(table), 1)

        def partitions(sizing: Sizing) -> list[Batch]:
            return [
                Batch(table, span.start, len(span), int(len(span) * row_bytes))
                for span in self._spans(sizing, row_bytes) or [range(0)]
            ]

        return Selection(table.schema, len(table), 0, partitions)

    def _spans(self, sizing: Sizing, row_bytes: float) -> list[range]:
        nowhere = np.empty(0, np.int64)
        return list(sizing.cut(Extent(len(self._table), row_bytes, nowhere, nowhere)))


class PartitionedTable(MemorySource):
    """A table in this process with fixed partitions: the rows of a pickled, persisted data set."""

    def __init__(self, table: Table, partition_rows: Sequence[int]) -> None:
        self._table, self.marks, self.schema = table, {}, table.schema
        self._partition_rows = partition_rows

    def _spans(self, sizing: Sizing, row_bytes: float) -> list[range]:
        edges = [0, *itertools.accumulate(self._partition_rows)]
        return list(itertools.starmap(range, itertools.pairwise(edges)))


def _cell_columns(given: object) -> dict[str, Any]:
    refuse_lazy_frame(given)
    try:
        inputs = cell_inputs(None, given, None)
    except UsageError as error:
        raise unusable_data(given, str(error)) from None
    return {name: numbers.array for name, numbers in zip(CELL_COLUMNS, inputs, strict=True)}
