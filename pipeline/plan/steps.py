"""The steps of a job. Each is checked before any data is read, if its input's schema is known."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pyarrow as pa

from tailrace.kernels.columns.table import Table, column_index
from tailrace.kernels.compute.aggregate import phases
from tailrace.kernels.compute.aggregate.plan import Aggregation, parse_value, plan_aggregation
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.binder import condition_program, values_program
from tailrace.kernels.compute.expressions.evaluate import evaluate, filter_rows, result_types
from tailrace.kernels.compute.user_kernel import UserKernel, output_type
from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments.api import moment_fields, with_moments
from tailrace.kernels.moments.inputs import CELL_COLUMNS, require_numbers
from tailrace.kernels.moments.model.api import CALIBRATION_FIELDS, with_calibration
from tailrace.kernels.moments.model.splines import Spline, as_spline
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.pipeline.inputs.source import selected
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.user_function import UserFunction


class Step(ABC):
    name: ClassVar[str]
    # It names all its output's columns, so the input files' others may differ.
    picks_columns: ClassVar[bool] = False

    @abstractmethod
    def schema(self, given: pa.Schema) -> pa.Schema | None:
        """The output's schema, None if only running can tell, or a UsageError."""

    @abstractmethod
    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        """The input columns that it takes to give the `wanted` ones. Other names do no harm."""

    @abstractmethod
    def apply(self, table: Table) -> Table:
        """To any part of the rows, on the table's device or, if that is None, on the CPU."""

    def unchanged(self, names: set[str]) -> set[str]:
        """Those of its input columns that a later filter can prune the input by."""
        return set()

    @property
    def digest(self) -> str | None:
        """Of any code that its options only name, so that a resume notices a change."""
        return None


class _KeepsValues(Step):
    def unchanged(self, names: set[str]) -> set[str]:
        return names


@dataclass(frozen=True)
class Filter(_KeepsValues):
    name: ClassVar[str] = "filter"
    condition: str
    kept: tuple[str, ...] | None = None  # the columns that later steps use

    def schema(self, given: pa.Schema) -> pa.Schema:
        condition_program(self.condition, given)
        return selected(given, self.kept, "its input")

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | set(condition_program(self.condition, given).columns)

    def apply(self, table: Table) -> Table:
        return filter_rows(condition_program(self.condition, table.schema), table, self.kept)


@dataclass(frozen=True)
class Derive(Step):
    name: ClassVar[str] = "derive"
    values: tuple[tuple[str, str], ...]

    def schema(self, given: pa.Schema) -> pa.Schema:
        fields = {field.name: field for field in (*given, *self._fields(given))}
        return pa.schema(fields.values())

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        # A column that is replaced stays wanted, since the new one takes its place.
        return wanted | set(values_program(self.values, given).columns)

    def apply(self, table: Table) -> Table:
        columns = evaluate(values_program(self.values, table.schema), table)
        return table.with_columns(self._fields(table.schema), columns)

    def unchanged(self, names: set[str]) -> set[str]:
        return names - {name for name, _ in self.values}

    def _fields(self, given: pa.Schema) -> list[pa.Field]:
        types = result_types(values_program(self.values, given), given)
        return [pa.field(name, kind) for (name, _), kind in zip(self.values, types, strict=True)]


@dataclass(frozen=True)
class Moments(_KeepsValues):
    name: ClassVar[str] = "moments"
    max_degree: int
    value: bool = False

    def schema(self, given: pa.Schema) -> pa.Schema:
        return _extended(given, CELL_COLUMNS, moment_fields(self.max_degree, self.value))

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | set(CELL_COLUMNS)

    def apply(self, table: Table) -> Table:
        return with_moments(table, self.max_degree, self.value)


@dataclass(frozen=True, eq=False)
class Calibrate(_KeepsValues):
    name: ClassVar[str] = "calibrate"
    q: str
    b: str
    score_warp: Spline
    link_deviation: Spline

    def schema(self, given: pa.Schema) -> pa.Schema:
        return _extended(given, (self.q, self.b), CALIBRATION_FIELDS)

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | {self.q, self.b}

    def apply(self, table: Table) -> Table:
        return with_calibration(table, self.q, self.b, self.score_warp, self.link_deviation)


@dataclass(frozen=True)
class Map(Step):
    name: ClassVar[str] = "map"
    function: UserFunction

    @property
    def digest(self) -> str:
        return self.function.digest()

    def schema(self, given: pa.Schema) -> None:
        return None

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(given.names)

    def apply(self, table: Table) -> Table:
        return self.function(table)


