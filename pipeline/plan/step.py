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
    """One entry of a job's `steps`. It is checked on the driver, and applied on the workers.

    The driver builds it `from_options`, and asks each step for its `schema`. It then goes
    backwards, asking what each `needs` for the columns that are wanted, and keeps a `narrowed`
    copy. Workers get that copy and `apply` it to any part of the rows, in any order.

    In every method, `given` is the schema of the step's input.
    """

    name: ClassVar[str]  # its key in a job
    # The step names all its output's columns, so the input files may differ in their other columns.
    picks_columns: ClassVar[bool] = False
    # The step adds a `status` column, whose values the report counts.
    has_statuses: ClassVar[bool] = False
    # The step gives one row for each input row, so a later limit could as well come before it.
    keeps_rows: ClassVar[bool] = False
    # The step gives as many rows as it gets, although a later limit must stay after it.
    keeps_count: ClassVar[bool] = False
    # One table of its result may be far larger than a partition, and is written as several parts.
    may_be_long: ClassVar[bool] = False
    # The step runs a user's code, which could tell where partitions end, so they are not joined.
    sees_partitions: ClassVar[bool] = False
    # This advice is added to the error if the device's memory runs out in the step.
    too_large: ClassVar[str] = ""

    number: int = field(default=0, kw_only=True)  # its place in the job
    is_of_query: bool = field(default=False, kw_only=True)  # the planner of a SQL query made it

    @classmethod
    @abstractmethod
    def from_options(cls, options: Any, folder: Path) -> Self:
        """Builds the step, checking all that needs no schema.

        Users' files are found in `folder`.
        """

    @abstractmethod
    def schema(self, given: pa.Schema) -> pa.Schema | None:
        """Returns the output's schema, or None if only running the step can tell.

        Raises a UsageError if the step does not fit its input.
        """

    @abstractmethod
    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        """Returns the input columns that the `wanted` outputs need. Unknown names are ignored."""

    @abstractmethod
    def apply(self, table: Table) -> Table:
        """Runs on the table's device or, if that is None, on the CPU."""

    def narrowed(self, given: pa.Schema, wanted: set[str]) -> Self:
        """Returns the same step, without the work for output columns that are not `wanted`."""
        return self

    def unchanged(self, names: set[str]) -> set[str]:
        """Returns the columns that keep their values, so a later filter can prune by them."""
        return set()

    @property
    def compares_all_columns(self) -> bool:
        """Whether the step reads every column, even one that only some input files have."""
        return False

    @property
    def side_names(self) -> tuple[str, ...]:
        """The names of the whole tables that it needs beside each partition. See `Stage.sides`."""
        return ()

    def with_sides(self, tables: Mapping[str, Table]) -> Self:
        """Returns the step with its sides' tables put in. A worker calls this before `apply`."""
        return self

    def require_outside(self, output: Path) -> None:  # noqa: B027 - most steps write no file
        """Raises if the step would write a file into the output's folder, which a run replaces."""

    @property
    def digest(self) -> str | None:
        """A hash of any code or model that the options only name, so a resume notices a change."""
        return None

    @property
    def key(self) -> str:
        """The step's name in messages and reports, such as `steps.2.filter`."""
        return "sql" if self.is_of_query else f"steps.{self.number}.{self.name}"


class KeepsValues(Step):
    """A step that may drop rows or add columns, but changes no value."""

    def unchanged(self, names: set[str]) -> set[str]:
        return names


class RowStep(Step):
    """A step that one program can stand for, so that an aggregate's kernel can do its work."""

    @abstractmethod
    def row_program(self, given: pa.Schema) -> RowProgram:
        """Returns the step's work as a program, which need not say which columns are dropped."""


class Measurement(Step):
    """A step that also finds something out about each partition, which goes to the driver."""

    @abstractmethod
    def measure(self, table: Table) -> tuple[Table, Any]:
        """Returns the output table, and a small finding for the partition's `Tally`."""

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
    """A barrier that needs to see each partition only once, such as an aggregate or a sort.

    Each partition gives a `partial` table. `merge` makes one such table of several, in any order
    and grouping, and `finish` turns the last into the result. In `merge`, `finish` and `result`,
    `given` is the schema of just the step's `columns`.
    """

    # If set, only neighbours' partial tables are merged, and they are given in the input's order.
    is_ordered: ClassVar[bool] = False

    @property
    def gathers(self) -> bool:
        """Whether the partial tables are just input rows, and not worth merging early or saving."""
        return False

    @property
    def enough_rows(self) -> int | None:
        """Once the first partial tables have this many rows, no more input is read."""
        return None

    @abstractmethod
    def columns(self, given: pa.Schema) -> list[str]:
        """Returns the input columns that the step reads, each once."""

    @abstractmethod
    def partial(self, table: Table) -> Table: ...

    @abstractmethod
    def merge(self, given: pa.Schema, partials: Sequence[Table]) -> Table: ...

    @abstractmethod
    def finish(self, given: pa.Schema, merged: Table) -> Table: ...

    def result(self, given: pa.Schema, partials: Sequence[Table]) -> Table:
        """Does the last merge and the finish. A step overrides this if it can do both at once."""
        return self.finish(given, self.merge(given, partials) if partials[1:] else partials[0])

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(self.columns(given))

    def apply(self, table: Table) -> Table:
        """Reduces a table that has all the rows."""
        given = table.select(self.columns(table.schema)).schema
        return self.result(given, [self.partial(table)])


def schemas_through(steps: Sequence[Step], schema: pa.Schema) -> list[pa.Schema]:
    """Returns the input's schema and then each step's, as far as they can be known."""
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
    """Warns of each new column whose name differs from another's only in case."""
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
    """Returns the steps narrowed to the columns that are used, and the input columns they read."""
    schemas, narrowed = schemas_through(steps, schema), list(steps)
    wanted = set(schemas[-1].names)
    for place in reversed(range(len(schemas) - 1)):
        given = schemas[place]
        narrowed[place] = steps[place].narrowed(given, wanted)
        wanted = narrowed[place].needs(given, wanted) & set(given.names)
    return narrowed, wanted
