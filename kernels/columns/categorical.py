"""Finding the columns that a user's table marks as categorical.

A `Table` decodes dictionaries, which loses that mark, so it is noted beforehand.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.arrays import as_arrow, as_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import plain_type

# This maps each categorical column to its levels in order, or to () if they have no order.
Marks: TypeAlias = Mapping[str, tuple[Any, ...]]
_WITH_LEVELS = ("pandas", "CategoricalDtype"), ("polars", "Enum")


def marked_table(given: Any) -> tuple[Table, Marks]:
    """Returns `given` as a table in host memory, with the marks of its categorical columns."""
    if _library(given) in ("pandas", "polars") and hasattr(given, "columns"):
        table = as_table(None, given)
        # pandas' named indices become columns too.
        indices = filter(None, given.index.names) if _library(given) == "pandas" else ()
        columns = {str(name): given.index.get_level_values(name) for name in indices}
        columns |= {str(name): given[name] for name in given.columns}
    else:
        # A stream can be read only once.
        whole = given if isinstance(given, Table | Mapping) else as_arrow(given)
        table = as_table(None, whole)
        columns = {name: whole[name] for name in table.column_names}
    found = {name: _levels(column) for name, column in columns.items()}
    return table, {name: levels for name, levels in found.items() if levels is not None}


def _levels(column: Any) -> tuple[Any, ...] | None:
    dtype: Any = getattr(column, "dtype", None)
    # Polars' other categories have no order, and being text, they need no mark.
    if (_library(dtype), type(dtype).__name__) in _WITH_LEVELS:
        return tuple(dtype.categories.to_list())
    if isinstance(getattr(dtype, "pyarrow_dtype", None), pa.DictionaryType):
        column = pa.array(column)
    if not isinstance(kind := getattr(column, "type", None), pa.DictionaryType):
        return None
    if not (kind.ordered and isinstance(column, pa.Array | pa.ChunkedArray)):
        return ()
    if pa.types.is_temporal(kind.value_type) or pa.types.is_nested(kind.value_type):
        return ()  # a fit does not take such levels
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    with contextlib.suppress(pa.ArrowNotImplementedError):
        levels = pa.chunked_array([chunk.dictionary for chunk in chunks], kind.value_type)
        return tuple(levels.cast(plain_type(kind)).unique().to_pylist())
    return ()


def _library(given: Any) -> str:
    return type(given).__module__.partition(".")[0]
