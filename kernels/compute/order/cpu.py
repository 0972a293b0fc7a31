"""Sorting on the `cpu` backend, by PyArrow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.order.key import SortKey

_Directed = tuple[pa.Array, str]


def argsort(keys: Sequence[SortKey]) -> Any:
    table, directions = _sortable([item for key in keys for item in _arrays(key)])
    return np.asarray(pc.sort_indices(table, directions)).view(np.int64)


def first_rows(keys: Sequence[SortKey], count: int) -> Any:
    # The rows' own numbers settle ties, which PyArrow's selection would not.
    numbers = pa.array(np.arange(len(keys[0].column))), "ascending"
    table, directions = _sortable([*(item for key in keys for item in _arrays(key)), numbers])
    return np.asarray(pc.select_k_unstable(table, count, directions)).view(np.int64)


def _sortable(arrays: Sequence[_Directed]) -> tuple[pa.Table, list[tuple[str, str]]]:
    table = pa.table({str(k): array for k, (array, _) in enumerate(arrays)})
    return table, [(str(k), direction) for k, (_, direction) in enumerate(arrays)]


def _arrays(key: SortKey) -> Iterator[_Directed]:
    """Yields a key's arrays to sort by. PyArrow cannot place nulls and NaNs for each key apart."""
    array = key.column.to_arrow()
    array = getattr(array, "storage", array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count or pa.types.is_null(array.type):
        yield array.is_null(), "descending" if key.nulls_first else "ascending"
    if pa.types.is_null(array.type):
        return
    if pa.types.is_floating(array.type):
        array = _as_integers(array)
    elif pa.types.is_decimal(array.type) and array.type.byte_width <= 8:
        array = array.view(f"int{array.type.bit_width}")
    yield array, "descending" if key.descending else "ascending"


def _as_integers(floats: pa.Array) -> pa.Array:
    """Maps floats to integers that sort in the same order."""
    bits = vectors.raw(floats, "i")
    most = np.iinfo(bits.dtype).max
    sizes = np.where(bits < 0, -(bits & most), bits)
    ranks = np.where(np.isnan(vectors.raw(floats, "f")), most, sizes)
    return pa.array(ranks, mask=np.asarray(floats.is_null()))
