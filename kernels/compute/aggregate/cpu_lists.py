"""Lists of each group's values, and their quantiles, on the CPU. It mirrors `lists.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import Column, HostColumn, numeric_column
from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.backend import Fractions
from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.intrinsics import fma
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.device import Ints

_EXACT = 2**52
_entry_point = jit.entry_point(Path(__file__).parent)


def host_column(array: pa.Array) -> HostColumn:
    return HostColumn(pa.chunked_array([array]))


def groups_of(groups: Groups, rows: int) -> Ints:
    return np.zeros(rows, np.int64) if groups.of_rows is None else groups.of_rows


class CpuLists:
    def collect(self, groups: Groups, values: Column) -> Column:
        items = values.to_arrow()
        of_items = groups_of(groups, len(items))
        if items.null_count:
            of_items, items = of_items[np.asarray(items.is_valid())], items.drop_null()
        bounds = np.r_[0, np.cumsum(np.bincount(of_items, minlength=groups.size))]
        if groups.size > 1:
            listed = np.empty(len(items), np.int64)
            _deal(of_items, bounds.copy(), listed)
            items = items.take(listed)
        return host_column(pa.LargeListArray.from_arrays(bounds, items))

    def flatten(self, lists: Column, groups: Groups | None) -> tuple[Groups, Column]:
        size, items = len(lists) if groups is None else groups.size, lists.to_arrow().flatten()
        if size == 1:
            return Groups(1, [], None), host_column(items)
        of_lists = np.arange(size) if groups is None else groups.of_rows
        return Groups(size, [], np.repeat(of_lists, _lengths(lists))), host_column(items)

    def numbers(self, groups: Groups) -> list[Column]:
        return [] if groups.size == 1 else [numeric_column(None, groups.of_rows)]

    def numbered(self, keys: Sequence[Column], size: int) -> Groups:
        return Groups(size, [], np.array(keys[0].tensor()) if keys else None)

    def lengths(self, lists: Column) -> Column:
        return numeric_column(None, _lengths(lists))

    def quantiles(
        self, lists: Column, order: Any, fractions: Fractions, how: int | None, kind: pa.DataType
    ) -> Column:
        items, all_lengths = lists.to_arrow().flatten(), _lengths(lists)
        has_values = all_lengths > 0
        lengths = all_lengths[has_values, None]
        ends = np.cumsum(lengths, axis=0)

        def at(ranks: Ints) -> pa.Array:
            places = ends - 1 - ranks if fractions.is_descending else ends - lengths + ranks
            return items.take(order[places.ravel()])

        if how is None:
            above, below = np.array([f.as_integer_ratio() for f in fractions.each]).T
            counts = vectors.widened(lengths, len(items) * int(below.max()))
            found = at(np.maximum(-(-counts * above // below).astype(np.int64), 1) - 1)
        else:
            positions = (lengths - 1) * np.array(fractions.each, np.float64)
            ranks, weights = positions.astype(np.int64), positions % 1
            found = _between(at(ranks), at(ranks + (weights > 0)), weights.ravel(), how, kind)
        if not fractions.is_list:
            return host_column(found.take(pa.array(np.cumsum(has_values) - 1, mask=~has_values)))
        bounds = np.r_[0, np.cumsum(has_values) * len(fractions.each)]
        make = pa.ListArray if bounds[-1] <= MAX_SMALL_OFFSET else pa.LargeListArray
        return host_column(make.from_arrays(bounds, found, mask=pa.array(~has_values)))


def _lengths(lists: Column) -> Ints:
    return np.diff(lists.to_arrow().offsets) if len(lists) else np.zeros(0, np.int64)


@_entry_point
def _deal(groups: Ints, places: Ints, listed: Ints) -> None:
    for i in range(len(groups)):
        listed[places[groups[i]]] = i
        places[groups[i]] += 1


def _between(low: pa.Array, high: pa.Array, weights: Any, how: int, kind: pa.DataType) -> pa.Array:
    if how == state.BETWEEN_FLOATS:
        a, b = (np.array(side, np.float64) for side in (low, high))
        with np.errstate(all="ignore"):
            x = np.where(a == b, a, _fused(a, 1 - weights, b * weights))
        return pa.array(np.where(np.isnan(x), np.nan, x).astype(f"f{kind.byte_width}"))
    a, b = (vectors.from_arrow(side, kinds.computed_type(kind)).x for side in (low, high))
    reach = 2 * (vectors.magnitude(a) + vectors.magnitude(b))
    a, b = vectors.widened(a, reach), vectors.widened(b, reach)
    distances = abs(b - a)
    parts = distances.astype(np.float64) * weights
    parts = vectors.rounded(parts) if how == state.BETWEEN_TIMES else np.floor(parts)
    steps = np.frompyfunc(int, 1, 1)(parts) if a.dtype == object else parts.astype(np.int64)
    x = a + np.sign(b - a) * np.minimum(steps, distances)
    if how == state.BETWEEN_DECIMALS:
        small = (abs(a) < _EXACT) & (abs(b) < _EXACT)
        start, distance = a[small].astype(np.float64), (b - a)[small].astype(np.float64)
        x[small] = _fused(distance, weights[small], start).astype(np.int64)
    return vectors.to_arrow(vectors.Vector(x), kind, len(x))


def _fused(a: Any, b: Any, c: Any) -> Any:
    """Computes a * b + c, rounded once. NumPy has no such function."""
    out = np.empty(len(a))
    _fuse(a, b, c, out)
    return out


@_entry_point
def _fuse(a: Any, b: Any, c: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = fma(a[i], b[i], c[i])
