"""The steps that integrate over cells: moments and calibrate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments.api import moment_fields, with_moments
from tailrace.kernels.moments.inputs import CELL_COLUMNS, require_numbers
from tailrace.kernels.moments.model.api import CALIBRATION_FIELDS, with_calibration
from tailrace.kernels.moments.model.splines import Spline, as_spline
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.step import KeepsValues, Step


@dataclass(frozen=True, eq=False)
class Moments(KeepsValues):
    """Adds the moments of each row's cell, and a status."""

    name: ClassVar[str] = "moments"
    keeps_count: ClassVar[bool] = True
    has_statuses: ClassVar[bool] = True
    max_degree: int
    value: bool = False

    @classmethod
    def from_options(cls, options: config.MomentsOptions, folder: Path) -> Self:
        return cls(options.max_degree, options.value)

    def schema(self, given: pa.Schema) -> pa.Schema:
        return _extended(given, CELL_COLUMNS, moment_fields(self.max_degree, self.value))

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | set(CELL_COLUMNS)

    def apply(self, table: Table) -> Table:
        return with_moments(table, self.max_degree, self.value)


@dataclass(frozen=True, eq=False)
class Calibrate(KeepsValues):
    """Adds each row's calibrated intercept, its derivatives, and a status."""

    name: ClassVar[str] = "calibrate"
    keeps_count: ClassVar[bool] = True
    has_statuses: ClassVar[bool] = True
    q: str
    b: str
    score_warp: Spline
    link_deviation: Spline

    @classmethod
    def from_options(cls, options: config.CalibrateOptions, folder: Path) -> Self:
        given = options.model_dump()
        warp, link = (as_spline(given[name], name) for name in ("score_warp", "link_deviation"))
        return cls(options.q, options.b, warp, link)

    def schema(self, given: pa.Schema) -> pa.Schema:
        return _extended(given, (self.q, self.b), CALIBRATION_FIELDS)

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | {self.q, self.b}

    def apply(self, table: Table) -> Table:
        return with_calibration(table, self.q, self.b, self.score_warp, self.link_deviation)


def moment_names(steps: Sequence[Step]) -> set[str]:
    """Returns the columns that moments steps add, and that their input must therefore lack."""
    found = (step for step in steps if isinstance(step, Moments))
    return {field.name for step in found for field in moment_fields(step.max_degree, step.value)}


def _extended(given: pa.Schema, numbers: Sequence[str], added: Sequence[pa.Field]) -> pa.Schema:
    for name in numbers:
        require_numbers(given.types[Names(given.names).index(name, "its input")], name)
    if taken := [field.name for field in added if field.name in given.names]:
        raise UsageError(
            f"its input already has a column {taken[0]!r}; leave it out with a select step"
        )
    return pa.schema([*given, *added])
