"""The step that a query's window functions become. Only the planner of queries makes it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.windows.compute import window_columns
from tailrace.kernels.compute.windows.plan import plan_windows
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.plan.order_steps import OfRows


@dataclass(frozen=True, eq=False)
class Window(OfRows):
    """Gives its input's rows in their order, and adds a column for each of its `values`."""

    name: ClassVar[str] = "window"
    keeps_count: ClassVar[bool] = True
    too_large: ClassVar[str] = (
        "The rows of a window function must fit on one device twice over, with some 50 bytes more "
        "for each. Select fewer columns, or run the query once for each range of a PARTITION BY key"
    )
    # Each is a column's name, and the SQL of one call with its OVER clause written out.
    values: tuple[tuple[str, str], ...]

    @classmethod
    def from_options(cls, options: dict[str, str], folder: Path) -> Self:
        return cls(tuple(options.items()))

    @property
    def gathers(self) -> bool:
        return True

    def _key_columns(self, given: pa.Schema) -> Sequence[str]:
        return [name for value in plan_windows(self.values, given) for name in value.columns]

    def schema(self, given: pa.Schema) -> pa.Schema:
        taken = set(given.names)
        for name, _ in self.values:
            if name in taken:
                raise UsageError(f"{name!r} names two columns")
            taken.add(name)
        added = [value.field for value in plan_windows(self.values, given)]
        return pa.schema([*super().schema(given), *added])

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        values = tuple(value for value in self.values if value[0] in wanted)
        return dataclasses.replace(super().narrowed(given, wanted), values=values)

    def partial(self, table: Table) -> Table:
        return table.select(self.columns(table.schema))

    def finish(self, given: pa.Schema, merged: Table) -> Table:
        return self.result(given, [merged])

    def result(self, given: pa.Schema, partials: Sequence[Table]) -> Table:
        table, values = concat_tables(partials), plan_windows(self.values, given)
        columns = window_columns(values, table)
        kept = table if self.kept is None else table.select(self.kept)
        return kept.with_columns([value.field for value in values], columns)
