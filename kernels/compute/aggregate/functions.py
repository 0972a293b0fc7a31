"""The table of aggregate functions. A new one is a row here, and a line in docs/sql.md."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.conform import repeated
from tailrace.kernels.compute.aggregate import measures, state
from tailrace.kernels.compute.aggregate.backend import Backend, Fractions, Spread
from tailrace.kernels.compute.aggregate.measures import Accumulate
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import NUMBERS, TEMPORAL, Family
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.keys import has_order

# DuckDB keeps a decimal of more digits in 128 bits, and interpolates those in another way.
_NARROW_DIGITS = 18


class States:
    """A measure's column, once all rows are merged into it."""

    def __init__(self, backend: Backend, column: Column) -> None:
        self._backend, self.column = backend, column

    @functools.cached_property
    def order(self) -> Any:
        """What sorts each list's items. All the quantiles of one argument share it."""
        lists = self._backend.lists
        groups, items = lists.flatten(self.column, None)
        return keys_of(items.device, [*lists.numbers(groups), items], len(items)).argsort()


class Signature(NamedTuple):
    """The types of one call, and its constants."""

    arguments: tuple[pa.DataType, ...]
    result: pa.DataType
    fractions: Fractions


# This turns a function's measures into its result, and also returns a fault or 0.
Finish: TypeAlias = Callable[[Backend, Sequence[States], Signature], tuple[Column, int]]


class AggregateFunction(NamedTuple):
    """A row of the table. Calls share the measures that they have in common."""

    # This takes the arguments' types, and returns None if the function cannot take them.
    result_type: Callable[..., pa.DataType | None]
    # Each is how a measure is made, and from which arguments. A row with a null argument is
    # skipped.
    measures: Sequence[tuple[Accumulate, tuple[int, ...]]]
    finish: Finish = lambda _, states, __: (states[0].column, 0)
    arguments: int = 1
    other_names: tuple[str, ...] = ()
    takes_fractions: bool = False
    ignores_repeats: bool = False  # if so, DISTINCT changes nothing
    # This gives the type to which an argument is cast first.
    converted: Callable[[pa.DataType], pa.DataType] = lambda kind: kind


def _sum_type(kind: pa.DataType) -> pa.DataType | None:
    if kinds.family(kind) not in (Family.NULL, Family.BOOL, *NUMBERS):
        return None
    if pa.types.is_decimal(kind):
        return pa.decimal128(kinds.MAX_DIGITS, kind.scale)
    if pa.types.is_floating(kind):
        return pa.float64()
    return kind if kind == pa.uint64() else pa.int64()


def _average_type(kind: pa.DataType) -> pa.DataType | None:
    return None if _sum_type(kind) is None else pa.float64()


def _ordered_type(*given: pa.DataType) -> pa.DataType | None:
    return given[0] if all(map(has_order, given)) else None


def _of_truths(result: pa.DataType) -> Callable[[pa.DataType], pa.DataType | None]:
    return lambda kind: result if kind == pa.bool_() else None


def _as_truth(kind: pa.DataType) -> pa.DataType:
    return pa.bool_() if kind == pa.null() else kind


def _spread_type(*given: pa.DataType) -> pa.DataType | None:
    are_numbers = all(kinds.family(kind) in (Family.NULL, *NUMBERS) for kind in given)
    return pa.float64() if are_numbers else None


def _interpolated_type(kind: pa.DataType) -> pa.DataType | None:
    if pa.types.is_integer(kind) or pa.types.is_null(kind):
        return pa.float64()
    if kinds.family(kind) not in (*NUMBERS, *TEMPORAL):
        return None
    return pa.float32() if kind == pa.float16() else kind


def _median_type(kind: pa.DataType) -> pa.DataType | None:
    """A type that cannot be interpolated is kept, and its median is the lower middle value."""
    if pa.types.is_decimal(kind) or _interpolated_type(kind) is not None:
        return _interpolated_type(kind)
    return _ordered_type(kind)


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    """Refines a temporal type to microseconds, unless it is that fine already."""
    if kinds.family(kind) not in TEMPORAL or getattr(kind, "unit", "") in ("us", "ns"):
        return kind
    if kinds.family(kind) is Family.INSTANT:
        return pa.timestamp("us", getattr(kind, "tz", None))
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def _for_median(kind: pa.DataType) -> pa.DataType:
    return kind if pa.types.is_timestamp(kind) and not kind.tz else _in_microseconds(kind)


def _total(is_average: bool) -> Finish:
    def finish(backend: Backend, states: Sequence[States], call: Signature) -> tuple[Column, int]:
        (given,) = call.arguments
        divisor = 10.0 ** kinds.scale(given) if is_average else 0.0
        return backend.totals(states[0].column, call.result, pa.types.is_floating(given), divisor)

    return finish


