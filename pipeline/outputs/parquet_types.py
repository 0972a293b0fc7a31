"""Arrow types in Parquet and back.

PyArrow cannot write some types, and writes others that it then cannot read (fixed-size lists under
a null, for one). Which ones depends on its version, so each column's type is tried on a few rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.types import storage_type, with_large_offsets
from tailrace.kernels.errors import UsageError

_TRIAL_ROWS = 8


def storable_schema(schema: pa.Schema) -> pa.Schema:
    """The same, with plain lists for fixed-size ones that would not survive."""
    return pa.schema(map(_storable, schema))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast the columns that differ by more than the width of their offsets."""
    for index, field in enumerate(schema):
        if with_large_offsets(table[index].type) != with_large_offsets(field.type):
            table = table.set_column(index, field, table[index].cast(field.type))
    return table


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
    table = pa.Table.from_arrays([_sample(given, _TRIAL_ROWS, 1)], schema=pa.schema([given]))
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


def _sample(field: pa.Field, rows: int, depth: int) -> pa.Array:
    """Zeros, with a null at every level that allows one."""
    kind = storage_type(field.type)
    if pa.types.is_null(kind):
        return pa.nulls(rows)
    valid = (np.arange(rows) % _TRIAL_ROWS != depth % _TRIAL_ROWS) | (not field.nullable)
    data = [pa.py_buffer(bytes(32 * (rows + 1)))] * (kind.num_buffers - 1)
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        data = [pa.py_buffer(np.r_[0, np.cumsum(valid)].astype(np.int32))]
    child_rows = rows * getattr(kind, "list_size", 1)
    children = [_sample(kind.field(k), child_rows, depth + 1) for k in range(kind.num_fields)]
    buffers = [pa.array(valid).buffers()[1] if field.nullable else None, *data]
    array = pa.Array.from_buffers(kind, rows, buffers, children=children)
    return array if kind == field.type else pa.ExtensionArray.from_storage(field.type, array)
