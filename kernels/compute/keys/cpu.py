"""Keys on the `cpu` backend, by PyArrow."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.kernels.columns.column import Column, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import with_large_offsets
from tailrace.kernels.compute.keys.keys import NO_MATCH, Groups, KeyIndex, Keys
from tailrace.kernels.runtime.device import Ints


class CpuKeys(Keys):
    def group(self) -> Groups:
        if not self.columns:
            return Groups(1, [], None)
        of_rows, size = np.zeros(self.rows, np.int64), 1
        for column in self.columns:
            codes, count = _codes(comparable(column.to_arrow()))
            of_rows, size = of_rows * count + codes, size * count
            if size > self.rows:
                of_rows, size = _codes(pa.array(of_rows))
        leaders = np.full(size, -1)
        leaders[of_rows] = np.arange(self.rows)
        if (leaders < 0).any():
            of_rows = (np.cumsum(leaders >= 0) - 1)[of_rows]
            leaders = leaders[leaders >= 0]
        return Groups(len(leaders), _taken(self.columns, leaders), of_rows)

    def build(self) -> KeyIndex:
        groups = self.group()
        return KeyIndex(groups, functools.partial(_find, _numbered(groups.keys, "group")))

    def argsort(self) -> NDArray[np.uint64]:
        if not self.columns:
            return np.arange(self.rows, dtype=np.uint64)
        named = {str(k): comparable(column.to_arrow()) for k, column in enumerate(self.columns)}
        return np.asarray(pc.sort_indices(pa.table(named), [(name, "ascending") for name in named]))

    def in_order(self, table: Table) -> Table:
        return table.with_rows(_taken(table.columns, self.argsort()), self.rows)


def comparable(array: pa.Array) -> pa.Array:
    """In a type that PyArrow can hash and sort."""
    array = getattr(array, "storage", array)
    if pa.types.is_null(array.type):
        return array.cast(pa.int8())
    is_narrow = pa.types.is_decimal(array.type) and array.type.byte_width <= 8
    return array.view(f"int{array.type.bit_width}") if is_narrow else array


def _codes(array: pa.Array) -> tuple[Ints, int]:
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _taken(columns: Sequence[Column], rows: NDArray[np.integer]) -> list[Column]:
    return [HostColumn(pa.chunked_array([column.to_arrow().take(rows)])) for column in columns]


def _numbered(columns: Sequence[Column], name: str) -> pa.Table:
    """The columns in types that join whatever their offsets' width, and the rows' numbers."""
    arrays = (comparable(column.to_arrow()) for column in columns)
    keys = {str(k): array.cast(with_large_offsets(array.type)) for k, array in enumerate(arrays)}
    return pa.table({**keys, name: np.arange(len(columns[0]))})


def _find(groups: pa.Table, other: Keys) -> NDArray[np.int32]:
    matches = _numbered(other.columns, "row").join(groups, groups.column_names[:-1], None, "inner")
    found = np.full(other.rows, NO_MATCH, np.int32)
    found[matches["row"].to_numpy()] = matches["group"].to_numpy()
    return found