@dataclass(frozen=True)
class Kernel(Step):
    name: ClassVar[str] = "kernel"
    kernel: UserKernel

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.kernel.source.encode()).hexdigest()

    def schema(self, given: pa.Schema) -> pa.Schema:
        return self.kernel.schema(given)

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | set(self.kernel.inputs)

    def apply(self, table: Table) -> Table:
        return self.kernel.apply(table)

    def unchanged(self, names: set[str]) -> set[str]:
        return names - {field.name for field in self.kernel.outputs}


@dataclass(frozen=True)
class Select(_KeepsValues):
    name: ClassVar[str] = "select"
    picks_columns: ClassVar[bool] = True
    columns: tuple[str, ...]

    def schema(self, given: pa.Schema) -> pa.Schema:
        return selected(given, self.columns, "its input")

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(self.columns)

    def apply(self, table: Table) -> Table:
        return table.select(self.columns)


@dataclass(frozen=True)
class Aggregate(Step):
    name: ClassVar[str] = "aggregate"
    picks_columns: ClassVar[bool] = True
    by: tuple[str, ...]
    values: tuple[tuple[str, str], ...]

    def plan(self, given: pa.Schema) -> Aggregation:
        return plan_aggregation(self.by, self.values, given)

    def schema(self, given: pa.Schema) -> pa.Schema:
        return self.plan(given).schema

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(self.plan(given).columns)

    def apply(self, table: Table) -> Table:
        plan = self.plan(table.schema)
        return phases.result(plan, phases.partial(plan, table))


def _extended(given: pa.Schema, numbers: Sequence[str], added: Sequence[pa.Field]) -> pa.Schema:
    for name in numbers:
        require_numbers(given.types[column_index(given.names, name, "its input")], name)
    if taken := [field.name for field in added if field.name in given.names]:
        raise UsageError(
            f"its input already has a column {taken[0]!r}; leave it out with a select step"
        )
    return pa.schema([*given, *added])


def build_step(step: config.StepOptions, number: int, folder: Path) -> Step:
    """Checks what needs no schema. `folder` is where a user's file is looked for."""
    key = f"steps.{number}.{next(name for name, value in step if value is not None)}"
    if step.calibrate:
        options = step.calibrate.model_dump()
        warp, link = (as_spline(options[n], f"{key}.{n}") for n in ("score_warp", "link_deviation"))
        return Calibrate(step.calibrate.q, step.calibrate.b, warp, link)
    try:
        if step.filter is not None:
            sql.parse(step.filter)
            return Filter(step.filter)
        if step.derive:
            for text in step.derive.values():
                sql.parse(text)
            return Derive(tuple(step.derive.items()))
        if step.aggregate:
            for text in step.aggregate.values.values():
                parse_value(text)
            return Aggregate(tuple(step.aggregate.by), tuple(step.aggregate.values.items()))
        if step.kernel:
            return Kernel(_user_kernel(step.kernel, folder))
        if step.map:
            return Map(UserFunction(step.map.function, folder))
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None
    if step.moments:
        return Moments(step.moments.max_degree, step.moments.value)
    assert step.select, f"nothing builds {key}"
    return Select(tuple(step.select))


def _user_kernel(options: config.KernelOptions, folder: Path) -> UserKernel:
    source = sources.load_users(folder / os.path.expanduser(options.source))
    return UserKernel(
        spelling.with_constants(source, options.constants),
        options.name,
        tuple(options.template),
        tuple(options.inputs),
        tuple(options.arguments),
        tuple(pa.field(name, output_type(text)) for name, text in options.outputs.items()),
        options.block,
        options.shared,
    )


def moment_names(steps: Sequence[Step]) -> set[str]:
    """The columns that moments steps add, and that their input must therefore lack."""
    found = (step for step in steps if isinstance(step, Moments))
    return {field.name for step in found for field in moment_fields(step.max_degree, step.value)}


def schemas_through(steps: Sequence[Step], schema: pa.Schema) -> list[pa.Schema]:
    """The input's schema and then each step's, as far as they can be known."""
    schemas = [schema]
    for number, step in enumerate(steps):
        try:
            found = step.schema(schemas[-1])
        except UsageError as error:
            raise UsageError(f"steps.{number}.{step.name}: {error}") from None
        if found is None:
            break
        schemas.append(found)
    return schemas
