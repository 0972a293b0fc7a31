"""A data set as a stream of Arrow record batches in host memory.

The workers download each partition, so the reading process needs no GPU. They stay about one
partition each ahead of the reader, and nothing is kept of a partition that has been handed over.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.types import map_children
from tailrace.kernels.errors import DataError, FunctionError
from tailrace.pipeline.execute.executor import Executor
from tailrace.pipeline.outputs.sinks import Fetch, Outcome
from tailrace.pipeline.plan.agreement import result_schema
from tailrace.pipeline.runner import ALL_ROWS, Run

# After a map step, this much is held back at most while a column's type is still unknown.
_LOOKAHEAD_BYTES = 64 << 20


class _PassOn(Fetch):
    """Sends each table to the driver, whose record of the run then keeps none of its rows."""

    def commit(self, outcomes: Mapping[int, Outcome], are_partitions: bool) -> dict[int, Outcome]:
        return {number: outcome._replace(first_rows=None) for number, outcome in outcomes.items()}


def batch_reader(
    run: Run, executor: Executor, on_report: Callable[[dict[str, Any]], None]
) -> pa.RecordBatchReader:
    """Nothing runs before the first batch is asked for, unless a map step hides the schema."""
    tables, schema, first = _tables(run, executor, on_report), run.plan.schema, list[pa.Table]()
    if schema is None:
        schema, first = _look_ahead(tables)
    return pa.RecordBatchReader.from_batches(schema, _batches(iter(first), tables, schema))


def _tables(
    run: Run, executor: Executor, on_report: Callable[[dict[str, Any]], None]
) -> Generator[pa.Table, None, None]:
    ending = run.in_order(executor, _PassOn(ALL_ROWS), len(executor.workers), on_report)
    with contextlib.closing(ending):
        for outcome, _, _ in ending:
            yield outcome.first_rows


def _look_ahead(tables: Iterable[pa.Table]) -> tuple[pa.Schema, list[pa.Table]]:
    """The schema of a function's results, and the tables that were read to learn it."""
    first: list[pa.Table] = []
    for table in tables:
        if len(table) or not first:
            first.append(table)
            schema = result_schema([(len(each), each.schema) for each in first])
        is_untyped = pa.null() in schema.types and sum(t.nbytes for t in first) < _LOOKAHEAD_BYTES
        if len(table) and not is_untyped:
            break
    return pa.schema(map(_nullable, schema)), first


def _nullable(field: pa.Field) -> pa.Field:
    """Later partitions may have nulls where the first ones declare none."""
    kind = field.type
    if pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, _nullable(kind.item_field), keys_sorted=kind.keys_sorted)
    elif kind.num_fields and not pa.types.is_union(kind):
        kind = map_children(kind, _nullable)
    return field.with_type(kind).with_nullable(True)


def _batches(
    first: Iterator[pa.Table], rest: Generator[pa.Table, None, None], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    with contextlib.closing(rest):
        for table in filter(len, itertools.chain(first, rest)):
            _require_types(table, schema)
            yield from _conformed_batches(table, schema)


def _require_types(table: pa.Table, schema: pa.Schema) -> None:
    for promised, found in zip(schema, table.schema, strict=True):
        if pa.types.is_null(promised.type) and not pa.types.is_null(found.type):
            raise FunctionError(
                f"column {found.name!r} had only nulls of no type when the stream began, and is "
                f"now {found.type}; have the map step give it that type in every partition"
            )


def _conformed_batches(table: pa.Table, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """A stream's types cannot change, so a table that needs 64-bit offsets is given in halves."""
    conformed = conformed_arrow(table, schema)
    if conformed.schema == schema:
        yield from conformed.to_batches()
    elif len(table) == 1:
        name = next(a.name for a, b in zip(schema, conformed.schema, strict=True) if a != b)
        raise DataError(f"a value of column {name!r} is too large for a stream; use to_arrow()")
    else:
        for half in np.array_split(np.arange(len(table)), 2):
            yield from _conformed_batches(table.take(half), schema)
