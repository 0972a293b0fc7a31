"""`Operation`, which is a row of the table of primitives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall
from tailrace.kernels.compute.expressions.operations.ranges import Range
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector

TypeRule: TypeAlias = Callable[[Sequence[pa.DataType]], pa.DataType]
# This takes an instruction, its arguments and the number of its fault, and returns its values.
HostFunction: TypeAlias = Callable[[Instruction, Sequence[Vector], int], Vector]
RangeRule: TypeAlias = Callable[[Instruction, Sequence[Range]], Range]


class Operation(NamedTuple):
    """A primitive of expressions. SQL's functions are built of these, in `functions/`."""

    # This gives the result's type from the arguments'. A conversion has none, and is told its
    # target.
    type_rule: TypeRule | None
    cuda: Callable[[CudaCall], str]  # a C++ expression that gives a `Value`
    host: HostFunction
    # This serves pruning. Without one, statistics tell nothing about the result.
    range_rule: RangeRule | None = None
    # Whether its detail goes into the argument table. Any other detail is compiled in.
    has_literal_detail: bool = False
    fault: str = "overflows {type}; CAST an operand to a wider type"
    # The header in this folder that its spelling needs, which only kernels that use it compile.
    header: str | None = None
    # Whether its spelling takes room from `scratch` for new text. See scratch.cuh.
    builds_text: bool = False


def always(kind: pa.DataType) -> TypeRule:
    return lambda _: kind


truth_value = always(pa.bool_())


def strict_host(
    compute: Callable[[Instruction, Sequence[Vector]], tuple[Any, Any]],
) -> HostFunction:
    """Wraps a function so that its result is null or a fault wherever an argument is.

    `compute` gives the values, and which of them are faults or else just False.
    """

    def host(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
        fault = functools.reduce(np.maximum, (argument.fault for argument in arguments))
        valid = functools.reduce(operator.and_, (argument.valid for argument in arguments))
        with np.errstate(all="ignore"):
            x, is_bad = compute(item, arguments)
        return vectors.checked(Vector(x, valid, fault, kinds.scale(item.type)), is_bad, number)

    return host
