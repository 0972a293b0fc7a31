"""Which zones of rows a condition might be true in, going by their statistics alone."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.compute.expressions import cpu, kinds, vectors
from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.expressions.vectors import Vector

Flags: TypeAlias = NDArray[np.bool_]
_YES, _NO = np.ones(1, bool), np.zeros(1, bool)


class Statistics(NamedTuple):
    """One column's, with an entry per zone. Unknown flags are true, and unknown bounds null."""

    starts: NDArray[np.int64]  # each zone's first row
    low: pa.Array  # bounds on the values that are neither null nor NaN
    high: pa.Array
    may_be_null: Flags
    may_be_valid: Flags
    may_be_nan: Flags

    @classmethod
    def of_constant(cls, value: pa.Array) -> Statistics:
        """`value` has one entry, which is no float."""
        is_null = np.asarray(value.is_null())
        return cls(np.zeros(1, np.int64), value, value, is_null, ~is_null, _NO)


class _Range(NamedTuple):
    """What an instruction's value can be. For a condition, `low` and `high` are 0 or 1."""

    low: Vector
    high: Vector
    may_be_null: Flags = _YES
    may_be_valid: Flags = _YES
    may_be_nan: Flags = _YES


def possible_zones(
    conditions: Sequence[Program], statistics: Mapping[str, Statistics]
) -> tuple[NDArray[np.int64], Flags]:
    """Where any column starts a zone, and whether all the conditions can hold from each start."""
    starts = np.unique(np.concatenate([[0], *(found.starts for found in statistics.values())]))
    is_possible = np.ones(len(starts), bool)
    for program in conditions:
        ranges: list[_Range] = []
        for item in program.instructions:
            if item.operation == "column" and item.detail in statistics:
                ranges.append(_column(statistics[item.detail], item.type, starts))
            else:
                ranges.append(_range(item, [ranges[k] for k in item.arguments]))
        is_possible &= _outcomes(ranges[program.results[0]])[0]
    return starts, is_possible


def _column(found: Statistics, kind: pa.DataType, starts: NDArray[np.int64]) -> _Range:
    zones = np.searchsorted(found.starts, starts, "right") - 1
    ends = [vectors.from_arrow(end.take(zones), kind) for end in (found.low, found.high)]
    if pa.types.is_floating(kind):  # some writers let a NaN into a bound, and spoil both
        is_sound = ~np.isnan(ends[0].x) & ~np.isnan(ends[1].x)
        ends = [end._replace(valid=end.valid & is_sound) for end in ends]
    may_be_nan = found.may_be_nan[zones] & pa.types.is_floating(kind)
    return _Range(ends[0], ends[1], found.may_be_null[zones], found.may_be_valid[zones], may_be_nan)


def _range(item: Instruction, arguments: Sequence[_Range]) -> _Range:
    operation = item.operation
    if operation == "literal":
        value, is_nan = vectors.constant(item.detail, item.type), item.detail != item.detail
        value = value._replace(valid=value.valid & (not is_nan))
        is_null = np.array([item.detail is None])
        return _Range(value, value, is_null, ~is_null, np.array([is_nan]))
    if operation in ("scale", "to_float"):  # these never put two values out of order
        low, high = (cpu.execute(item, [end], 1) for end in arguments[0][:2])
        return arguments[0]._replace(low=low, high=high)
    if operation == "is_null":
        return _condition(arguments[0].may_be_null, arguments[0].may_be_valid)._replace(
            may_be_null=_NO
        )
    if operation == "not":
        return _condition(*_outcomes(arguments[0])[::-1])
    if operation in ("and", "or"):
        (a_true, a_false), (b_true, b_false) = map(_outcomes, arguments)
        if operation == "and":
            return _condition(a_true & b_true, a_false | b_false)
        return _condition(a_true | b_true, a_false & b_false)
    if operation in ("lt", "le", "eq"):
        return _compared(operation, *arguments)
    if operation in ("in", "starts_with"):
        return _matched(item, arguments[0])
    unknown = vectors.constant(None, item.type)
    return _Range(
        unknown, unknown, may_be_nan=_YES & (kinds.family(item.type) is kinds.Family.FLOAT)
    )


def _condition(may_be_true: Flags, may_be_false: Flags) -> _Range:
    return _Range(Vector(~may_be_false), Vector(may_be_true), _YES, may_be_true | may_be_false, _NO)


def _outcomes(condition: _Range) -> tuple[Flags, Flags]:
    """Whether it may be true, and whether it may be false."""
    low, high, _, may_be_valid, _ = condition
    return may_be_valid & (~high.valid | (high.x != 0)), may_be_valid & (~low.valid | (low.x == 0))


def _surely(operation: str, a: Vector, b: Vector) -> Flags:
    found = cpu.execute(Instruction(operation, pa.bool_()), [a, b], 1)
    result: Flags = found.valid & found.x
    return result


def _compared(operation: str, a: _Range, b: _Range) -> _Range:
    if operation == "eq":
        never = _surely("lt", a.high, b.low) | _surely("lt", b.high, a.low)
        always = _surely("le", a.high, b.low) & _surely("le", b.high, a.low)
    else:
        never = _surely("le" if operation == "lt" else "lt", b.high, a.low)
        always = _surely(operation, a.high, b.low)
    both = a.may_be_valid & b.may_be_valid
    return _condition(both & ~never, both & (~always | a.may_be_nan | b.may_be_nan))


def _matched(item: Instruction, subject: _Range) -> _Range:
    def matches(low: Any, high: Any) -> tuple[bool, bool]:
        """Whether some value between those does, and whether all do."""
        if item.operation == "starts_with":
            size = len(item.detail)
            return low[:size] <= item.detail <= high, low[:size] == item.detail == high[:size]
        is_hit = bisect.bisect_left(item.detail, low) < bisect.bisect_right(item.detail, high)
        return is_hit, is_hit and low == high

    ends = np.broadcast_arrays(*(np.array(end.x.tolist(), object) for end in subject[:2]))
    some, every = np.array(list(map(matches, *ends)), bool).reshape(-1, 2).T
    is_unknown = ~(subject.low.valid & subject.high.valid)
    may_be_false = is_unknown | ~every | subject.may_be_nan
    return _condition(
        subject.may_be_valid & (is_unknown | some), subject.may_be_valid & may_be_false
    )
