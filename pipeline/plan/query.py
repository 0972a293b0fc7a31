"""Queries as parts of a larger plan, and the sources that stand for their results."""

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
        """The number of rows in the source, before any step."""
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
        """The selection has no partitions, since only a run can make them."""
        return Selection(selected(self.schema, names, "the subquery"), self.rows, 0, lambda _: ())


@dataclass(frozen=True, eq=False)
class SqlSource:
    """A source that is the result of a SQL query.

    A plan runs the query's steps before the job's.
    """

    query: Query
    schema: pa.Schema
    text: str
    parameters: Mapping[str, Any]
    tables: Mapping[str, Query]  # the tables that the query reads, by name

    @property
    def rows(self) -> int:
        """The total number of rows in the query's tables."""
        return sum(table.source_rows for table in self.tables.values())

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        raise NotImplementedError("a plan reads the query's own source")


def has_int96(source: Source) -> bool:
    """Whether a file has Parquet's INT96 timestamps, whose unit is only chosen by a plan."""
    if isinstance(source, SqlSource):
        return any(has_int96(table.source) for table in source.tables.values())
    return isinstance(source, FileSource) and source.has_int96
