"""The steps that are written as SQL expressions: filter, derive and aggregate."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import phases
from tailrace.kernels.compute.aggregate.one_pass.plan import RowProgram
from tailrace.kernels.compute.aggregate.plan import Aggregation, parse_value, plan_aggregation
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.binder import condition_program, values_program
from tailrace.kernels.compute.expressions.evaluate import evaluate, filter_rows, result_types
from tailrace.pipeline.inputs.source import selected
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.step import KeepsValues, Reduction, RowStep


@functools.lru_cache(256)
def _require(parse: Callable[[str], object], text: str) -> None:
    """Raises if the text does not parse. Parsing is slow beside a small query, so it is cached."""
    parse(text)


@dataclass(frozen=True, eq=False)
class Filter(KeepsValues, RowStep):
    """Keeps the rows for which a SQL condition is true."""

    name: ClassVar[str] = "filter"
    condition: str
    kept: tuple[str, ...] | None = None  # the columns that later steps use

    @classmethod
    def from_options(cls, options: str, folder: Path) -> Self:
        _require(sql.parse, options)
        return cls(options)

    def schema(self, given: pa.Schema) -> pa.Schema:
        condition_program(self.condition, given)
        return selected(given, self.kept, "its input")

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | set(condition_program(self.condition, given).named)

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        return dataclasses.replace(self, kept=tuple(n for n in given.names if n in wanted))

    def apply(self, table: Table) -> Table:
        return filter_rows(condition_program(self.condition, table.schema), table, self.kept)

    def row_program(self, given: pa.Schema) -> RowProgram:
        return RowProgram(condition_program(self.condition, given), None)


@dataclass(frozen=True, eq=False)
class Derive(RowStep):
    """Adds or replaces columns, each of which is computed by a SQL expression."""

    name: ClassVar[str] = "derive"
    keeps_rows: ClassVar[bool] = True
    values: tuple[tuple[str, str], ...]  # each column's name and SQL

    @classmethod
    def from_options(cls, options: dict[str, str], folder: Path) -> Self:
        for text in options.values():
            _require(sql.parse, text)
        return cls(tuple(options.items()))

    def schema(self, given: pa.Schema) -> pa.Schema:
        fields = {field.name: field for field in (*given, *self._fields(given))}
        return pa.schema(fields.values())

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        # A column that is replaced stays wanted, since the new one takes its place.
        return wanted | set(values_program(self.values, given).named)

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        kept, mentioned = [], set[str]()
        for name, text in reversed(self.values):
            # An entry can use an earlier one's name, in any case.
            if name in wanted or name.lower() in mentioned:
                kept.append((name, text))
                mentioned |= {other.lower() for other in sql.column_names(text)}
        return dataclasses.replace(self, values=tuple(reversed(kept)))

    def apply(self, table: Table) -> Table:
        if not self.values:
            return table
        columns = evaluate(values_program(self.values, table.schema), table)
        return table.with_columns(self._fields(table.schema), columns)

    def row_program(self, given: pa.Schema) -> RowProgram:
        names = tuple(name for name, _ in self.values)
        return RowProgram(values_program(self.values, given), names)

    def unchanged(self, names: set[str]) -> set[str]:
        return names - {name for name, _ in self.values}

    def _fields(self, given: pa.Schema) -> list[pa.Field]:
        types = result_types(values_program(self.values, given), given)
        return [pa.field(name, kind) for (name, _), kind in zip(self.values, types, strict=True)]


@dataclass(frozen=True, eq=False)
class Aggregate(Reduction):
    """Gives a row for each group of `by`, with `values` computed over the group's rows."""

    name: ClassVar[str] = "aggregate"
    too_large: ClassVar[str] = (
        "An aggregate's groups, with the values that it keeps for quantiles and distinct counts, "
        "must fit on one device. Run the job once for each range of a key, or use a coarser key"
    )
    picks_columns: ClassVar[bool] = True
    by: tuple[str, ...]
    values: tuple[tuple[str, str], ...]  # each column's name and SQL
    is_sorted: bool = True  # the SQL planner clears it where the groups' order cannot matter

    @classmethod
    def from_options(cls, options: config.AggregateOptions, folder: Path) -> Self:
        for text in options.values.values():
            _require(parse_value, text)
        return cls(tuple(options.by), tuple(options.values.items()))

    def schema(self, given: pa.Schema) -> pa.Schema:
        return self.plan(given).schema

    def columns(self, given: pa.Schema) -> list[str]:
        return list(dict.fromkeys(self.plan(given).columns))

    def partial(self, table: Table) -> Table:
        return phases.partial(self.plan(table.schema), table)

    def merge(self, given: pa.Schema, partials: Sequence[Table]) -> Table:
        return phases.merge(self.plan(given), partials)

    def finish(self, given: pa.Schema, merged: Table) -> Table:
        return phases.result(self.plan(given), merged, self.is_sorted)

    def plan(self, given: pa.Schema) -> Aggregation:
        return plan_aggregation(self.by, self.values, given)
