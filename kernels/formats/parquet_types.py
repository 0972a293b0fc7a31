"""Choosing the Arrow types under which columns are stored in Parquet.

PyArrow cannot write some types, and writes others that it then cannot read (fixed-size lists under
a null, for one). Which ones depends on its version, so each column's type is tried on a few rows.
"""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.types import storage_type, with_large_offsets
from tailrace.kernels.errors import UsageError
from tailrace.kernels.formats.samples import once_for_each_type, sample_table


def storable_schema(schema: pa.Schema) -> pa.Schema:
    """Returns the schema, with plain lists for fixed-size ones that PyArrow cannot read back."""
    return pa.schema(field.with_type(_storable_type(field)) for field in schema)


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


@once_for_each_type
def _storable_type(field: pa.Field) -> pa.DataType:
    def short(item: pa.Field, size: int) -> pa.DataType:
        return pa.list_(item, min(size, 2))

    def plain(item: pa.Field, size: int) -> pa.DataType:
        return pa.list_(item)

    trial = _with_fixed_lists(field, short)
    if not _trial_problem(trial, trial):
        return field.type
    stored = _with_fixed_lists(field, plain)
    if problem := _trial_problem(trial, stored):
        raise UsageError(
            f"output: Parquet cannot hold column {field.name!r} of {field.type} ({problem}); "
            "leave it out with a select step"
        )
    return stored.type


def _trial_problem(given: pa.Field, stored: pa.Field) -> str:
    if problem := _fatal_problem(stored.type):
        return problem
    schema, sink = pa.schema([stored]), pa.BufferOutputStream()
    table = sample_table(given)
    try:
        pq.write_table(conform(table, schema), sink)
        conform(pq.ParquetFile(sink.getvalue()).read(), schema)
    except (OSError, pa.ArrowException) as error:
        return str(error)
    return ""


def _fatal_problem(arrow_type: pa.DataType) -> str:
    """Returns why a type must not even be tried, if PyArrow would crash on it, or else ""."""
    kind = storage_type(arrow_type)
    if pa.types.is_union(kind):
        return "it has a union"
    if pa.types.is_dictionary(kind):  # any other dictionary has been decoded by now
        return "it has a dictionary in an extension type"
    if pa.types.is_fixed_size_list(kind) and not kind.list_size:
        return "it has lists of size 0"
    problems = (_fatal_problem(kind.field(k).type) for k in range(kind.num_fields))
    return next(filter(None, problems), "")


def _with_fixed_lists(field: pa.Field, make: Callable[[pa.Field, int], pa.DataType]) -> pa.Field:
    """Rebuilds every fixed-size list with `make`. An extension type that changes is dropped."""
    kind = storage_type(field.type)
    children = [_with_fixed_lists(kind.field(k), make) for k in range(kind.num_fields)]
    if pa.types.is_fixed_size_list(kind):
        kind = make(children[0], kind.list_size)
    elif pa.types.is_map(kind):
        kind = pa.map_(*children[0].type, keys_sorted=kind.keys_sorted)
    elif pa.types.is_list(kind):
        kind = pa.list_(children[0])
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(children[0])
    elif pa.types.is_struct(kind):
        kind = pa.struct(children)
    return field if kind == storage_type(field.type) else field.with_type(kind)
