"""One schema for partitions whose types may differ, as they can after a user's function."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_arrow, concat_tables
from tailrace.kernels.columns.conform import conformed, conformed_arrow
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.widening import common_column
from tailrace.kernels.errors import FunctionError


def result_schema(parts: Sequence[tuple[int, pa.Schema]]) -> pa.Schema:
    """Returns the schema of a result, given each part's row count and schema.

    A function that is given no rows often cannot tell their types, so empty parts are ignored.
    """
    filled = [schema for rows, schema in parts if rows]
    return functools.reduce(common_schema, filled or [parts[0][1]])


def joined(tables: Sequence[Table]) -> Table:
    """Concatenates tables after casting them to their common schema."""
    if len(tables) == 1:
        return tables[0]
    schema = result_schema([(len(table), table.schema) for table in tables])
    return concat_tables([conformed(table, schema) for table in tables])


def joined_arrow(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    filled = [table for table in tables if len(table)] or tables[:1]
    return concat_arrow([conformed_arrow(table, schema) for table in filled])


def common_schema(a: pa.Schema, b: pa.Schema) -> pa.Schema:
    if a == b:
        return a
    fields = [common_column(x, y) for x, y in zip(a, b, strict=False)]
    if a.names != b.names or any(field is None for field in fields):
        first, second = (", ".join(f"{f.name}: {f.type}" for f in schema) for schema in (a, b))
        raise FunctionError(
            f"a map step must give every partition the same columns; one has {first} "
            f"and another has {second}"
        )
    return pa.schema(fields)
