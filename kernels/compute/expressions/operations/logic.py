"""Literals, conditions and choices. These can give a value where an argument is null or a fault."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.expressions.operations import cuda_text, ranges
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    Operation,
    strict_host,
    truth_value,
)
from tailrace.kernels.compute.expressions.operations.ranges import Range
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector


def _spell_literal(call: CudaCall) -> str:
    kind = call.instruction.type
    if call.instruction.detail is None:
        return "{}"
    return f"{{{cuda_text.held_as(kind)}({cuda_text.literal(kind, call.detail_at)}), true, 0}}"


def _literal_range(item: Instruction, _: Sequence[Range]) -> Range:
    value, is_nan = vectors.constant(item.detail, item.type), item.detail != item.detail
    value = value._replace(valid=value.valid & (not is_nan))
    is_null = np.array([item.detail is None])
    return Range(value, value, is_null, ~is_null, np.array([is_nan]))


def _connective(decider: bool) -> Operation:
    """AND is decided by an argument that is false, and OR by one that is true."""

    def host(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
        a, b = arguments
        is_decided = (a.valid & (a.x == decider)) | (b.valid & (b.x == decider))
        fault = np.maximum(a.fault, b.fault)
        fault = np.where(is_decided, 0, fault) if fault.any() else fault
        return Vector(is_decided if decider else ~is_decided, a.valid & b.valid | is_decided, fault)

    def range_rule(item: Instruction, arguments: Sequence[Range]) -> Range:
        (a_true, a_false), (b_true, b_false) = map(ranges.outcomes, arguments)
        if decider:
            return ranges.condition(a_true | b_true, a_false & b_false)
        return ranges.condition(a_true & b_true, a_false | b_false)

    return Operation(
        truth_value,
        lambda call: f"connect({str(decider).lower()}, {', '.join(call.arguments)})",
        host,
        range_rule,
    )


def _is_null(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
    (subject,) = arguments
    return Vector(~subject.valid, subject.fault == 0, subject.fault)


def _is_null_range(item: Instruction, arguments: Sequence[Range]) -> Range:
    (subject,) = arguments
    found = ranges.condition(subject.may_be_null, subject.may_be_valid)
    return found._replace(may_be_null=ranges.NO)


def _if(condition: Vector, then: Vector, otherwise: Vector) -> Vector:
    is_true = condition.valid & (condition.x != 0)
    if isinstance(then.x, pa.Array):
        x = vectors.on_text(pc.if_else, pa.array(is_true), then.x, otherwise.x)
    else:
        x = np.where(is_true, then.x, otherwise.x)
    valid = np.where(is_true, then.valid, otherwise.valid) & (condition.fault == 0)
    fault = np.where(is_true, then.fault, otherwise.fault)
    return Vector(x, valid, np.where(condition.fault, condition.fault, fault), then.scale)


def _or_null(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
    attempt, *kept = arguments
    fault = functools.reduce(np.maximum, (argument.fault for argument in kept))
    return attempt._replace(fault=np.where(attempt.fault, fault, 0))


OPERATIONS = {
    # Its detail is the value: a count, a float, bytes or None.
    "literal": Operation(
        None,
        _spell_literal,
        lambda item, *_: vectors.constant(item.detail, item.type),
        _literal_range,
        has_literal_detail=True,
    ),
    "and": _connective(False),
    "or": _connective(True),
    "not": Operation(
        truth_value,
        strict_cuda(lambda call: f"!{call.xs[0]}"),
        strict_host(lambda _, arguments: (arguments[0].x == 0, False)),
        lambda _, arguments: ranges.condition(*ranges.outcomes(arguments[0])[::-1]),
    ),
    "is_null": Operation(
        truth_value, lambda call: f"is_null({call.arguments[0]})", _is_null, _is_null_range
    ),
    "if": Operation(
        operator.itemgetter(1),
        lambda call: f"choose({', '.join(call.arguments)})",
        lambda _, arguments, __: _if(*arguments),
    ),
    # A fault of its first argument becomes a null, unless another argument has a fault too.
    "or_null": Operation(
        operator.itemgetter(0),
        lambda call: f"or_null({', '.join(call.arguments)})",
        _or_null,
        lambda _, arguments: arguments[0]._replace(may_be_null=ranges.YES),
    ),
}
