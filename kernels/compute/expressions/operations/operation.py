"""What an operation must say of itself, to be a row of the table."""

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
# From an instruction, its arguments and the fault that it reports, to its values.
HostFunction: TypeAlias = Callable[[Instruction, Sequence[Vector], int], Vector]
RangeRule: TypeAlias = Callable[[Instruction, Sequence[Range]], Range]


class Operation(NamedTuple):
    """A primitive of expressions. SQL's functions are built of these, in `functions/`."""

    # Its result's type, from its arguments'. A conversion has none, since it is told its target.
    type_rule: TypeRule | None
    cuda: Callable[[CudaCall], str]  # a C++ expression that gives a `Value`
    host: HostFunction
    # Without one, statistics tell nothing of its result.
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
    """For a function that is null or a fault wherever an argument is.

    `compute` gives the values, and which of them are faults or else just False.
    """

    def host(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
        fault = functools.reduce(np.maximum, (argument.fault for argument in arguments))
        valid = functools.reduce(operator.and_, (argument.valid for argument in arguments))
        with np.errstate(all="ignore"):
            x, is_bad = compute(item, arguments)
        return vectors.checked(Vector(x, valid, fault, kinds.scale(item.type)), is_bad, number)

    return host
