"""The three phases, on any backend.

A partial table has a row for each group, in no order: its keys, then a column for each measure.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.functions import AGGREGATES, Accumulator, Finisher
from tailrace.kernels.compute.aggregate.launch import DeviceAccumulator, DeviceFinisher
from tailrace.kernels.compute.aggregate.plan import Aggregation, Measure, Output
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.device import Device


def partial(plan: Aggregation, table: Table) -> Table:
    arguments = evaluate(plan.arguments, table)
    columns = [None if m.argument is None else arguments[m.argument] for m in plan.measures]
    return _reduce(plan, table, [table[key.name] for key in plan.keys], columns, False)


def merge(plan: Aggregation, partials: Sequence[Table]) -> Table:
    if len(partials) == 1:
        return partials[0]
    table, keys = concat_tables(partials), len(plan.keys)
    return _reduce(plan, table, table.columns[:keys], table.columns[keys:], True)


def result(plan: Aggregation, merged: Table) -> Table:
    """A row for each group, ordered by key."""
    finisher, count = _finisher(merged.device), len(plan.keys)
    keys, states = merged.columns[:count], merged.columns[count:]
    values = [
        _finish(finisher, output, plan.measures[output.measure], states[output.measure])
        for output in plan.outputs
    ]
    table = Table(merged.device, list(plan.schema), [*keys, *values], len(merged), merged.report)
    return keys_of(table.device, keys, len(table)).in_order(table) if len(table) > 1 else table


def _reduce(
    plan: Aggregation,
    table: Table,
    keys: Sequence[Column],
    values: Sequence[Column | None],
    are_states: bool,
) -> Table:
    groups = keys_of(table.device, keys, len(table)).group()
    accumulator, columns = _accumulator(table.device, groups, len(table)), list(groups.keys)
    for measure, column in zip(plan.measures, values, strict=True):
        columns.append(measure.accumulate(accumulator, column, measure.type, are_states))
    fields = [pa.field(str(k), column.type) for k, column in enumerate(columns)]
    return Table(table.device, fields, columns, groups.size, table.report)


def _finish(finisher: Finisher, output: Output, measure: Measure, states: Column) -> Column:
    kind = output.field.type
    values, fault = AGGREGATES[output.function].finish(finisher, states, measure.type, kind)
    if fault == state.TOO_MANY:
        raise DataError(f"`{output.origin}` has a group of over {state.MAX_COUNT:,} values")
    if fault:
        raise DataError(f"`{output.origin}` overflows {kind}; CAST its argument to a wider type")
    return values


def _accumulator(device: Device | None, groups: Groups, rows: int) -> Accumulator:
    if device:
        return DeviceAccumulator(device, groups, rows)
    from tailrace.kernels.compute.aggregate.cpu import CpuAccumulator  # it needs Numba

    return CpuAccumulator(groups, rows)


def _finisher(device: Device | None) -> Finisher:
    if device:
        return DeviceFinisher(device)
    from tailrace.kernels.compute.aggregate.cpu import CpuFinisher

    return CpuFinisher()
