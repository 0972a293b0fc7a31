"""The join step."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.rows.join import FILTERING, JoinPlan, join
from tailrace.kernels.compute.rows.join_plan import JoinTerms, NamePairs, added_names, plan_join
from tailrace.kernels.compute.rows.pieces import Pieces
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.source import selected
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.query import Query
from tailrace.pipeline.plan.step import Multiplication

MAX_NESTED_JOINS = 32


@dataclass(frozen=True, eq=False)
class Join(Multiplication):
    """Joins each partition to a whole table, the join's other side.

    On the driver, `other` is the query that makes that table. A plan replaces it by a `side_name`,
    and on a worker `with_sides` puts in the `table` itself.
    """

    name: ClassVar[str] = "join"
    too_large: ClassVar[str] = (
        "A join's other side must fit on one device with its index, up to four times over. Make "
        "the smaller table the other side, or filter it and select fewer of its columns"
    )
    terms: JoinTerms
    suffix: str
    other: Query | None
    other_schema: pa.Schema | None  # None while a map step hides it
    depth: int = 1  # it counts this join and those nested in its other side
    side_name: str = ""  # the plan sets it
    table: Table | None = None
    # `narrowed` sets these to the other side's columns that are used, and to the result's columns.
    added: NamePairs | None = None
    kept: tuple[str, ...] | None = None

    @classmethod
    def from_options(cls, options: tuple[config.JoinTerms, Query], folder: Path) -> Self:
        terms, other = options
        if terms.condition is not None:
            sql.parse(terms.condition)
        depth = 1 + max((step.depth for step in other.steps if isinstance(step, Join)), default=0)
        if depth > MAX_NESTED_JOINS:
            raise UsageError(f"at most {MAX_NESTED_JOINS} joins may lie one within another")
        if any(step.name == "fit" for step in other.steps):
            raise UsageError("its other side cannot have a fit; run that as a job of its own")
        on = tuple(pair for item in terms.on for pair in item.items())
        return cls(
            JoinTerms(on, terms.how, terms.condition), terms.suffix, other, other.schema, depth
        )

    @property
    def side_names(self) -> tuple[str, ...]:
        return (self.side_name,)

    @property
    def other_columns(self) -> set[str] | None:
        """The columns that the join reads from its other side, or None before it is narrowed."""
        if self.added is None:
            return None
        return {*(name for _, name in self.terms.on), *(old for old, _ in self.added)}

    def with_sides(self, tables: Mapping[str, Table]) -> Self:
        table = tables.get(self.side_name)
        if table is None:
            return self
        return dataclasses.replace(self, table=table, other_schema=table.schema)

    def schema(self, given: pa.Schema) -> pa.Schema | None:
        if self.other_schema is not None:
            return self._plan(given).schema
        selected(given, [name for name, _ in self.terms.on], "its input")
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
        """Returns each added column's name in the other side, and its name in the result."""
        if self.added is not None or self.other_schema is None:
            return self.added or ()
        is_filter = self.terms.how in FILTERING and self.terms.condition is None
        return (
            () if is_filter else added_names(self.terms.on, self.suffix, given, self.other_schema)
        )

    def _plan(self, given: pa.Schema) -> JoinPlan:
        return plan_join(self.terms, self.added_names(given), self.kept, given, self.other_schema)
