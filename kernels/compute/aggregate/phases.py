"""The three phases of an aggregate, on any backend: `partial`, `merge` and `result`.

A partial table has a row for each group, in no order: its keys, then a column for each measure.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.backend import Backend
from tailrace.kernels.compute.aggregate.functions import AGGREGATES, States
from tailrace.kernels.compute.aggregate.launch import DeviceBackend
from tailrace.kernels.compute.aggregate.measures import Input
from tailrace.kernels.compute.aggregate.plan import Aggregation, Measure, Summary
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.keys import canonical, keys_of
from tailrace.kernels.compute.keys.keys import Groups
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device

# From this many rows on, the `cpu` backend makes the measures on several threads.
_THREADED_ROWS = 1 << 17


def partial(plan: Aggregation, table: Table) -> Table:
    backend, results = _backend(table.device), evaluate(plan.arguments, table)
    results = list(map(as_argument, results))
    arguments = {
        argument: backend.masked(results[argument.result], [results[k] for k in argument.masks])
        for argument in {argument for measure in plan.measures for argument in measure.arguments}
    }
    keys = [
        table[key.field.name] if key.result is None else results[key.result] for key in plan.keys
    ]
    columns = [[arguments[argument] for argument in measure.arguments] for measure in plan.measures]
    return _reduce(plan, table, keys, columns, False)


def merge(plan: Aggregation, partials: Sequence[Table]) -> Table:
    if len(partials) == 1:
        return partials[0]
    table, keys = concat_tables(partials), len(plan.keys)
    return _reduce(plan, table, table.columns[:keys], [[c] for c in table.columns[keys:]], True)


def result(plan: Aggregation, merged: Table, is_sorted: bool = True) -> Table:
    """Finishes the groups. They are sorted by key, or else in an order that may vary by run."""
    backend, count = _backend(merged.device), len(plan.keys)
    keys, states = merged.columns[:count], [States(backend, c) for c in merged.columns[count:]]
    columns = [*keys, *(_finish(backend, summary, states) for summary in plan.summaries)]
    columns += evaluate(plan.combination, numbered(merged, columns, len(merged)))
    values = [columns[output.source] for output in plan.outputs]
    table = Table(merged.device, list(plan.schema), [*keys, *values], len(merged), merged.report)
    if len(table) < 2 or not is_sorted:
        return table
    return keys_of(table.device, keys, len(table)).in_order(table)


def _reduce(
    plan: Aggregation,
    table: Table,
    keys: Sequence[Column],
    values: Sequence[Sequence[Column]],
    are_states: bool,
) -> Table:
    backend, groups = _backend(table.device), keys_of(table.device, keys, len(table)).group()

    def accumulate(measure: Measure, columns: Sequence[Column]) -> Column:
        given = Input(groups, len(table), columns, measure.types, are_states)
        return measure.accumulate(backend, given)

    if table.device or len(table) < _THREADED_ROWS:
        states = list(map(accumulate, plan.measures, values))
    else:
        with ThreadPoolExecutor(usable_cores(), "tailrace-aggregate") as threads:
            states = list(threads.map(accumulate, plan.measures, values))
    return numbered(table, [*groups.keys, *states], groups.size)


def as_argument(column: Column) -> Column:
    """Decodes a dictionary column, since no measure takes one."""
    return canonical(column) if pa.types.is_dictionary(column.type) else column


def numbered(like: Table, columns: Sequence[Column], rows: int) -> Table:
    """Makes a table whose columns are named by their positions."""
    fields = [pa.field(str(k), column.type) for k, column in enumerate(columns)]
    return Table(like.device, fields, columns, rows, like.report)


def _finish(backend: Backend, summary: Summary, all_states: Sequence[States]) -> Column:
    states = [all_states[k] for k in summary.measures]
    if summary.is_distinct:
        lists = states[0].column
        if summary.function == "count" and lists.type != pa.null():
            return backend.lists.lengths(lists)
        states = _over_items(backend, summary, lists)
    values, fault = AGGREGATES[summary.function].finish(backend, states, summary.signature)
    if fault == state.TOO_MANY:
        raise DataError(f"`{summary.origin}` has a group of over {state.MAX_COUNT:,} values")
    if fault:
        kind = summary.signature.result
        raise DataError(f"`{summary.origin}` overflows {kind}; CAST its argument to a wider type")
    return values


def _over_items(backend: Backend, summary: Summary, lists: Column) -> list[States]:
    """Makes a DISTINCT call's usual measures from each group's list of distinct values."""
    if lists.type == pa.null():
        groups, items = Groups(len(lists), [], None), backend.nulls(0)
    else:
        groups, items = backend.lists.flatten(lists, None)
    wanted, made = AGGREGATES[summary.function].measures, {}
    for accumulate, used in dict.fromkeys(wanted):
        types = summary.signature.arguments * len(used)
        given = Input(groups, len(items), [items] * len(used), types, False)
        made[accumulate, used] = States(backend, accumulate(backend, given))
    return [made[measure] for measure in wanted]


def _backend(device: Device | None) -> Backend:
    if device:
        return DeviceBackend(device)
    from tailrace.kernels.compute.aggregate.cpu import CpuBackend  # it needs Numba

    return CpuBackend()
