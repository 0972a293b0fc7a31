"""Runs a program with NumPy: the `cpu` backend, constants, and the ends of ranges for pruning.

Counts are int64 while the values at hand allow, and Python integers otherwise.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.program import SATURATED, Instruction, Program, Scaling
from tailrace.kernels.compute.expressions.vectors import Vector

_OPERATORS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "mod": np.fmod,
}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "eq": np.equal}
_TEXT_COMPARISONS = {"lt": pc.less, "le": pc.less_equal, "eq": pc.equal}
_LARGEST_CONVERTED = 1.5e38


def evaluate(program: Program, table: pa.Table) -> list[pa.Array]:
    values: list[Vector] = []
    for number, item in enumerate(program.instructions, 1):
        if item.operation == "column":
            values.append(vectors.from_arrow(table[item.detail], item.type, number))
        else:
            values.append(execute(item, [values[k] for k in item.arguments], number))
    results = [values[k] for k in program.results]
    if len(table):
        program.raise_fault(max((int(np.max(result.fault)) for result in results), default=0))
    pairs = zip(results, program.types, strict=True)
    return [vectors.to_arrow(result, kind, len(table)) for result, kind in pairs]


def folded(item: Instruction, literals: Sequence[Instruction]) -> Instruction:
    """The literal that an instruction on literals comes to; or itself, if that is a fault."""
    result = execute(item, [vectors.constant(c.detail, c.type) for c in literals], 1)
    if np.any(result.fault):
        return item
    return Instruction("literal", item.type, (), vectors.only_value(result), item.origin)


def execute(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
    operation = item.operation
    if operation == "literal":
        return vectors.constant(item.detail, item.type)
    if operation == "if":
        return _if(*arguments)
    fault = functools.reduce(np.maximum, (argument.fault for argument in arguments))
    if operation == "is_null":
        return Vector(~arguments[0].valid, fault == 0, fault)
    valid = functools.reduce(operator.and_, (argument.valid for argument in arguments))
    if operation in ("and", "or"):
        a, b = (argument.valid & (argument.x == (operation == "or")) for argument in arguments)
        is_decided = a | b
        x = is_decided if operation == "or" else ~is_decided
        return Vector(
            x, valid | is_decided, np.where(is_decided, 0, fault) if fault.any() else fault
        )
    with np.errstate(all="ignore"):
        x, is_bad = _strict(item, [argument.x for argument in arguments], arguments[0].scale)
    return vectors.checked(Vector(x, valid, fault, kinds.scale(item.type)), is_bad, number)


def _if(condition: Vector, then: Vector, otherwise: Vector) -> Vector:
    is_true = condition.valid & (condition.x != 0)
    if isinstance(then.x, pa.Array):
        x = _on_text(pc.if_else, pa.array(is_true), then.x, otherwise.x)
    else:
        x = np.where(is_true, then.x, otherwise.x)
    valid = np.where(is_true, then.valid, otherwise.valid) & (condition.fault == 0)
    fault = np.where(is_true, then.fault, otherwise.fault)
    return Vector(x, valid, np.where(condition.fault, condition.fault, fault), then.scale)


def _on_text(function: Callable[..., Any], *arrays: pa.Array) -> pa.Array:
    """Arrays of one value stand for every row."""
    if all(len(array) == 1 for array in arrays):
        return function(*arrays)
    return function(*(array[0] if len(array) == 1 else array for array in arrays))


def _strict(item: Instruction, xs: Sequence[Any], scale: int) -> tuple[Any, Any]:
    """The values, and which of them are faults."""
    operation, kind, _, detail, _ = item
    first = xs[0]
    if isinstance(first, pa.Array):
        return _test_text(operation, xs, detail).to_numpy(zero_copy_only=False), False
    if operation in _COMPARISONS:
        return _COMPARISONS[operation](*xs).astype(bool, copy=False), False
    if operation == "in":
        listed = np.array(detail, first.dtype if first.dtype.kind == "f" else object)
        if first.dtype.kind in "ib":
            listed = np.array([v for v in listed if -(2**63) <= v < 2**63], np.int64)
        elif first.dtype == object:
            return np.frompyfunc(set(detail).__contains__, 1, 1)(first).astype(bool), False
        return np.isin(first, listed), False
    if operation == "not":
        return first == 0, False
    if operation == "to_float":
        if scale > 22 or (scale and vectors.magnitude(first) > 2**53):
            first, scale = first.astype(object) / 10**scale, 0  # Python rounds this only once
        return (first.astype(np.float64) / 10.0**scale).astype(f"f{kind.byte_width}"), False
    if operation == "math":
        return (_round if detail == "round" else getattr(np, detail))(*xs), False
    if kinds.family(kind) is Family.FLOAT:
        return _OPERATORS[operation](*xs), False
    x, is_bad = _count(item, xs)
    if operation == "scale" and detail.saturates:
        return (np.clip(x, -SATURATED, SATURATED) if x.dtype == object else x), False
    return x, is_bad | vectors.outside(x, kind)


def _test_text(operation: str, xs: Sequence[pa.Array], detail: Any) -> pa.Array:
    if operation == "in":
        return pc.is_in(xs[0], pa.array(detail, xs[0].type))
    if operation == "starts_with":
        return pc.starts_with(xs[0], detail)
    return _on_text(_TEXT_COMPARISONS[operation], *xs)


def _count(item: Instruction, xs: Sequence[Any]) -> tuple[Any, Any]:
    operation, kind, _, detail, _ = item
    if operation == "from_float":
        real = xs[0].astype(np.float64) * 10.0 ** kinds.scale(kind)
        whole = _round(real) if pa.types.is_decimal(kind) else np.rint(real)
        is_bad = ~(abs(whole) < _LARGEST_CONVERTED)
        whole = np.where(is_bad, 0, whole)
        if abs(whole).max(initial=0) < 2**63:
            return whole.astype(np.int64), is_bad
        return np.array([int(value) for value in whole], object), is_bad
    sizes = [vectors.magnitude(x) for x in xs]
    if operation == "scale":
        size = max(sizes[0], 1) * detail.multiplier + detail.divisor
        return _scaled(vectors.widened(xs[0], size), detail), False
    size = max(sizes[0] * sizes[1] if operation == "mul" else sum(sizes), *sizes)
    a, b = (vectors.widened(x, size) for x in xs)
    if operation != "mod":
        return _OPERATORS[operation](a, b), False
    rest = abs(a) % np.where(b == 0, 1, abs(b))
    return np.where(a < 0, -rest, rest), b == 0


def _scaled(x: Any, scaling: Scaling) -> Any:
    multiplier, divisor, rounding, _ = scaling
    x = x if multiplier == 1 else x * multiplier
    if divisor == 1:
        return x
    if rounding in ("floor", "ceil"):
        return x // divisor if rounding == "floor" else -(-x // divisor)
    size = (abs(x) + (divisor // 2 if rounding == "nearest" else 0)) // divisor
    return np.where(x < 0, -size, size)


def _round(x: Any) -> Any:
    """A half goes away from 0, as in C."""
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.copysign(1, x), whole)
