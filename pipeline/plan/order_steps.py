"""The steps whose result is some of their input's rows, chosen or arranged by order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import slice_rows
from tailrace.kernels.compute import order
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.evaluate import evaluate, result_types
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.few_rows import FEW_ROWS
from tailrace.kernels.compute.order.terms import keys_program, plan_ordering
from tailrace.kernels.compute.rows.distinct import can_tell_apart, distinct_rows
from tailrace.kernels.compute.rows.gather import gathered
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.source import selected
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.step import Reduction, Step


@dataclass(frozen=True, eq=False)
class OfRows(Reduction):
    """A reduction whose partial tables are rows of its input: the keys and the `kept` columns."""

    is_ordered: ClassVar[bool] = True
    may_be_long: ClassVar[bool] = True
    kept: tuple[str, ...] | None = dataclasses.field(default=None, kw_only=True)

    def _key_columns(self, given: pa.Schema) -> Sequence[str]:
        return ()

    def schema(self, given: pa.Schema) -> pa.Schema:
        self._key_columns(given)
        return selected(given, self.kept, "its input")

    def columns(self, given: pa.Schema) -> list[str]:
        used = {*self._key_columns(given), *(given.names if self.kept is None else self.kept)}
        return [name for name in given.names if name in used]

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        return dataclasses.replace(self, kept=tuple(n for n in given.names if n in wanted))

    def merge(self, given: pa.Schema, partials: Sequence[Table]) -> Table:
        return self.partial(concat_tables(partials))

    def finish(self, given: pa.Schema, merged: Table) -> Table:
        return merged if self.kept is None else merged.select(self.kept)


@dataclass(frozen=True, eq=False)
class Sort(OfRows):
    """Orders all rows. With `first_rows`, each partial table keeps only its top rows."""

    name: ClassVar[str] = "sort"
    keeps_count: ClassVar[bool] = True
    too_large: ClassVar[str] = (
        "A sort's rows must fit on one device two to four times over. Select fewer columns, put a "
        "limit after it, or run the job once for each range of the first key"
    )
    terms: tuple[str, ...]
    # A later limit needs only this many rows, so the sort keeps no more.
    first_rows: int | None = None

    @classmethod
    def from_options(cls, options: list[str], folder: Path) -> Self:
        return cls(tuple(options))

    @property
    def gathers(self) -> bool:
        return self.first_rows is None

    def _key_columns(self, given: pa.Schema) -> Sequence[str]:
        return plan_ordering(self.terms, given).values.named

    def partial(self, table: Table) -> Table:
        table = table.select(self.columns(table.schema))
        if self.first_rows is None:
            return table
        keys = plan_ordering(self.terms, table.schema).keys(table)
        return gathered(table, order.first_rows(table.device, keys, len(table), self.first_rows))

    def result(self, given: pa.Schema, partials: Sequence[Table]) -> Table:
        if self.first_rows is not None:
            return super().result(given, partials)

        def whole(names: Sequence[str]) -> Table:
            return concat_tables([partial.select(names) for partial in partials])

        table = whole(self._key_columns(given))
        keys = plan_ordering(self.terms, table.schema).keys(table)
        rows = order.argsort(table.device, keys, len(table))
        fields = self.schema(given)
        # A device puts one long column together at a time, so that it never holds a third copy.
        is_long = table.device and len(table) > FEW_ROWS
        batches = [[name] for name in fields.names] if is_long else [fields.names]
        columns = [column for names in batches for column in gathered(whole(names), rows).columns]
        return Table(table.device, list(fields), columns, len(table))


@dataclass(frozen=True, eq=False)
class Limit(OfRows):
    """Keeps `count` rows, after the first `offset`."""

    name: ClassVar[str] = "limit"
    too_large: ClassVar[str] = (
        "A limit's rows, with those of its offset, must fit on one device three times over. Select "
        "fewer columns, or use a filter"
    )
    count: int
    offset: int

    @classmethod
    def from_options(cls, options: config.LimitOptions, folder: Path) -> Self:
        for key, value in options:
            if isinstance(value, str):
                raise UsageError(f"{key}: {value} is not among the `params` of a job")
        return cls(options.count, options.offset)

    @property
    def gathers(self) -> bool:
        return True

    @property
    def enough_rows(self) -> int:
        return self.offset + self.count

    def partial(self, table: Table) -> Table:
        table = table.select(self.columns(table.schema))
        return slice_rows(table, 0, min(self.enough_rows, len(table)))

    def finish(self, given: pa.Schema, merged: Table) -> Table:
        return slice_rows(merged, min(self.offset, len(merged)), len(merged))


@dataclass(frozen=True, eq=False)
class Distinct(OfRows):
    """Keeps one row for each value of `by`: the first by `order`, and then by the input's."""

    name: ClassVar[str] = "distinct"
    too_large: ClassVar[str] = (
        "The distinct rows must fit on one device, about four times over. Select fewer columns, "
        "or run the job once for each range of a key"
    )
    by: tuple[str, ...]  # if it is empty, all columns are compared
    order: tuple[str, ...]

    @classmethod
    def from_options(cls, options: config.DistinctOptions, folder: Path) -> Self:
        return cls(tuple(options.by or ()), tuple(options.order or ()))

    @property
    def compares_all_columns(self) -> bool:
        return not self.by

    def _key_columns(self, given: pa.Schema) -> Sequence[str]:
        return *self._keys(given).named, *plan_ordering(self.order, given).values.named

    def partial(self, table: Table) -> Table:
        table = table.select(self.columns(table.schema))
        keys = evaluate(self._keys(table.schema), table)
        return distinct_rows(table, keys, plan_ordering(self.order, table.schema).keys(table))

    def _keys(self, given: pa.Schema) -> Program:
        texts = self.by or tuple(given.names)
        program = keys_program(texts, given)
        for text, kind in zip(texts, result_types(program, given), strict=True):
            if not can_tell_apart(kind):
                raise UsageError(f"`{sql.shortened(text)}` is {kind}, which cannot be a key")
        return program


def with_top_rows(steps: Sequence[Step]) -> list[Step]:
    """Returns the steps, with each sort told how many of its rows a later limit can use."""
    found, wanted = list(steps), None
    for place, step in reversed(list(enumerate(steps))):
        if isinstance(step, Sort):
            found[place] = dataclasses.replace(step, first_rows=wanted)
        if not step.keeps_rows:
            wanted = step.enough_rows if isinstance(step, Limit) else None
    return found
