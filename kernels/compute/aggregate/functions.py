"""The table of aggregate functions. A new one is a row here, and a line in docs/sql.md.

A function is computed from a measure: a column with a state for each group, which can be merged
with other such columns. `Accumulator` has what measures are made of, on every backend.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.keys.keys import has_order


class Accumulator(Protocol):
    """Reduces the values of a table's rows to one for each group."""

    def sums(self, values: Column | None, what: int, words: int, are_floats: bool) -> Column:
        """Each group's state, as `state.py` describes it. Without `values`, its count of rows."""

    def extremes(self, values: Column, is_least: bool) -> Column: ...


class Finisher(Protocol):
    """Turns the states of sums into values."""

    def counts(self, states: Column) -> Column: ...

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        """Sums or, with a `divisor`, averages over it; and `state.OVERFLOW` or the like."""


# It is given values of the argument's type or, if the flag is set, states of its own to merge.
Accumulate: TypeAlias = Callable[[Accumulator, Column | None, pa.DataType, bool], Column]
# From the states, the argument's type and the result's, to the result and its fault or 0.
Finish: TypeAlias = Callable[[Finisher, Column, pa.DataType, pa.DataType], tuple[Column, int]]


class AggregateFunction(NamedTuple):
    """A row of the table. Functions with the same `accumulate` and argument share a measure."""

    result_type: Callable[[pa.DataType], pa.DataType | None]  # None if it cannot take that type
    accumulate: Accumulate
    finish: Finish = lambda _, states, *__: (states, 0)
    # Whether it gives a number even for no values, and takes * for "every row".
    counts_rows: bool = False


def _sum_type(kind: pa.DataType) -> pa.DataType | None:
    if kinds.family(kind) not in (Family.NULL, Family.BOOL, *kinds.NUMBERS):
        return None
    if pa.types.is_decimal(kind):
        return pa.decimal128(kinds.MAX_DIGITS, kind.scale)
    if pa.types.is_floating(kind):
        return pa.float64()
    return kind if kind == pa.uint64() else pa.int64()


def _average_type(kind: pa.DataType) -> pa.DataType | None:
    return None if _sum_type(kind) is None else pa.float64()


def _extreme_type(kind: pa.DataType) -> pa.DataType | None:
    return kind if has_order(kind) else None


def _count(groups: Accumulator, values: Column | None, _: pa.DataType, are_states: bool) -> Column:
    return groups.sums(values, state.ADD_STATES if are_states else state.ADD_COUNT, 1, False)


def _sum(groups: Accumulator, values: Column | None, kind: pa.DataType, are_states: bool) -> Column:
    are_floats = pa.types.is_floating(kind)
    what = state.ADD_STATES if are_states else state.ADD_FLOAT if are_floats else state.ADD_EXACT
    return groups.sums(values, what, state.WORDS, are_floats)


def _extreme(is_least: bool) -> Accumulate:
    def accumulate(groups: Accumulator, values: Column | None, *_: object) -> Column:
        assert values is not None
        return groups.extremes(values, is_least)

    return accumulate


def _total(is_average: bool) -> Finish:
    def finish(
        finisher: Finisher, states: Column, given: pa.DataType, result: pa.DataType
    ) -> tuple[Column, int]:
        divisor = 10.0 ** kinds.scale(given) if is_average else 0.0
        return finisher.totals(states, result, pa.types.is_floating(given), divisor)

    return finish


# By sqlglot's key for each.
AGGREGATES = {
    "count": AggregateFunction(
        lambda _: pa.int64(),
        _count,
        lambda finisher, states, *_: (finisher.counts(states), 0),
        counts_rows=True,
    ),
    "sum": AggregateFunction(_sum_type, _sum, _total(is_average=False)),
    "min": AggregateFunction(_extreme_type, _extreme(is_least=True)),
    "max": AggregateFunction(_extreme_type, _extreme(is_least=False)),
    "avg": AggregateFunction(_average_type, _sum, _total(is_average=True)),
}
