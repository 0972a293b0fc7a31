"""Counting a data set's rows with as little work as its steps allow."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tailrace.pipeline.plan.order_steps import Limit
from tailrace.pipeline.plan.query import Query, Results, SqlSource
from tailrace.pipeline.plan.sql_steps import Aggregate
from tailrace.pipeline.plan.step import Step


def known_rows(query: Query, source_rows: Callable[[Query], int]) -> int | None:
    """The number of rows that metadata implies, or None if the steps must run to find it."""
    source = query.source
    rows: int | None
    if isinstance(source, SqlSource):
        rows = known_rows(source.query, source_rows)
    elif isinstance(source, Results):
        parts = [known_rows(part, source_rows) for part in source.queries]
        rows = None if None in parts else sum(filter(None, parts))
    else:
        rows = source_rows(query)
    for step in query.steps:
        if isinstance(step, Aggregate) and not step.by:
            rows = 1
        elif isinstance(step, Limit) and rows is not None:
            rows = min(max(rows - step.offset, 0), step.count)
        elif not _keeps_count(step):
            rows = None
    return rows


def current_rows(query: Query) -> int:
    """The rows of its source. It checks that files have not changed since they were opened."""
    return query.source.select([], []).rows


def without_idle_steps(query: Query) -> Query:
    """Drops the last steps while they cannot change the count, such as a sort of all the rows."""
    steps, source = list(query.steps), query.source
    while steps and _keeps_count(steps[-1]):
        steps.pop()
    if not steps and isinstance(source, SqlSource):
        inner = without_idle_steps(source.query)
        schema = source.schema if inner.schema is None else inner.schema
        source = dataclasses.replace(source, query=inner, schema=schema)
    return Query(source, steps, query.reading, query.configured[: len(steps)])


def _keeps_count(step: Step) -> bool:
    return step.keeps_rows or step.keeps_count
