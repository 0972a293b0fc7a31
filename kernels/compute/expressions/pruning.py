"""Which zones of rows a condition might be true in, going by their statistics alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.operations import OPERATIONS
from tailrace.kernels.compute.expressions.operations.ranges import (
    Flags,
    Range,
    outcomes,
    unknown,
)
from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.expressions.vectors import Vector


class Statistics(NamedTuple):
    """One column's statistics by zone. A flag that is unknown is true, and such a bound null."""

    starts: NDArray[np.int64]  # each zone's first row
    low: pa.Array  # bounds on the values that are neither null nor NaN
    high: pa.Array
    may_be_null: Flags
    may_be_valid: Flags
    may_be_nan: Flags

    @classmethod
    def of_constants(cls, values: pa.Array) -> Statistics:
        """Makes statistics with a zone of one row for each value."""
        is_null, count = np.asarray(values.is_null()), len(values)
        return cls(np.arange(count), values, values, is_null, ~is_null, np.ones(count, bool))


def possible_zones(
    conditions: Sequence[Program], statistics: Mapping[str, Statistics]
) -> tuple[NDArray[np.int64], Flags]:
    """Returns the rows where any column starts a zone, and if all conditions can hold there."""
    starts = np.unique(np.concatenate([[0], *(found.starts for found in statistics.values())]))
    is_possible = np.ones(len(starts), bool)
    for program in conditions:
        ranges: list[Range] = []
        for item in program.instructions:
            if item.operation == "column" and item.detail in statistics:
                ranges.append(_column(statistics[item.detail], item.type, starts))
            else:
                ranges.append(_range(item, [ranges[k] for k in item.arguments]))
        is_possible &= outcomes(ranges[program.results[0]])[0]
    return starts, is_possible


def _column(found: Statistics, kind: pa.DataType, starts: NDArray[np.int64]) -> Range:
    zones = np.searchsorted(found.starts, starts, "right") - 1
    ends = [_bounds(end.take(zones), kind) for end in (found.low, found.high)]
    if pa.types.is_floating(kind):  # some writers let a NaN into a bound, and spoil both
        is_sound = ~np.isnan(ends[0].x) & ~np.isnan(ends[1].x)
        ends = [end._replace(valid=end.valid & is_sound) for end in ends]
    is_inverted = OPERATIONS["lt"].host(Instruction("lt", pa.bool_()), ends[::-1], 1)
    # One inverted pair shows that the other zones cannot be trusted either.
    if np.any(is_inverted.valid & is_inverted.x):
        ends = [vectors.constant(None, kind)] * 2
    may_be_nan = found.may_be_nan[zones] & pa.types.is_floating(kind)
    return Range(ends[0], ends[1], found.may_be_null[zones], found.may_be_valid[zones], may_be_nan)


def _bounds(stated: pa.Array, kind: pa.DataType) -> Vector:
    """Casts bounds to the condition's type, since a file may store a narrower one."""
    try:
        is_same = kinds.computed_type(stated.type) == kind
        return vectors.from_arrow(stated if is_same else stated.cast(kind), kind)
    except pa.ArrowException:
        return vectors.constant(None, kind)


def _range(item: Instruction, arguments: Sequence[Range]) -> Range:
    operation = OPERATIONS.get(item.operation)
    if operation is None or operation.range_rule is None:
        return unknown(item.type)
    return operation.range_rule(item, arguments)
