"""What every step offers, and what a plan works out from a list of them."""

from __future__ import annotations

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate.one_pass.plan import RowProgram
from tailrace.kernels.compute.rows.pieces import Pieces
from tailrace.kernels.errors import UsageError


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """One entry of a job's `steps`. It is checked on the driver, and applied on the workers."""

    name: ClassVar[str]  # its key in a job
    # It names all its output's columns, so the input files' others may differ.
    picks_columns: ClassVar[bool] = False
    # It adds a `status` column, whose values the report counts.
    has_statuses: ClassVar[bool] = False
    # It gives one row for each that it is given, so a later limit could as well come before it.
    keeps_rows: ClassVar[bool] = False
    # One table of its result may be far larger than a partition, and is written as several parts.
    may_be_long: ClassVar[bool] = False
    # What an error adds if the device's memory runs out in it.
    too_large: ClassVar[str] = ""

    number: int = field(default=0, kw_only=True)  # its place in the job
    is_of_query: bool = field(default=False, kw_only=True)  # the planner of a SQL query made it

    @classmethod
    @abstractmethod
    def from_options(cls, options: Any, folder: Path) -> Self:
        """Checks what needs no schema. `folder` is where a user's file is looked for."""

    @abstractmethod
    def schema(self, given: pa.Schema) -> pa.Schema | None:
        """The output's schema, or None if only running can tell. A misfit is a UsageError."""

    @abstractmethod
    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        """The input columns that it takes to give the `wanted` ones. Other names do no harm."""

    @abstractmethod
    def apply(self, table: Table) -> Table:
        """Runs on the table's device or, if that is None, on the CPU."""

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        """The same step, without the work for output columns that are not `wanted`."""
        return self

    def unchanged(self, names: set[str]) -> set[str]:
        """Those of its input columns that a later filter can prune the input by."""
        return set()

    @property
    def compares_all_columns(self) -> bool:
        """Then a column that only some of the input files have must not be left out silently."""
        return False

    @property
    def side_names(self) -> tuple[str, ...]:
        """The whole tables that it needs beside each partition. See `Stage.sides`."""
        return ()

    def with_sides(self, tables: Mapping[str, Table]) -> Self:
        """On a worker, before it is applied: the step with those tables at hand."""
        return self

    def require_outside(self, output: Path) -> None:  # noqa: B027 - most steps write no file
        """Refuses to write a file of its own in the output's folder, which a run replaces."""

    @property
    def digest(self) -> str | None:
        """A hash of any code that its options only name, so that a resume notices a change."""
        return None

    @property
    def key(self) -> str:
        """How messages and reports name it."""
        return "sql" if self.is_of_query else f"steps.{self.number}.{self.name}"


class RowStep(Step):
    """A step that one program can stand for, so that an aggregate's kernel can do its work."""

    @abstractmethod
    def row_program(self, given: pa.Schema) -> RowProgram:
        """It need not say which columns the step drops."""


class Measurement(Step):
    """A step that also finds something out about each partition, which goes to the driver."""

    @abstractmethod
    def measure(self, table: Table) -> tuple[Table, Any]:
        """The output, and a small finding for the partition's `Tally`."""

    def apply(self, table: Table) -> Table:
        return self.measure(table)[0]


class Multiplication(Step):
    """A step that may give many rows for one. Later steps then take its result piece by piece."""

    may_be_long: ClassVar[bool] = True

    @abstractmethod
    def pieces(self, table: Table, max_bytes: int) -> Pieces: ...

    def apply(self, table: Table) -> Table:
        (whole,) = self.pieces(table, sys.maxsize)
        return whole.make()


class Barrier(Step):
    """A step whose result is one table that depends on all the rows. It ends a stage."""


class Reduction(Barrier):
    """A barrier that needs to see each partition only once.

    Each partition gives a partial table. Those are merged in any order and grouping, and the last
    is finished. In each method, `given` is the schema of the step's `columns` in its input.
    """

    # Only neighbours' partial tables are merged, and they are given in the input's order.
    is_ordered: ClassVar[bool] = False

    @property
    def gathers(self) -> bool:
        """Its partial tables are just rows of its input, which are not worth merging or saving."""
        return False

    @property
    def enough_rows(self) -> int | None:
        """Once the first partial tables have this many rows, no more input is read."""
        return None

    @abstractmethod
    def columns(self, given: pa.Schema) -> list[str]:
        """The input columns that it reads, each once."""

    @abstractmethod
    def partial(self, table: Table) -> Table: ...

    @abstractmethod
    def merge(self, given: pa.Schema, partials: Sequence[Table]) -> Table: ...

    @abstractmethod
    def finish(self, given: pa.Schema, merged: Table) -> Table: ...

    def result(self, given: pa.Schema, partials: Sequence[Table]) -> Table:
        """The last merge and the finish, which some can do better in one."""
        return self.finish(given, self.merge(given, partials) if partials[1:] else partials[0])

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(self.columns(given))

    def apply(self, table: Table) -> Table:
        """For a table that has all the rows."""
        given = table.select(self.columns(table.schema)).schema
        return self.result(given, [self.partial(table)])


def schemas_through(steps: Sequence[Step], schema: pa.Schema) -> list[pa.Schema]:
    """The input's schema and then each step's, as far as they can be known."""
    schemas = [schema]
    for step in steps:
        try:
            found = step.schema(schemas[-1])
        except UsageError as error:
            raise UsageError(f"{step.key}: {error}") from None
        if found is None:
            break
        schemas.append(found)
    return schemas


def keeps_all_columns(steps: Sequence[Step]) -> bool:
    """Whether the result depends on every column of the input, even one that no step names."""
    deciding = (step for step in steps if step.picks_columns or step.compares_all_columns)
    return next((step.compares_all_columns for step in deciding), True)


def warn_of_alike_names(where: str, before: pa.Schema, after: pa.Schema) -> None:
    """For each new column whose name differs from another's only in case."""
    old, names = set(before.names), Names(after.names)
    for name in after.names:
        if name not in old and (others := [other for other in names.alike(name) if other != name]):
            old.update(others)
            warnings.warn(
                f"{where}: there are now two columns, {others[0]!r} and {name!r}, which other "
                "engines confuse; to replace a column, spell its name exactly",
                stacklevel=4,
            )


def without_unused_columns(steps: Sequence[Step], schema: pa.Schema) -> tuple[list[Step], set[str]]:
    """The steps, making and copying only what is used later; and the input columns they read."""
    schemas, narrowed = schemas_through(steps, schema), list(steps)
    wanted = set(schemas[-1].names)
    for place in reversed(range(len(schemas) - 1)):
        given = schemas[place]
        narrowed[place] = steps[place].narrowed(given, wanted)
        wanted = narrowed[place].needs(given, wanted) & set(given.names)
    return narrowed, wanted
