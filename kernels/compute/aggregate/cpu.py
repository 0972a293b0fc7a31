"""Aggregates on the `cpu` backend, by Numba and NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.column import Column, HostColumn
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.compute.aggregate import cpu_products, cpu_sums, state
from tailrace.kernels.compute.aggregate.backend import Spread, pair_type
from tailrace.kernels.compute.aggregate.cpu_lists import CpuLists, groups_of, host_column
from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.intrinsics import prefetch_group
from tailrace.kernels.compute.keys.cpu import comparable
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.device import Ints

_GREATEST = 2**63 - 1
_entry_point = jit.entry_point(Path(__file__).parent)


class CpuBackend:
    lists = CpuLists()

    def masked(self, values: Column, masks: Sequence[Column]) -> Column:
        hidden = [np.asarray(mask.to_arrow().is_null()) for mask in masks if mask.null_count]
        if not hidden:
            return values
        rows = pa.array(np.arange(len(values)), mask=np.logical_or.reduce(hidden))
        return host_column(values.to_arrow().take(rows))

    def nulls(self, rows: int) -> Column:
        return host_column(pa.nulls(rows))

    def fields(self, pairs: Column) -> Sequence[Column]:
        return [host_column(child) for child in pairs.to_arrow().flatten()]

    def sums(
        self,
        groups: Groups,
        rows: int,
        values: Column | None,
        what: int,
        words: int,
        are_floats: bool,
    ) -> Column:
        states, of_rows = np.zeros((groups.size, words), np.int64), groups_of(groups, rows)
        if values is None:
            states[:, state.COUNT] = np.bincount(of_rows, minlength=groups.size)
        else:
            for some, chunk in _valid_chunks(of_rows, values):
                _add(some, chunk, what, states)
        return _states_column(states)

    def products(self, groups: Groups, factors: Sequence[Column], are_states: bool) -> Column:
        rows, words = len(factors[0]), state.PRODUCT_WORDS
        if are_states:
            return self.sums(groups, rows, factors[0], state.ADD_STATES, words, True)
        states, arrays = np.zeros((groups.size, words), np.int64), [f.to_arrow() for f in factors]
        of_rows = groups_of(groups, rows)[np.asarray(arrays[0].is_valid())]
        first, second, *_ = *(array.drop_null() for array in arrays), None
        cpu_products.add_products(of_rows, first, second, states)
        return _states_column(states)

    def extremes(self, groups: Groups, values: Column, is_least: bool) -> Column:
        array = values.to_arrow()
        ranks = _ranks(array.drop_null(), is_least, nans_lose=True)
        return host_column(array.take(_best_rows(groups, array, ranks, None)))

    def best_pairs(self, groups: Groups, values: Column, by: Column, is_least: bool) -> Column:
        both = values.to_arrow(), by.to_arrow()
        ties, ranks = _ranks(both[0].drop_null(), True), _ranks(both[1].drop_null(), is_least)
        rows = _best_rows(groups, both[1], ranks, ties)
        found = [array.take(rows) for array in both]
        return host_column(pa.StructArray.from_arrays(found, fields=list(pair_type(values, by))))

    def counts(self, states: Column) -> Column:
        return host_column(states.to_arrow().view(pa.int64()))

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        words, digits = _words(states.to_arrow()), np.empty(cpu_sums.PLACES, "i8")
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
        return host_column(pa.Array.from_buffers(kind, len(words), buffers)), fault

    def spreads(self, sums: Sequence[Column], spread: Spread) -> tuple[Column, int]:
        words = [_words(states.to_arrow()) for states in sums]
        found, counts = cpu_products.finished(words, *spread), words[0][:, state.COUNT]
        fault = state.TOO_MANY if (counts > state.MAX_COUNT).any() else 0
        return host_column(pa.array(found, mask=counts <= spread.is_sample)), fault


def _states_column(states: Ints) -> Column:
    kind, buffers = pa.binary(8 * states.shape[1]), [None, pa.py_buffer(states.reshape(-1))]
    return host_column(pa.Array.from_buffers(kind, len(states), buffers))


def _words(states: pa.Array) -> Ints:
    """Views states as words. The view is read-only, so that Numba sees one type of array."""
    words: Ints = vectors.raw(states, "i").reshape(len(states), states.type.byte_width // 8)
    words.flags.writeable = False
    return words


def _valid_chunks(groups: Ints, values: Column) -> Iterator[tuple[Ints, pa.Array]]:
    """Yields, chunk by chunk, the groups and the values of the rows that are not null."""
    start = 0
    for chunk in cast(HostColumn, values).chunks.chunks:
        some, start = groups[start : start + len(chunk)], start + len(chunk)
        if chunk.null_count:
            some, chunk = some[np.asarray(chunk.is_valid())], chunk.drop_null()
        if len(chunk):
            yield some, chunk


def _add(groups: Ints, values: pa.Array, what: int, states: Ints) -> None:
    # Copying gives Numba the same type of array for every input.
    if what == state.ADD_COUNT:
        np.add.at(states[:, state.COUNT], groups, 1)
    elif what == state.ADD_STATES:
        cpu_sums.add_states(groups, _words(values), states)
    elif what == state.ADD_FLOAT:
        cpu_sums.add_floats(groups, vectors.raw(values, "f").astype("f8").view("i8"), states)
    else:
        low, high = vectors.words(values.cast(pa.int8()) if values.type == pa.bool_() else values)
        cpu_sums.add_exact(
            groups, np.array(low), np.array([] if high is None else high, "i8"), states
        )


def _best_rows(groups: Groups, values: pa.Array, ranks: Ints, ties: Ints | None) -> pa.Array:
    """Finds each group's row of least rank, then least tie. Both cover only the valid rows."""
    of_rows = groups_of(groups, len(values))
    rows = np.flatnonzero(values.is_valid()) if values.null_count else None
    best, found = np.zeros((groups.size, 2), np.int64), np.empty(groups.size, np.int64)
    of_rows = of_rows if rows is None else of_rows[rows]
    _find_least(of_rows, ranks, ranks[:0] if ties is None else ties, best, found)
    is_absent = found < 0
    if rows is not None and len(rows):
        found = rows[found]
    return pa.array(found, mask=is_absent if is_absent.any() else None)


