"""The top level of a job."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import pydantic
from pydantic import BeforeValidator

from tailrace.pipeline.job.config.cluster import Cluster
from tailrace.pipeline.job.config.inputs import Input
from tailrace.pipeline.job.config.output import Output
from tailrace.pipeline.job.config.parameters import ParameterName, ParameterOptions
from tailrace.pipeline.job.config.steps import StepOptions
from tailrace.pipeline.job.config.values import (
    Section,
)


def as_input(value: object) -> object:
    """A table of a query may be given as just its path."""
    return value if isinstance(value, dict | Input) else {"path": value}


class Job(Section):
    """A Tailrace job: what it reads, the steps that the rows go through, and where they go."""

    input: Input | None = None
    """The files to read. A job has either this or `sql`."""
    tables: dict[str, Annotated[Input, BeforeValidator(as_input)]] = {}
    """The tables of `sql`, by name. Each is a path, or has the keys of `input`."""
    sql: str | None = None
    """A SELECT in DuckDB's dialect, whose result takes the place of `input`."""
    steps: list[StepOptions] = []
    """What is done to the rows, in order."""
    output: Output | None = None
    """Where the result is written. Without it, the command prints the first rows."""
    cluster: Cluster = Cluster()
    """Where the job runs."""
    on_error: Literal["fail", "skip"] = "fail"
    """`skip` leaves out the partitions and files that fail, and finishes the rest."""
    params: dict[ParameterName, ParameterOptions] = {}
    """Values that each run can give, by name. Each is a default, or has `type` and `default`."""

    @pydantic.model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.input is None) == (self.sql is None):
            raise ValueError("it needs either `input` or `sql`")
        if self.sql is None and self.tables:
            raise ValueError("`tables` are for `sql`, and it has none")
        if self.sql is not None and self.on_error == "skip":
            raise ValueError("`on_error: skip` cannot go with `sql`, where any row may matter")
        return self
