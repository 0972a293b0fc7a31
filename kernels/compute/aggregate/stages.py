"""The three stages, on any backend.

A partial table has a row for each group, in no order: its keys, then a column for each measure.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.plan import Aggregation, Measure, Output
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.device import Device


class Groups(Protocol):
    """A table's rows, grouped. With no keys there is one group, even of no rows."""

    count: int
    keys: Sequence[Column]

    def sums(self, values: Column | None, what: int, words: int, are_floats: bool) -> Column:
        """Each group's state. Without `values`, its count of rows."""

    def extremes(self, values: Column, is_least: bool) -> Column: ...


class Backend(Protocol):
    def group(self, keys: Sequence[Column], rows: int) -> Groups: ...

    def counts(self, states: Column) -> Column: ...

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        """Sums or, with a `divisor`, averages over it; and `state.OVERFLOW` or the like."""

    def sorted_by(self, table: Table, keys: int) -> Table: ...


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
    backend, keys = _backend(merged.device), len(plan.keys)
    values = [
        _finish(
            backend, output, plan.measures[output.measure], merged.columns[keys + output.measure]
        )
        for output in plan.outputs
    ]
    columns = [*merged.columns[:keys], *values]
    table = Table(merged.device, list(plan.schema), columns, len(merged), merged.report)
    return backend.sorted_by(table, keys) if len(table) > 1 else table


def _reduce(
    plan: Aggregation,
    table: Table,
    keys: Sequence[Column],
    values: Sequence[Column | None],
    are_states: bool,
) -> Table:
    groups = _backend(table.device).group(keys, len(table))
    columns = list(groups.keys)
    for (function, _, kind), column in zip(plan.measures, values, strict=True):
        if column is not None and function in ("min", "max"):
            columns.append(groups.extremes(column, function == "min"))
            continue
        is_count = function == "count"
        are_floats = pa.types.is_floating(kind) and not is_count
        what = state.ADD_COUNT if is_count else state.ADD_FLOAT if are_floats else state.ADD_EXACT
        words = 1 if is_count else state.WORDS
        columns.append(
            groups.sums(column, state.ADD_STATES if are_states else what, words, are_floats)
        )
    fields = [pa.field(str(k), column.type) for k, column in enumerate(columns)]
    return Table(table.device, fields, columns, groups.count, table.report)


def _finish(backend: Backend, output: Output, measure: Measure, column: Column) -> Column:
    if output.function in ("min", "max"):
        return column
    if output.function == "count":
        return backend.counts(column)
    divisor = 10.0 ** kinds.scale(measure.type) if output.function == "avg" else 0.0
    kind = output.field.type
    totals, fault = backend.totals(column, kind, pa.types.is_floating(measure.type), divisor)
    if fault == state.TOO_MANY:
        raise DataError(f"`{output.origin}` has a group of over {state.MAX_COUNT:,} values")
    if fault:
        raise DataError(f"`{output.origin}` overflows {kind}; CAST its argument to a wider type")
    return totals


def _backend(device: Device | None) -> Backend:
    if device:
        from tailrace.kernels.compute.aggregate.launch import OnDevice

        return OnDevice(device)
    from tailrace.kernels.compute.aggregate.cpu import OnCpu

    return OnCpu()
