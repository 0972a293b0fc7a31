"""The join step, and the rows that are its other side."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.rows.join import How, JoinPlan, join
from tailrace.kernels.compute.rows.join_plan import NamePairs, added_names, plan_join
from tailrace.kernels.compute.rows.pieces import Pieces
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.source import Source, selected
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.step import Multiplication, Step, schemas_through

MAX_NESTED_JOINS = 32


@dataclass(frozen=True, eq=False)
class Query:
    """An input and its steps, with the options that they were made from."""

    source: Source
    steps: Sequence[Step]
    reading: config.Reading
    configured: Sequence[config.StepOptions]

    @property
    def schema(self) -> pa.Schema | None:
        schemas = schemas_through(self.steps, self.source.schema)
        return schemas[-1] if len(schemas) > len(self.steps) else None

    @property
    def depth(self) -> int:
        """How many joins lie one within another in it."""
        return max((step.depth for step in self.steps if isinstance(step, Join)), default=0)


@dataclass(frozen=True, eq=False)
class Join(Multiplication):
    """The driver knows its other side as a query, and a worker as a table."""

    name: ClassVar[str] = "join"
    too_large: ClassVar[str] = (
        "A join's other side must fit on one device twice over. Make the smaller table the other "
        "side, or filter it and select fewer of its columns"
    )
    on: NamePairs
    how: How
    condition: str | None
    suffix: str
    other: Query | None
    other_schema: pa.Schema | None  # None while a map step hides it
    depth: int
    table: Table | None = None
    # Once it is narrowed: the other side's columns that it uses, and those of its result.
    added: NamePairs | None = None
    kept: tuple[str, ...] | None = None

    @classmethod
    def from_options(cls, options: tuple[config.JoinTerms, Query], folder: Path) -> Self:
        terms, other = options
        if terms.condition is not None:
            sql.parse(terms.condition)
        if other.depth >= MAX_NESTED_JOINS:
            raise UsageError(f"at most {MAX_NESTED_JOINS} joins may lie one within another")
        if any(step.name == "fit" for step in other.steps):
            raise UsageError("its other side cannot have a fit; run that as a job of its own")
        on = tuple(pair for item in terms.on for pair in item.items())
        schema, depth = other.schema, other.depth + 1
        return cls(on, terms.how, terms.condition, terms.suffix, other, schema, depth)

    @property
    def side_names(self) -> tuple[str, ...]:
        return (self.key,)

    @property
    def other_columns(self) -> set[str] | None:
        """Those that it reads, if that is known."""
        if self.added is None:
            return None
        return {*(name for _, name in self.on), *(old for old, _ in self.added)}

    def with_sides(self, tables: Mapping[str, Table]) -> Self:
        table = tables.get(self.key)
        if table is None:
            return self
        return dataclasses.replace(self, table=table, other_schema=table.schema)

    def schema(self, given: pa.Schema) -> pa.Schema | None:
        if self.other_schema is not None:
            return self._plan(given).schema
        selected(given, [name for name, _ in self.on], "its input")
        return None

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        plan = self._plan(given)
        used = {*plan.schema.names, *(plan.condition.named if plan.condition else ())}
        return {*plan.left_keys.named, *used} - {new for _, new in plan.added}

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        plan = self._plan(given)
        kept = tuple(name for name in plan.schema.names if name in wanted)
        used = {*kept, *(plan.condition.named if plan.condition else ())}
        added = tuple((old, new) for old, new in plan.added if new in used)
        return dataclasses.replace(self, added=added, kept=kept)

    def pieces(self, table: Table, max_bytes: int) -> Pieces:
        assert self.table is not None
        return join(self._plan(table.schema), table, self.table, max_bytes)

    def unchanged(self, names: set[str]) -> set[str]:
        return names

    def added_names(self, given: pa.Schema) -> NamePairs:
        """The other side's columns, and what they are called beside its input's."""
        if self.added is not None or self.other_schema is None:
            return self.added or ()
        is_filter = self.how in ("semi", "anti") and self.condition is None
        return () if is_filter else added_names(self.on, self.suffix, given, self.other_schema)

    def _plan(self, given: pa.Schema) -> JoinPlan:
        terms = self.on, self.how, self.condition, self.added_names(given), self.kept
        return plan_join(*terms, given, self.other_schema)
