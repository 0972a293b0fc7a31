"""Persisted partitions as a Dask array."""

from __future__ import annotations

import importlib
import math
from typing import Any

import dask.array
import numpy as np
import pyarrow as pa
from dask.delayed import delayed

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.columns.tensors import element_layout
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.held import HeldSource


def as_dask_array(backend: str, source: HeldSource, is_matrix: bool) -> Any:
    layouts = []
    for field in source.schema:
        try:
            layouts.append(element_layout(field.type))
        except UsageError as error:
            raise UsageError(f"column {field.name!r}: {error}") from None
    dtype, shape = layouts[0]
    if is_matrix:
        dtype = np.result_type(*(kind for kind, _ in layouts))
        shape = (sum(math.prod(inner) for _, inner in layouts),)
    meta = _library(backend).ndarray((0,) * (len(shape) + 1), dtype)
    chunks = [
        dask.array.from_delayed(
            delayed(_chunk)(
                table.handle, table.span.start, table.span.stop, dtype if is_matrix else None
            ),
            (table.rows, *shape),
            meta=meta,
        )
        for table in [table for table in source.partitions if table.rows] or source.partitions[:1]
    ]
    return dask.array.concatenate(chunks)


def long_integer_columns(schema: pa.Schema) -> list[str]:
    """Returns the columns whose values a double may not hold. Timestamps count as integers."""
    return [
        field.name for field in schema if element_layout(field.type)[0] in (np.int64, np.uint64)
    ]


def rounded_as_doubles(table: Table) -> dict[str, list[bool]]:
    """Says of each column whether doubles would change any value. It runs as a map step."""

    def is_rounded(name: str) -> bool:
        values = table[name].fill_null(0).tensor()
        # The largest integers round up to one that does not fit back.
        doubles, beyond = values.astype(np.float64), float(np.iinfo(values.dtype).max)
        return bool((doubles >= beyond).any() or (doubles.astype(values.dtype) != values).any())

    return {name: [is_rounded(name)] for name in table}


def _library(backend: str) -> Any:
    return importlib.import_module("cupy" if backend == "cuda" else "numpy")


def _chunk(table: Table, start: int, stop: int, matrix_dtype: Any) -> Any:
    table, tensors = shared_rows(table, start, stop), []
    for name in table:
        try:
            tensors.append(table[name].tensor())
        except UsageError as error:
            raise UsageError(f"column {name!r}: {error}") from None
    if matrix_dtype is None:
        return tensors[0]
    blocks = [tensor.reshape(len(table), math.prod(tensor.shape[1:])) for tensor in tensors]
    return _library(table.backend).concatenate(blocks, axis=1, dtype=matrix_dtype)
