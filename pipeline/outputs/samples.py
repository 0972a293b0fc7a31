"""A few rows of any type, on which a format can be tried before a job starts."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.types import storage_type

_TRIAL_ROWS = 8


def sample_table(field: pa.Field) -> pa.Table:
    """Zeros, with a null at every level that allows one."""
    return pa.Table.from_arrays([_sample(field, _TRIAL_ROWS, 1)], schema=pa.schema([field]))


def _sample(field: pa.Field, rows: int, depth: int) -> pa.Array:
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
