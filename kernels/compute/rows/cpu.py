"""The `RunOperations` of the `cpu` backend, in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.column import Column, HostColumn
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.compute.rows.runs import Expansion, RunOperations, Runs


class CpuRuns(RunOperations):
    def of_groups(self, groups: Groups, needs_all: bool) -> Runs:
        if not needs_all or groups.size == len(groups.of_rows):
            rows = np.empty(groups.size, np.int64)
            rows[groups.of_rows] = np.arange(len(groups.of_rows))
            return Runs(np.arange(groups.size), np.ones(groups.size, np.int64), rows, True)
        counts = np.bincount(groups.of_rows, minlength=groups.size)
        order = np.argsort(groups.of_rows, kind="stable")
        return Runs(_offsets(counts)[:-1], counts, order)

    def looked_up(self, groups: Runs, found: Any) -> Runs:
        return groups._replace(
            starts=_picked(groups.starts, found, 0), counts=_picked(groups.counts, found, 0)
        )

    def of_lists(self, column: Column) -> tuple[Runs, Column]:
        lists = column.to_arrow()
        lists = getattr(lists, "storage", lists)
        if pa.types.is_map(lists.type):
            lists = lists.view(pa.list_(lists.type.field(0)))
        counts = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
        return Runs(_offsets(counts)[:-1], counts), HostColumn(pa.chunked_array([lists.flatten()]))

    def expand(self, runs: Sequence[Runs], keeps_empty: bool = False) -> Expansion:
        widths = np.max([each.counts for each in runs], axis=0, initial=int(keeps_empty))
        offsets = _offsets(widths)
        return Expansion(offsets, int(offsets[-1]), bool((widths == 1).all()))

    def cuts(self, expansion: Expansion, step: int) -> list[int]:
        found = np.searchsorted(expansion.offsets, np.arange(0, expansion.total, step))
        return list(map(int, found))

    def owners(self, expansion: Expansion) -> Any:
        widths = np.diff(expansion.offsets)
        return None if expansion.is_one_to_one else np.repeat(np.arange(len(widths)), widths)

    def items(self, expansion: Expansion, owners: Any, runs: Runs) -> Any:
        rows = slice(len(runs.counts)) if owners is None else owners
        within = np.arange(expansion.total) - expansion.offsets[rows]
        entries = np.where(within < runs.counts[rows], runs.starts[rows] + within, -1)
        return entries if runs.listed is None else _picked(runs.listed, entries, -1)

    def where(self, expansion: Expansion, items: Any, condition: Column) -> Runs:
        holds = np.asarray(condition.to_arrow().fill_null(False))
        bounds = _offsets(holds)[expansion.offsets]
        return Runs(bounds[:-1], np.diff(bounds), items[holds])

    def has_any(self, runs: Runs) -> Column:
        return HostColumn(pa.chunked_array([pa.array(runs.counts > 0)]))

    def rows_with(self, runs: Runs, has_any: bool) -> Any:
        return np.flatnonzero((runs.counts > 0) == has_any)

    def firsts(self, groups: Groups, order: Any) -> Any:
        rows = len(groups.of_rows)
        order = np.arange(rows) if order is None else order
        places = np.full(groups.size, rows)
        np.minimum.at(places, groups.of_rows[order], np.arange(rows))
        return np.sort(order[places])

    def numbers(self, groups: Groups, like: Column, runs: Runs | None = None) -> Column:
        numbers, is_valid = groups.of_rows.astype(np.int64), like.to_arrow().is_valid()
        kind, buffers = pa.int64(), [pa.py_buffer(numbers)]
        if runs:
            kind = pa.large_binary()
            buffers.insert(0, pa.py_buffer(_offsets(runs.counts) * numbers.itemsize))
        array = pa.Array.from_buffers(kind, len(like), [None, *buffers])
        return HostColumn(pa.chunked_array([pc.if_else(is_valid, array, None)]))


def _offsets(counts: Any) -> Any:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def _picked(values: Any, places: Any, otherwise: int) -> Any:
    """Gathers values, with `otherwise` for the places that are -1."""
    if not len(values):
        return np.full(len(places), otherwise)
    return np.where(places < 0, otherwise, values[places])
