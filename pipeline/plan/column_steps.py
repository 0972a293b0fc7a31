"""The steps that choose, name and spread out columns."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate.one_pass.plan import RowProgram
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.rows.join_plan import NamePairs, column_as
from tailrace.kernels.compute.rows.pieces import Pieces
from tailrace.kernels.compute.rows.unnest import unnest, unnested_schema
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.source import selected
from tailrace.pipeline.plan.step import Multiplication, RowStep, Step


@dataclass(frozen=True, eq=False)
class Select(RowStep):
    """Keeps the named columns, in that order."""

    name: ClassVar[str] = "select"
    picks_columns: ClassVar[bool] = True
    keeps_rows: ClassVar[bool] = True
    columns: tuple[str, ...]

    @classmethod
    def from_options(cls, options: list[str], folder: Path) -> Self:
        return cls(tuple(options))

    def schema(self, given: pa.Schema) -> pa.Schema:
        return selected(given, self.columns, "its input")

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(self.columns)

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        return dataclasses.replace(self, columns=tuple(n for n in self.columns if n in wanted))

    def apply(self, table: Table) -> Table:
        return table.select(self.columns)

    def row_program(self, given: pa.Schema) -> RowProgram:
        return RowProgram.renaming((), given)

    def unchanged(self, names: set[str]) -> set[str]:
        return names


@dataclass(frozen=True, eq=False)
class Rename(RowStep):
    """Gives columns new names. `Drop` and `Project` are variants of it."""

    name: ClassVar[str] = "rename"
    keeps_rows: ClassVar[bool] = True
    changes: tuple[tuple[str, str | None], ...]  # each column's new name, or None to drop it
    # Once the step is narrowed, this has the old and new names of the columns that later steps use.
    kept: NamePairs | None = None

    @classmethod
    def from_options(cls, options: Any, folder: Path) -> Self:
        return cls(tuple(options.items()))

    def schema(self, given: pa.Schema) -> pa.Schema:
        return pa.schema(given.field(old).with_name(new) for old, new in self.names(given))

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return {old for old, _ in self.names(given)}

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        kept = tuple((old, new) for old, new in self.names(given) if new in wanted)
        return dataclasses.replace(self, kept=kept)

    def apply(self, table: Table) -> Table:
        columns = [table[old] for old, _ in self.names(table.schema)]
        return Table(table.device, self.schema(table.schema), columns, len(table), table.report)

    def row_program(self, given: pa.Schema) -> RowProgram:
        return RowProgram.renaming(self.names(given), given)

    def names(self, given: pa.Schema) -> NamePairs:
        """Returns the old and the new name of each column of the result."""
        if self.kept is not None:
            return self.kept
        known, changes = Names(given.names), dict(self.changes)
        for name in changes:
            known.index(name, "its input")
        pairs = [(old, new) for old in given.names if (new := changes.get(old, old)) is not None]
        if not pairs:
            raise UsageError("it would leave no column")
        places = Names([new for _, new in pairs]).places
        if repeated := [new for k, (_, new) in enumerate(pairs) if places[new] != k]:
            raise UsageError(f"there would be two columns called {repeated[0]!r}")
        return tuple(pairs)


@dataclass(frozen=True, eq=False)
class Drop(Rename):
    """Removes the named columns."""

    name: ClassVar[str] = "drop"

    @classmethod
    def from_options(cls, options: Any, folder: Path) -> Self:
        return cls(tuple((name, None) for name in options))


@dataclass(frozen=True, eq=False)
class Project(Rename):
    """Selects and renames the columns in `kept`. Only the planner of queries makes this step."""

    name: ClassVar[str] = "select"
    picks_columns: ClassVar[bool] = True


@dataclass(frozen=True, eq=False)
class Unnest(Multiplication):
    """Gives a row for each item of the lists in `columns`."""

    name: ClassVar[str] = "unnest"
    columns: tuple[str, ...]

    @classmethod
    def from_options(cls, options: list[str], folder: Path) -> Self:
        return cls(tuple(options))

    def schema(self, given: pa.Schema) -> pa.Schema:
        return unnested_schema(given, self.columns)

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | set(self.columns)

    def pieces(self, table: Table, max_bytes: int) -> Pieces:
        return unnest(table, self.columns, max_bytes)

    def unchanged(self, names: set[str]) -> set[str]:
        return names - set(self.columns)


@dataclass(frozen=True, eq=False)
class Retype(Step):
    """Casts columns so that the branches of a UNION agree. Only the planner of queries makes it."""

    name: ClassVar[str] = "cast"
    keeps_rows: ClassVar[bool] = True
    fields: tuple[pa.Field, ...]

    @classmethod
    def from_options(cls, options: Any, folder: Path) -> Self:
        return cls(tuple(options))

    def schema(self, given: pa.Schema) -> pa.Schema:
        return pa.schema({field.name: field for field in (*given, *self.fields)}.values())

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | {field.name for field in self.fields}

    def apply(self, table: Table) -> Table:
        b, given = Builder(), table.schema
        terms = [column_as(b, given.field(field.name), field.type) for field in self.fields]
        return table.with_columns(self.fields, evaluate(b.finish(terms), table))

    def unchanged(self, names: set[str]) -> set[str]:
        return names - {field.name for field in self.fields}
