"""Window calls over a table that has all the rows, on any backend."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import Column, numeric_column
from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import empty_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import measures, phases
from tailrace.kernels.compute.aggregate.functions import AGGREGATES, States
from tailrace.kernels.compute.aggregate.plan import Aggregation, plan_aggregation
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.order import SortKey
from tailrace.kernels.compute.rows.gather import gathered_column
from tailrace.kernels.compute.windows import codes
from tailrace.kernels.compute.windows.cpu import CpuLayout
from tailrace.kernels.compute.windows.launch import DeviceLayout
from tailrace.kernels.compute.windows.layout import Frame, Layout
from tailrace.kernels.compute.windows.plan import Aggregate, Numbering, Pick, Value
from tailrace.kernels.errors import DataError


def window_columns(values: Sequence[Value], table: Table) -> list[Column]:
    """Computes a column for each value, in the table's order. Their names must differ."""
    if not len(table):
        return list(empty_table(table.device, pa.schema(v.field for v in values)).columns)
    found: dict[str, Column] = {}
    for alike in _sharing(values, lambda value: _identity(value.partition)):
        keys = evaluate(alike[0].partition, table)
        partitions = keys_of(table.device, keys, len(table)).group().of_rows
        grouped = [v for v in alike if isinstance(v.work, Aggregate) and v.work.is_grouped]
        found.update(_over_partitions(grouped, table, partitions) if grouped else ())
        others = [value for value in alike if value.field.name not in found]
        for some in _sharing(others, lambda v: (_identity(v.order.values), v.order.directions)):
            found.update(_in_order(some, table, partitions))
    return [found[value.field.name] for value in values]


def _sharing(values: Iterable[Value], key: Callable[[Value], Hashable]) -> Iterable[list[Value]]:
    found: dict[Hashable, list[Value]] = {}
    for value in values:
        found.setdefault(key(value), []).append(value)
    return found.values()


def _identity(program: Program) -> Hashable:
    """Returns a key that programs share if they compute the same, however they were written."""
    return tuple(item._replace(origin="") for item in program.instructions), program.results


def _over_partitions(
    values: Sequence[Value], table: Table, partitions: Any
) -> Iterator[tuple[str, Column]]:
    """Aggregates whole partitions. They are numbered from 0, so the sorted result needs no join."""
    device, names = table.device, [value.field.name for value in values]
    by: tuple[str, ...] = ()
    if partitions is None:
        partitions = (device or np).zeros(len(table), np.int32)
    else:
        by = ("_" * (1 + max(map(len, [*names, *table.schema.names]))),)  # no column's name
        numbers = numeric_column(device, partitions)
        table = table.with_columns([pa.field(by[0], numbers.type)], [numbers])
    calls = tuple((value.field.name, cast(Aggregate, value.work).call) for value in values)
    plan = plan_aggregation(by, calls, table.schema)
    results = phases.result(plan, phases.partial(plan, table))
    return ((name, gathered_column(results[name], partitions)) for name in names)


def _in_order(
    values: Sequence[Value], table: Table, partitions: Any
) -> Iterator[tuple[str, Column]]:
    """Computes values that share both their PARTITION BY and their ORDER BY."""
    layout = _layout(table, partitions, values[0].order.keys(table))
    for field, _, _, frame, work in values:
        if isinstance(work, Numbering):
            yield field.name, layout.numbers(work.what, frame, work.buckets)
        elif isinstance(work, Pick):
            yield field.name, _picked(work, layout, frame, table)
        else:
            yield field.name, _over_frames(work.plan, layout, frame, table)


def _layout(table: Table, partitions: Any, keys: Sequence[SortKey]) -> Layout:
    if table.device:
        return DeviceLayout(table.device, partitions, keys, len(table))
    return CpuLayout(partitions, keys, len(table))


def _picked(pick: Pick, layout: Layout, frame: Frame, table: Table) -> Column:
    columns = evaluate(pick.arguments, table)
    amount = columns.pop() if pick.amount is None else pick.amount
    rows = layout.picked(pick.how, frame, amount, pick.has_default)
    return gathered_column(_joined(columns), rows, may_be_null=True)


def _over_frames(plan: Aggregation, layout: Layout, frame: Frame, table: Table) -> Column:
    (measure,), (summary,) = plan.measures, plan.summaries
    if not measure.arguments:
        return layout.numbers(codes.FRAME_SIZE, frame, 1)
    backend, results = layout.aggregates, evaluate(plan.arguments, table)
    results = list(map(phases.as_argument, results))
    (argument,) = measure.arguments
    values = backend.masked(results[argument.result], [results[k] for k in argument.masks])
    if measure.accumulate is measures.count:
        return layout.counts(values, frame)
    if measure.accumulate in (measures.least, measures.greatest):
        rows = layout.extremes(values, frame, measure.accumulate is measures.least)
        return gathered_column(values, rows, may_be_null=True)
    finish, pieces = AGGREGATES[summary.function].finish, []
    for states in layout.sums(values, frame):
        piece, fault = finish(backend, [States(backend, states)], summary.signature)
        if fault:
            raise DataError(
                f"`{summary.origin}` overflows {piece.type} in a window's frame; CAST its argument "
                "to a wider type"
            )
        pieces.append(piece)
    return layout.restored(_joined(pieces))


def _joined(columns: Sequence[Column]) -> Column:
    tables = [Table(c.device, [pa.field("values", c.type)], [c], len(c)) for c in columns]
    return concat_tables(tables).columns[0]