def _spread(form: int, is_sample: bool = False, *other_names: str) -> AggregateFunction:
    def finish(backend: Backend, states: Sequence[States], call: Signature) -> tuple[Column, int]:
        factors = call.arguments[0], call.arguments[-1]
        exponent = state.LOWEST_EXPONENT * sum(map(pa.types.is_floating, factors))
        spread = Spread(form, is_sample, exponent, 10.0 ** sum(map(kinds.scale, factors)))
        return backend.spreads([each.column for each in states], spread)

    x, y = 0, int(form in (state.AS_COVARIANCE, state.AS_CORRELATION))
    sums = [(x,), (y,), (x, y), *([(x, x), (y, y)] if form == state.AS_CORRELATION else [])]
    made = [(measures.products, factors) for factors in sums]
    return AggregateFunction(_spread_type, made, finish, y + 1, other_names)


def _all_null(like: Column, kind: pa.DataType) -> Column:
    return repeated(like.device, pa.nulls(1, kind), len(like))


def _pair_value(backend: Backend, states: Sequence[States], call: Signature) -> tuple[Column, int]:
    pairs = states[0].column
    is_untyped = pa.types.is_null(pairs.type)
    return _all_null(pairs, call.result) if is_untyped else backend.fields(pairs)[0], 0


def _quantile(interpolates: bool) -> Finish:
    def finish(backend: Backend, states: Sequence[States], call: Signature) -> tuple[Column, int]:
        lists, fractions = states[0].column, call.fractions
        if pa.types.is_null(lists.type):
            return _all_null(lists, call.result), 0
        kind = call.result.value_type if fractions.is_list else call.result
        how = _way_between(kind) if interpolates else None
        return backend.lists.quantiles(lists, states[0].order, fractions, how, kind), 0

    return finish


def _way_between(kind: pa.DataType) -> int | None:
    if pa.types.is_decimal(kind):
        is_narrow = kind.precision <= _NARROW_DIGITS
        return state.BETWEEN_DECIMALS if is_narrow else state.BETWEEN_WIDE_DECIMALS
    if pa.types.is_floating(kind):
        return state.BETWEEN_FLOATS
    return state.BETWEEN_TIMES if kinds.family(kind) in TEMPORAL else None


def _of_first(accumulate: Accumulate) -> Sequence[tuple[Accumulate, tuple[int, ...]]]:
    return [(accumulate, (0,))]


def _extreme(accumulate: Accumulate) -> AggregateFunction:
    return AggregateFunction(_ordered_type, _of_first(accumulate), ignores_repeats=True)


def _logical(accumulate: Accumulate) -> AggregateFunction:
    return _extreme(accumulate)._replace(result_type=_of_truths(pa.bool_()), converted=_as_truth)


def _at_extreme(accumulate: Accumulate, *other_names: str) -> AggregateFunction:
    made = [(accumulate, (0, 1))]
    return AggregateFunction(_ordered_type, made, _pair_value, 2, other_names, ignores_repeats=True)


_SUM, _VALUES = _of_first(measures.total), _of_first(measures.all_values)

# The keys are DuckDB's names for the functions.
AGGREGATES = {
    "count": AggregateFunction(
        lambda *_: pa.int64(),
        _of_first(measures.count),
        lambda backend, states, _: (backend.counts(states[0].column), 0),
        other_names=("count_star",),
    ),
    "count_if": AggregateFunction(
        _of_truths(pa.int64()), _SUM, _total(False), other_names=("countif",), converted=_as_truth
    ),
    "sum": AggregateFunction(_sum_type, _SUM, _total(is_average=False)),
    "fsum": AggregateFunction(
        _spread_type,
        _SUM,
        _total(False),
        other_names=("kahan_sum", "sumkahan"),
        converted=lambda kind: pa.float64() if pa.types.is_decimal(kind) else kind,
    ),
    "avg": AggregateFunction(_average_type, _SUM, _total(True), other_names=("mean", "favg")),
    "min": _extreme(measures.least),
    "max": _extreme(measures.greatest),
    "bool_and": _logical(measures.least),
    "bool_or": _logical(measures.greatest),
    "arg_min": _at_extreme(measures.least_pair, "argmin", "min_by"),
    "arg_max": _at_extreme(measures.greatest_pair, "argmax", "max_by"),
    "var_pop": _spread(state.AS_VARIANCE),
    "var_samp": _spread(state.AS_VARIANCE, True, "variance"),
    "stddev_pop": _spread(state.AS_DEVIATION),
    "stddev_samp": _spread(state.AS_DEVIATION, True, "stddev"),
    "covar_pop": _spread(state.AS_COVARIANCE),
    "covar_samp": _spread(state.AS_COVARIANCE, True),
    "corr": _spread(state.AS_CORRELATION),
    "median": AggregateFunction(_median_type, _VALUES, _quantile(True), converted=_for_median),
    "quantile_cont": AggregateFunction(
        _interpolated_type,
        _VALUES,
        _quantile(interpolates=True),
        other_names=("percentile_cont",),
        takes_fractions=True,
        converted=_in_microseconds,
    ),
    "quantile_disc": AggregateFunction(
        _ordered_type,
        _VALUES,
        _quantile(interpolates=False),
        other_names=("quantile", "percentile_disc"),
        takes_fractions=True,
    ),
}
