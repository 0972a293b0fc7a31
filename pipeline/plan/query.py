"""Rows that are the result of steps, as a part of a larger plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tailrace.kernels.compute.expressions.program import Program
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.source import Selection, Source, selected
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.step import Step, schemas_through


@dataclass(frozen=True, eq=False)
class Query:
    """An input and its steps, with the options that they were made from, if a user gave them."""

    source: Source
    steps: Sequence[Step]
    reading: config.Reading = field(default_factory=config.Reading)
    configured: Sequence[config.StepOptions] = ()

    @property
    def schema(self) -> pa.Schema | None:
        schemas = schemas_through(self.steps, self.source.schema)
        return schemas[-1] if len(schemas) > len(self.steps) else None

    @property
    def source_rows(self) -> int:
        """Whatever its steps make of them."""
        source = self.source
        return (
            source if isinstance(source, FileSource | SqlSource) else source.select([], [])
        ).rows


@dataclass(frozen=True, eq=False)
class Results:
    """A source that is the results of some queries, end to end: a UNION, or a shared subquery.

    A run computes each query once, and keeps its partitions on the workers until it ends.
    """

    queries: Sequence[Query]
    schema: pa.Schema
    rows: int  # an estimate

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        """It has no partitions until a run has made them."""
        return Selection(selected(self.schema, names, "the subquery"), self.rows, 0, lambda _: ())


@dataclass(frozen=True, eq=False)
class SqlSource:
    """A source that is the result of a SQL query. A plan puts its steps before its own."""

    query: Query
    schema: pa.Schema
    text: str
    parameters: Mapping[str, Any]
    tables: Mapping[str, Query]  # those that it reads

    @property
    def rows(self) -> int:
        """Of all its tables."""
        return sum(table.source_rows for table in self.tables.values())

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        raise NotImplementedError("a plan reads the query's own source")


def has_int96(source: Source) -> bool:
    """Then only a plan can tell the unit of some timestamps."""
    if isinstance(source, SqlSource):
        return any(has_int96(table.source) for table in source.tables.values())
    return isinstance(source, FileSource) and source.has_int96
