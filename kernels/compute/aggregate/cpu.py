"""Aggregates on the `cpu` backend: Numba sums, and NumPy finds extremes."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.column import Column, HostColumn
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.compute.aggregate import cpu_sums, state
from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.keys.cpu import comparable
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.runtime.device import Ints

_SIGN = np.int64(-(2**63))


class CpuAccumulator:
    def __init__(self, groups: Groups, rows: int) -> None:
        self._size = groups.size
        self._groups = np.zeros(rows, np.int64) if groups.of_rows is None else groups.of_rows

    def sums(self, values: Column | None, what: int, words: int, are_floats: bool) -> Column:
        states, start = np.zeros((self._size, words), np.int64), 0
        if values is None:
            states[:, state.COUNT] = np.bincount(self._groups, minlength=self._size)
        for chunk in [] if values is None else cast(HostColumn, values).chunks.chunks:
            groups, start = self._groups[start : start + len(chunk)], start + len(chunk)
            if chunk.null_count:
                groups, chunk = groups[np.asarray(chunk.is_valid())], chunk.drop_null()
            if len(chunk):
                _add(groups, chunk, what, states)
        buffers = [None, pa.py_buffer(states.reshape(-1))]
        return _column(pa.Array.from_buffers(pa.binary(8 * words), self._size, buffers))

    def extremes(self, values: Column, is_least: bool) -> Column:
        array = values.to_arrow()
        (rows,) = np.nonzero(np.asarray(array.is_valid()))
        ranks, groups = _ranks(array.drop_null(), is_least), self._groups[rows]
        least, best = np.full(self._size, ~_SIGN), np.full(self._size, -1)
        np.minimum.at(least, groups, ranks)
        is_best = ranks == least[groups]
        best[groups[is_best]] = rows[is_best]
        return _column(array.take(pa.array(best, mask=best < 0)))


class CpuFinisher:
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


def _column(array: pa.Array) -> HostColumn:
    return HostColumn(pa.chunked_array([array]))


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
        low = pc.rank(comparable(values), tiebreaker="dense").to_numpy().astype(np.int64)
    return low if is_least else ~low
