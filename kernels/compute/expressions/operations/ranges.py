"""What an instruction's values can be in each zone of rows, as far as statistics tell."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.vectors import Vector

Flags: TypeAlias = NDArray[np.bool_]
YES, NO = np.ones(1, bool), np.zeros(1, bool)


class Range(NamedTuple):
    """What an instruction's value can be. For a condition, `low` and `high` are 0 or 1."""

    low: Vector
    high: Vector
    may_be_null: Flags = YES
    may_be_valid: Flags = YES
    may_be_nan: Flags = YES


def condition(may_be_true: Flags, may_be_false: Flags) -> Range:
    return Range(Vector(~may_be_false), Vector(may_be_true), YES, may_be_true | may_be_false, NO)


def outcomes(truth: Range) -> tuple[Flags, Flags]:
    """Returns whether a condition may be true, and whether it may be false."""
    low, high, _, may_be_valid, _ = truth
    return may_be_valid & (~high.valid | (high.x != 0)), may_be_valid & (~low.valid | (low.x == 0))


def unknown(kind: pa.DataType) -> Range:
    no_bound = vectors.constant(None, kind)
    return Range(no_bound, no_bound, may_be_nan=YES & (kinds.family(kind) is Family.FLOAT))
