"""A few rows of any type, on which a format can be tried before a job starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.types import offset_width, storage_type

_TRIAL_ROWS = 8
_WIDEST_NUMBER = 32  # in bytes

Verdict = TypeVar("Verdict")


def once_for_each_type(trial: Callable[[pa.Field], Verdict]) -> Callable[[pa.Field], Verdict]:
    """Caches a trial by type, since it is slow and every part asks about every column."""
    verdicts: dict[bytes, Verdict] = {}

    def remembered(field: pa.Field) -> Verdict:
        # A user's extension type has no hash, and equal types can differ in their items' names.
        key = pa.schema([pa.field("", field.type, field.nullable)]).serialize().to_pybytes()
        if key not in verdicts:
            verdicts[key] = trial(field)
        return verdicts[key]

    return remembered


def sample_table(field: pa.Field) -> pa.Table:
    """Returns a few rows of zeros, with a null at every level that allows one."""
    return pa.Table.from_arrays([_sample(field, _TRIAL_ROWS, 1)], schema=pa.schema([field]))


def _sample(field: pa.Field, rows: int, depth: int) -> pa.Array:
    kind = storage_type(field.type)
    if pa.types.is_null(kind):
        return pa.nulls(rows)
    valid = (np.arange(rows) % _TRIAL_ROWS != depth % _TRIAL_ROWS) | (not field.nullable)
    width = kind.byte_width if pa.types.is_fixed_size_binary(kind) else _WIDEST_NUMBER
    data = [pa.py_buffer(bytes(width * (rows + 1)))] * (kind.num_buffers - 1)
    if kind.num_fields and offset_width(kind):
        data = [pa.py_buffer(np.r_[0, np.cumsum(valid)].astype(f"i{offset_width(kind)}"))]
    child_rows = rows * getattr(kind, "list_size", 1)
    children = [_sample(kind.field(k), child_rows, depth + 1) for k in range(kind.num_fields)]
    buffers = [pa.array(valid).buffers()[1] if field.nullable else None, *data]
    array = pa.Array.from_buffers(kind, rows, buffers, children=children)
    return array if kind == field.type else pa.ExtensionArray.from_storage(field.type, array)
