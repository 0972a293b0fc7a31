"""Builds a job's steps from their options."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.csv_repairs import with_csv_repairs
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.job import config
from tailrace.pipeline.job.lean_imports import show_all_libraries
from tailrace.pipeline.plan.column_steps import Drop, Rename, Select, Unnest
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.moment_steps import Calibrate, Moments, moment_names
from tailrace.pipeline.plan.order_steps import Distinct, Limit, Sort
from tailrace.pipeline.plan.query import Query
from tailrace.pipeline.plan.sql_steps import Aggregate, Derive, Filter
from tailrace.pipeline.plan.step import Step, schemas_through
from tailrace.pipeline.plan.user_steps import Kernel, Map

_KINDS: tuple[type[Step], ...] = (
    *(Filter, Derive, Moments, Calibrate, Map, Kernel, Aggregate),
    *(Select, Drop, Rename, Unnest, Join, Sort, Limit, Distinct),
)
STEPS = {kind.name: kind for kind in _KINDS}


def build_steps(configured: Sequence[config.StepOptions], folder: Path) -> list[Step]:
    return [build_step(step, number, folder) for number, step in enumerate(configured)]


def build_step(
    configured: config.StepOptions, number: int, folder: Path, other: Query | None = None
) -> Step:
    """Builds one step. A join's `other` side is opened from its options, unless it is given."""
    name, options = next(entry for entry in configured if entry[1] is not None)
    if name in STEPS:
        kind = STEPS[name]
    else:
        show_all_libraries()  # the driver needs SciPy, which the command hides at its start
        from tailrace.pipeline.plan.model_steps import Fit, Predict

        kind = Fit if name == Fit.name else Predict
    try:
        if configured.join:
            options = options, other or _opened(configured.join, folder)
        return dataclasses.replace(kind.from_options(options, folder), number=number)
    except UsageError as error:
        raise type(error)(f"steps.{number}.{name}: {error}") from None


def _opened(options: config.JoinOptions, folder: Path) -> Query:
    """Opens a join's other side. A bad file is never skipped, since that could change any row."""
    steps = build_steps(options.steps, folder)
    files = FileSource(options.input, folder, moment_names(steps))
    source = with_csv_repairs(files, lambda found: schemas_through(steps, found.schema))
    return Query(source, steps, options.input, options.steps)
