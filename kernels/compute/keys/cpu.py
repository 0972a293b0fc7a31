"""Keys on the `cpu` backend, by NumPy and PyArrow."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.column import Column, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import with_large_offsets
from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.keys.keys import NO_MATCH, Groups, KeyIndex, Keys, is_integral
from tailrace.kernels.runtime.device import Ints

# Keys that have at most this many possible values for each row are numbered without hashing.
_CODES_PER_ROW = 8
# From this many rows, quicker numbering repays the import of Numba.
_MANY_ROWS = 1 << 20


class CpuKeys(Keys):
    def __init__(self, columns: Sequence[Column], rows: int) -> None:
        super().__init__(None, [canonical_on_host(column) for column in columns], rows)

    def group(self) -> Groups:
        if not self.columns:
            return Groups(1, [], None)
        first, *others = (comparable(column.to_arrow()) for column in self.columns)
        codes, size = _codes(first)
        for array in others:
            digits, count = _codes(array)
            if size * count >= 2**63:
                codes, size = _hashed(pa.array(codes))
            codes, size = codes * count + digits, size * count
            if size > _CODES_PER_ROW * self.rows:
                codes, size = _hashed(pa.array(codes))
        leaders = _rank(codes, size)
        return Groups(len(leaders), _taken(self.columns, leaders), codes)

    def build(self) -> KeyIndex:
        groups = self.group()
        return KeyIndex(groups, functools.partial(_find, _numbered(groups.keys, "group")))

    def in_order(self, table: Table) -> Table:
        key, *others = self.columns
        if not (others or key.null_count) and pa.types.is_signed_integer(key.type):
            values = vectors.raw(key.to_arrow(), "i")
            if _is_ascending(values):  # as the groups of a small range are
                return table
            # This sort is several times quicker than a stable one, and the same without ties.
            order = np.argsort(values)
            if _is_ascending(values[order]):
                return table.with_rows(_taken(table.columns, order), self.rows)
        return table.with_rows(_taken(table.columns, self.argsort()), self.rows)


def canonical_on_host(column: Column) -> Column:
    if pa.types.is_dictionary(column.type):
        column = HostColumn(pa.chunked_array([column.to_arrow().dictionary_decode()]))
    if not pa.types.is_floating(column.type):
        return column
    array = column.to_arrow()
    x = vectors.raw(array, "f")
    x = np.where(np.isnan(x), np.nan, np.where(x == 0, 0, x))
    nulls = np.asarray(array.is_null()) if array.null_count else None
    return HostColumn(pa.chunked_array([pa.array(x, mask=nulls)]))


def comparable(array: pa.Array) -> pa.Array:
    """Converts an array to a type that PyArrow can hash and sort."""
    array = getattr(array, "storage", array)
    if pa.types.is_null(array.type):
        return array.cast(pa.int8())
    if array.type == pa.float16():
        return array.cast(pa.float32())
    is_narrow = pa.types.is_decimal(array.type) and array.type.byte_width <= 8
    return array.view(f"int{array.type.bit_width}") if is_narrow else array


def _codes(array: pa.Array) -> tuple[Ints, int]:
    """Numbers values so that equal ones match. Returns a new array, and a bound on the numbers."""
    if not (len(array) and is_integral(array.type)):
        return _hashed(array)
    values = vectors.words(array.cast(pa.int8()) if array.type == pa.bool_() else array)[0]
    valid = np.asarray(array.is_valid()) if array.null_count else None
    present = values if valid is None else values[valid]
    low, high = (int(present.min()), int(present.max())) if len(present) else (0, 0)
    if high - low < _CODES_PER_ROW * len(array):
        codes, count = values - low, high - low + 1
    else:
        codes, count = _hashed(pa.array(values))
    if valid is not None:
        codes[~valid] = count
    return codes, count + (valid is not None)


def _hashed(array: pa.Array) -> tuple[Ints, int]:
    if len(array) >= _MANY_ROWS and array.type == pa.int64():
        from tailrace.kernels.compute.keys import cpu_numbering

        return cpu_numbering.hashed(array.to_numpy())
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _rank(codes: Ints, size: int) -> Ints:
    """Replaces codes below `size` by their ranks, and gives a row for each rank."""
    if len(codes) >= _MANY_ROWS:
        from tailrace.kernels.compute.keys import cpu_numbering

        return cpu_numbering.rank(codes, size)
    by_code = np.full(size, -1)
    by_code[codes] = np.arange(len(codes))
    leaders = by_code[by_code >= 0]
    by_code[codes[leaders]] = np.arange(len(leaders))
    codes[:] = by_code[codes]
    return leaders


def _is_ascending(values: Ints) -> bool:
    return bool((values[:-1] < values[1:]).all())


def _taken(columns: Sequence[Column], rows: NDArray[np.integer]) -> list[Column]:
    return [HostColumn(pa.chunked_array([column.to_arrow().take(rows)])) for column in columns]


def _numbered(columns: Sequence[Column], name: str) -> pa.Table:
    """Makes a table of the keys, in types that join at any offset width, and their row numbers."""
    arrays = (comparable(column.to_arrow()) for column in columns)
    keys = {str(k): array.cast(with_large_offsets(array.type)) for k, array in enumerate(arrays)}
    return pa.table({**keys, name: np.arange(len(columns[0]))})


def _find(groups: pa.Table, other: Keys) -> NDArray[np.int32]:
    matches = _numbered(other.columns, "row").join(groups, groups.column_names[:-1], None, "inner")
    found = np.full(other.rows, NO_MATCH, np.int32)
    found[matches["row"].to_numpy()] = matches["group"].to_numpy()
    return found