@_entry_point
def _find_least(groups: Ints, ranks: Ints, ties: Ints, best: Ints, found: Ints) -> None:
    """Sets `found` to each group's best row, or -1. `best` is scratch: a row plus 1, and a rank."""
    for i in range(len(groups)):
        prefetch_group(best, groups, i)
        group, rank = groups[i], ranks[i]
        held, least = best[group, 0], best[group, 1]
        wins = (held == 0) | (rank < least)
        if len(ties) and not wins and rank == least:
            wins = ties[i] < ties[held - 1]
        # A branch here would often be mispredicted.
        best[group, 0], best[group, 1] = held ^ (held ^ i + 1) * wins, least ^ (least ^ rank) * wins
    for group in range(len(found)):
        found[group] = best[group, 0] - 1


def _ranks(values: pa.Array, is_least: bool, nans_lose: bool = False) -> Any:
    """Ranks values so that the wanted extreme is least. Floats are ordered by their bits."""
    kind = values.type
    if pa.types.is_floating(kind):
        ranks = vectors.raw(values, "i").astype(np.int64)
        np.bitwise_xor(ranks, 2 ** (kind.bit_width - 1) - 1, ranks, where=ranks < 0)
    else:
        is_narrow = (
            not is_bytes(kind) and kinds.family(kind) in kinds.COUNTED and kind.bit_width > 1
        )
        low, high = vectors.words(values) if is_narrow else (None, None)
        if low is None or (high is not None and (high != low >> 63).any()):
            low = pc.rank(comparable(values), tiebreaker="dense").to_numpy()
        ranks = low.astype(np.int64)
    if not is_least:
        np.invert(ranks, ranks)
    if nans_lose and pa.types.is_floating(kind):
        # NaNs rank above every number, and among themselves in the kernels' order.
        is_nan = np.isnan(vectors.raw(values, "f"))
        nans = np.unique(ranks[is_nan], return_inverse=True)[1]
        ranks[is_nan] = _GREATEST - len(nans) + nans
    return ranks
