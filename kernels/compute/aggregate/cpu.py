"""Aggregates on the `cpu` backend: PyArrow groups and orders, and Numba sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.column import Column, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.compute.aggregate import cpu_sums, state
from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.runtime.device import Ints

_SIGN = np.int64(-(2**63))


class CpuGroups:
    def __init__(self, keys: Sequence[Column], rows: int) -> None:
        self._groups, self.count = np.zeros(rows, np.int64), 1
        for key in keys:
            codes, count = _codes(_comparable(key.to_arrow()))
            self._groups, self.count = self._groups * count + codes, self.count * count
            if self.count > rows:
                self._groups, self.count = _codes(pa.array(self._groups))
        leaders = np.full(self.count, -1)
        leaders[self._groups] = np.arange(rows)
        if keys and (leaders < 0).any():
            self._groups = (np.cumsum(leaders >= 0) - 1)[self._groups]
            leaders = leaders[leaders >= 0]
        self.count = len(leaders)
        self.keys: Sequence[Column] = [_column(key.to_arrow().take(leaders)) for key in keys]

    def sums(self, values: Column | None, what: int, words: int, are_floats: bool) -> Column:
        states, start = np.zeros((self.count, words), np.int64), 0
        if values is None:
            states[:, state.COUNT] = np.bincount(self._groups, minlength=self.count)
        for chunk in [] if values is None else cast(HostColumn, values).chunks.chunks:
            groups, start = self._groups[start : start + len(chunk)], start + len(chunk)
            if chunk.null_count:
                groups, chunk = groups[np.asarray(chunk.is_valid())], chunk.drop_null()
            if len(chunk):
                _add(groups, chunk, what, states)
        buffers = [None, pa.py_buffer(states.reshape(-1))]
        return _column(pa.Array.from_buffers(pa.binary(8 * words), self.count, buffers))

    def extremes(self, values: Column, is_least: bool) -> Column:
        array = values.to_arrow()
        (rows,) = np.nonzero(np.asarray(array.is_valid()))
        ranks, groups = _ranks(array.drop_null(), is_least), self._groups[rows]
        least, best = np.full(self.count, ~_SIGN), np.full(self.count, -1)
        np.minimum.at(least, groups, ranks)
        is_best = ranks == least[groups]
        best[groups[is_best]] = rows[is_best]
        return _column(array.take(pa.array(best, mask=best < 0)))


class OnCpu:
    def group(self, keys: Sequence[Column], rows: int) -> CpuGroups:
        return CpuGroups(keys, rows)

    def counts(self, states: Column) -> Column:
        return _column(states.to_arrow().view(pa.int64()))

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        words, digits = (
            np.array(vectors.raw(states.to_arrow(), "i")),
            np.empty(cpu_sums.PLACES, "i8"),
        )
        counts, fits = words[:, state.COUNT], True
        if kind == pa.float64():
            out: Any = np.empty(len(words))
            cpu_sums.as_doubles(words, are_floats, divisor, digits, out)
        else:
            out = np.zeros((len(words), 2), np.int64)
            fits = cpu_sums.as_wide(words, digits, out)
            wide = pa.Array.from_buffers(
                pa.decimal128(38), len(out), [None, pa.py_buffer(out.ravel())]
            )
            found = vectors.from_arrow(wide, wide.type)
            fits = fits and not found.fault.any() and not np.any(vectors.outside(found.x, kind))
            out = out.ravel() if pa.types.is_decimal(kind) else out[:, 0].copy()
        buffers = [pa.array(counts > 0).buffers()[1], pa.py_buffer(out)]
        fault = state.TOO_MANY if (counts > state.MAX_COUNT).any() else state.OVERFLOW * (not fits)
        return _column(pa.Array.from_buffers(kind, len(words), buffers)), fault

    def sorted_by(self, table: Table, keys: int) -> Table:
        columns = {str(k): _comparable(c.to_arrow()) for k, c in enumerate(table.columns[:keys])}
        order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns])
        return table.with_rows(
            [_column(c.to_arrow().take(order)) for c in table.columns], len(table)
        )


def _column(array: pa.Array) -> HostColumn:
    return HostColumn(pa.chunked_array([array]))


def _comparable(array: pa.Array) -> pa.Array:
    """In a type that PyArrow can hash and sort."""
    array = getattr(array, "storage", array)
    if pa.types.is_null(array.type):
        return array.cast(pa.int8())
    is_narrow = pa.types.is_decimal(array.type) and array.type.byte_width <= 8
    return array.view(f"int{array.type.bit_width}") if is_narrow else array


def _codes(array: pa.Array) -> tuple[Ints, int]:
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _add(groups: Ints, values: pa.Array, what: int, states: Ints) -> None:
    # Copies give Numba one type of array, whatever it was.
    if what == state.ADD_COUNT:
        np.add.at(states[:, state.COUNT], groups, 1)
    elif what == state.ADD_STATES:
        terms = np.array(vectors.raw(values, "i")).reshape(len(values), -1)
        cpu_sums.add_states(groups, terms, states)
    elif what == state.ADD_FLOAT:
        cpu_sums.add_floats(groups, vectors.raw(values, "f").astype("f8").view("i8"), states)
    else:
        low, high = vectors.words(values.cast(pa.int8()) if values.type == pa.bool_() else values)
        cpu_sums.add_exact(
            groups, np.array(low), np.array([] if high is None else high, "i8"), states
        )


def _ranks(values: pa.Array, is_least: bool) -> Any:
    """Numbers that are least for the wanted values. NaNs lose, and -0 is below 0."""
    kind = values.type
    if pa.types.is_floating(kind):
        bits = vectors.raw(values, "i").astype(np.int64)
        ranks = np.where(bits < 0, ~(bits & 2 ** (kind.bit_width - 1) - 1), bits)
        ranks = ranks if is_least else ~ranks
        # Above every number, and among themselves in the kernels' order.
        is_nan = np.isnan(vectors.raw(values, "f"))
        nans = np.unique(ranks[is_nan], return_inverse=True)[1]
        ranks[is_nan] = ~_SIGN - len(nans) + nans
        return ranks
    is_narrow = not is_bytes(kind) and kinds.family(kind) in kinds.COUNTED and kind.bit_width > 1
    low, high = vectors.words(values) if is_narrow else (None, None)
    if low is None or (high is not None and (high != low >> 63).any()):
        low = pc.rank(_comparable(values), tiebreaker="dense").to_numpy().astype(np.int64)
    return low if is_least else ~low
