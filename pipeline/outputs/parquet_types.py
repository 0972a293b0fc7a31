"""Arrow types in Parquet and back.

PyArrow cannot write some types, and writes others that it then cannot read (fixed-size lists under
a null, for one). Which ones depends on its version, so each column's type is tried on a few rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.types import with_large_offsets
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.outputs.samples import sample_table


def storable_schema(schema: pa.Schema) -> pa.Schema:
    """The same, with plain lists for fixed-size ones that would not survive."""
    tried: dict[tuple[pa.DataType, str, bool], pa.DataType] = {}

    def stored(field: pa.Field) -> pa.Field:
        # Types that are equal can still differ in what they call a list's items.
        key = field.type, str(field.type), field.nullable
        if key not in tried:
            tried[key] = _storable(field).type
        return field.with_type(tried[key])

    return pa.schema(map(stored, schema))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast the columns that differ by more than the width of their offsets."""
    fields, columns = list(table.schema), table.columns
    for index, field in enumerate(schema):
        kind = fields[index].type
        if kind != field.type and with_large_offsets(kind) != with_large_offsets(field.type):
            fields[index], columns[index] = field, columns[index].cast(field.type)
    if not columns:
        return table
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


@functools.lru_cache(1024)
def _storable(field: pa.Field) -> pa.Field:
    def short(item: pa.Field, size: int) -> pa.DataType:
        return pa.list_(item, min(size, 2))

    def plain(item: pa.Field, size: int) -> pa.DataType:
        return pa.list_(item)

    if "_union<" in str(field.type):  # the trial itself would abort
        raise UsageError(f"output: Parquet cannot hold column {field.name!r}, which has a union")
    trial = _with_fixed_lists(field, short)
    if not _trial_problem(trial, trial):
        return field
    stored = _with_fixed_lists(field, plain)
    if problem := _trial_problem(trial, stored):
        raise UsageError(
            f"output: Parquet cannot hold column {field.name!r} of {field.type} ({problem}); "
            "leave it out with a select step"
        )
    return stored


def _trial_problem(given: pa.Field, stored: pa.Field) -> str:
    schema, sink = pa.schema([stored]), pa.BufferOutputStream()
    table = sample_table(given)
    try:
        pq.write_table(conform(table, schema), sink)
        conform(pq.ParquetFile(sink.getvalue()).read(), schema)
    except (OSError, pa.ArrowException) as error:
        return str(error)
    return ""


def _with_fixed_lists(field: pa.Field, make: Callable[[pa.Field, int], pa.DataType]) -> pa.Field:
    kind = field.type
    children = [_with_fixed_lists(kind.field(k), make) for k in range(kind.num_fields)]
    if pa.types.is_fixed_size_list(kind):
        kind = make(children[0], kind.list_size)
    elif pa.types.is_map(kind):
        kind = pa.map_(*children[0].type, keys_sorted=kind.keys_sorted)
    elif pa.types.is_list(kind):
        kind = pa.list_(children[0])
    elif pa.types.is_struct(kind):
        kind = pa.struct(children)
    return field.with_type(kind)
