"""Casting a table to a schema that holds the same values in another representation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns import take
from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import (
    offset_width,
    plain_type,
    storage_type,
    with_children,
    with_large_offsets,
)
from tailrace.kernels.columns.upload import upload_column
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.device import Device


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Returns the schema without metadata, and with dictionaries, runs and views decoded."""
    return pa.schema(pa.field(f.name, plain_type(f.type), f.nullable) for f in schema)


def conformed_arrow(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Selects and casts the schema's columns. Offsets stay at 64 bits where 32 are too few."""
    if not schema.names:
        return table.select([])
    columns = [_cast_named(table[field.name], field) for field in schema]
    fields = (field.with_type(column.type) for field, column in zip(schema, columns, strict=True))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def conformed(table: Table, schema: pa.Schema) -> Table:
    if not len(table) and table.schema != schema:
        return empty_table(table.device, schema).with_report(table.report)
    columns = [_conformed(table[field.name], field.type) for field in schema]
    return Table(table.device, list(schema), columns, len(table), table.report)


def empty_table(device: Device | None, schema: pa.Schema) -> Table:
    columns = [pa.chunked_array([], kind) for kind in schema.types]
    return Table.from_arrow(device, pa.Table.from_arrays(columns, schema=schema))


def repeated(device: Device | None, value: pa.Array, rows: int) -> Column:
    """Returns a column that has one flat value in every row."""
    if device is None:
        return HostColumn(pa.chunked_array([value.take(np.zeros(rows, np.int8))]))
    return take.take(upload_column(device, pa.chunked_array([value])), take.Rows(rows, step=0))


def leaf_arrays(array: pa.Array) -> Iterator[pa.Array]:
    """Yields the flat arrays inside an array that may be nested."""
    array = getattr(array, "storage", array)
    if not array.type.num_fields:
        yield array
        return
    for child in array.flatten() if pa.types.is_struct(array.type) else [array.values]:
        yield from leaf_arrays(child)


def _conformed(column: Column, kind: pa.DataType) -> Column:
    if column.type == kind:
        return column
    if isinstance(column, HostColumn):
        return HostColumn(_cast(column.chunks, kind))
    assert isinstance(column, DeviceColumn)
    if pa.types.is_null(column.type):
        return upload_column(column.device, pa.chunked_array([pa.nulls(len(column), kind)]))
    return _retyped(column, kind)


def _retyped(column: DeviceColumn, kind: pa.DataType) -> DeviceColumn:
    """Returns a column over the same buffers, with the nullability of `kind` at every level."""
    if not column.children:
        return column
    fields = [storage_type(kind).field(k) for k in range(len(column.children))]
    children = [_retyped(c, field.type) for c, field in zip(column.children, fields, strict=True)]
    fields = [field.with_type(child.type) for field, child in zip(fields, children, strict=True)]
    column.wait()
    own = with_children(column.type, fields)
    return DeviceColumn(column.device, own, len(column), column.buffers, children)


def _cast_named(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    try:
        return _cast(column, field.type)
    except pa.ArrowInvalid as error:
        raise DataError(f"column {field.name!r} does not fit {field.type}: {error}") from None


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if column.type == kind:
        return column
    chunks = [_without_runs_or_views(chunk) for chunk in column.chunks]
    try:
        return pa.chunked_array([_cast_chunk(chunk, kind) for chunk in chunks], kind)
    except pa.ArrowInvalid:
        if offset_width(kind) == 8 or with_large_offsets(kind) == kind:
            raise
        return _cast(column, with_large_offsets(kind))


def _cast_chunk(chunk: pa.Array, kind: pa.DataType) -> pa.Array:
    return pa.nulls(len(chunk), kind) if pa.types.is_null(chunk.type) else chunk.cast(kind)


def _without_runs_or_views(array: pa.Array) -> pa.Array:
    """Decodes what PyArrow cannot cast: runs, and list views whose lists are out of order."""
    kind = array.type
    if pa.types.is_run_end_encoded(kind):
        return _without_runs_or_views(pc.run_end_decode(array))
    if pa.types.is_dictionary(kind):
        return array.dictionary.cast(plain_type(kind)).take(array.indices)
    if "list_view<" not in str(kind) and "run_end_encoded<" not in str(kind):
        return array
    nulls = array.is_null()
    if pa.types.is_struct(kind):
        children = [_without_runs_or_views(array.field(k)) for k in range(kind.num_fields)]
        return pa.StructArray.from_arrays(children, kind.names, mask=nulls)
    if pa.types.is_map(kind):
        offsets = np.asarray(array.offsets) if len(array) else np.zeros(1, np.int32)
        keys, items = map(_without_runs_or_views, (array.keys, array.items))
        return pa.MapArray.from_arrays(offsets, keys, items, mask=nulls)
    ends = np.cumsum(np.asarray(pc.list_value_length(array).fill_null(0)), dtype=np.int64)
    return pa.LargeListArray.from_arrays(
        np.r_[0, ends], _without_runs_or_views(array.flatten()), mask=nulls
    )
