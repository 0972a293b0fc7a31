"""The steps of a job. Each is checked against a schema before any data is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import pyarrow as pa

from tailrace.kernels.columns.table import Table, column_index
from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments.api import moment_fields, with_moments
from tailrace.kernels.moments.inputs import CELL_COLUMNS, require_numbers
from tailrace.kernels.moments.model.api import CALIBRATION_FIELDS, with_calibration
from tailrace.kernels.moments.model.splines import Spline, as_spline
from tailrace.pipeline import config


class Step(Protocol):
    name: ClassVar[str]

    @property
    def added_row_bytes(self) -> int: ...

    def needs(self, wanted: set[str] | None) -> set[str] | None:
        """The input columns that it takes to give the `wanted` ones; None is all of them."""

    def schema(self, given: pa.Schema) -> pa.Schema:
        """The output's schema, or a UsageError."""

    def apply(self, table: Table) -> Table: ...


@dataclass(frozen=True)
class Moments:
    name: ClassVar[str] = "moments"
    max_degree: int
    value: bool = False

    @property
    def added_row_bytes(self) -> int:
        return 8 * (self.max_degree + 1 + self.value) + 1

    def needs(self, wanted: set[str] | None) -> set[str] | None:
        # A column that clashes with one of ours stays wanted, so that `schema` reports it.
        return None if wanted is None else wanted | set(CELL_COLUMNS)

    def schema(self, given: pa.Schema) -> pa.Schema:
        return _extended(given, CELL_COLUMNS, moment_fields(self.max_degree, self.value))

    def apply(self, table: Table) -> Table:
        return with_moments(table, self.max_degree, self.value)


@dataclass(frozen=True, eq=False)
class Calibrate:
    name: ClassVar[str] = "calibrate"
    q: str
    b: str
    score_warp: Spline
    link_deviation: Spline
    added_row_bytes: int = 25

    def needs(self, wanted: set[str] | None) -> set[str] | None:
        return None if wanted is None else wanted | {self.q, self.b}

    def schema(self, given: pa.Schema) -> pa.Schema:
        return _extended(given, (self.q, self.b), CALIBRATION_FIELDS)

    def apply(self, table: Table) -> Table:
        return with_calibration(table, self.q, self.b, self.score_warp, self.link_deviation)


def _extended(given: pa.Schema, numbers: Sequence[str], added: Sequence[pa.Field]) -> pa.Schema:
    for name in numbers:
        require_numbers(given.types[column_index(given.names, name, "its input")], name)
    if taken := [field.name for field in added if field.name in given.names]:
        raise UsageError(
            f"its input already has a column {taken[0]!r}; leave it out with a select step"
        )
    return pa.schema([*given, *added])


@dataclass(frozen=True)
class Select:
    name: ClassVar[str] = "select"
    columns: tuple[str, ...]
    added_row_bytes: int = 0

    def needs(self, wanted: set[str] | None) -> set[str] | None:
        return set(self.columns)

    def schema(self, given: pa.Schema) -> pa.Schema:
        return pa.schema(given[column_index(given.names, n, "its input")] for n in self.columns)

    def apply(self, table: Table) -> Table:
        return table.select(self.columns)


def build_steps(configured: Sequence[config.Step]) -> tuple[Step, ...]:
    return tuple(_build(step, f"steps.{number}") for number, step in enumerate(configured))


def _build(step: config.Step, key: str) -> Step:
    if step.moments:
        return Moments(step.moments.max_degree, step.moments.value)
    if step.calibrate:
        options = step.calibrate.model_dump()
        warp, link = (
            as_spline(options[name], f"{key}.calibrate.{name}")
            for name in ("score_warp", "link_deviation")
        )
        return Calibrate(step.calibrate.q, step.calibrate.b, warp, link)
    return Select(tuple(step.select or ()))


def needed_columns(steps: Sequence[Step]) -> set[str] | None:
    wanted = None
    for step in reversed(steps):
        wanted = step.needs(wanted)
    return wanted


def output_schema(steps: Sequence[Step], schema: pa.Schema) -> pa.Schema:
    for number, step in enumerate(steps):
        try:
            schema = step.schema(schema)
        except UsageError as error:
            raise UsageError(f"steps.{number}.{step.name}: {error}") from None
    return schema
