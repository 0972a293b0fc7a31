"""Arithmetic: on floats as IEEE 754 has it, and on counts exactly or else with a fault."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations import cuda_text
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    Operation,
    TypeRule,
    always,
    strict_host,
)
from tailrace.kernels.compute.expressions.program import SATURATED, Instruction
from tailrace.kernels.compute.expressions.vectors import Vector

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def _sum_type(types: Sequence[pa.DataType]) -> pa.DataType:
    """Returns the type of a sum, whose numbers the builder has brought to one type."""
    a, b = types
    if pa.date32() in types:
        return pa.int64() if a == b else pa.date32()
    return kinds.decimal(kinds.whole_digits(a) + 1, a.scale) if pa.types.is_decimal(a) else a


def _product_type(types: Sequence[pa.DataType]) -> pa.DataType:
    a, b = types
    if a == b and not pa.types.is_decimal(a):
        return a
    return kinds.decimal(sum(map(kinds.whole_digits, types)), sum(map(kinds.scale, types)))


def _remainder_type(types: Sequence[pa.DataType]) -> pa.DataType:
    a, _ = types
    return kinds.decimal(kinds.whole_digits(a), a.scale) if pa.types.is_decimal(a) else a


def _spell(call: CudaCall) -> str:
    operation, (a, b) = call.instruction.operation, call.xs
    if kinds.family(call.instruction.type) is not Family.FLOAT:
        return spell_counts(call)
    return f"fmod({a}, {b})" if operation == "mod" else f"{a} {_SYMBOLS[operation]} {b}"


def spell_counts(call: CudaCall) -> str:
    """Returns C++ for exact arithmetic, in 64 bits and unchecked where the types' bounds allow."""
    operation, kind, _, scaling, _ = call.instruction
    xs, bounds = call.xs, [kinds.bounds(argument) for argument in call.types]
    divisor = 1
    if operation == "scale":
        operation, divisor, factor = "mul", scaling.divisor, scaling.multiplier
        xs, bounds = [xs[0], cuda_text.integer(factor)], [bounds[0], (factor, factor)]
    corners = [
        {"add": a + b, "sub": a - b, "mul": a * b, "mod": a}[operation]
        for a, b in itertools.product(*bounds)
    ]
    reached = [*corners, *bounds[0], *bounds[1], divisor]
    held = "i64" if kinds.holds(pa.int64(), min(reached), max(reached)) else "i128"
    a, b = (f"{held}({x})" for x in xs)
    if operation == "mod":
        return f"remainder_of({a}, {b}, bad)"
    if operation == "mul" and max(map(abs, corners)) >= SATURATED:
        text = f"capped_product({a}, {b}, {cuda_text.integer(SATURATED)})"
    elif held == "i128":
        # A sum of two decimals can wrap, but then to a value that is out of range as well.
        text = f"i128(u128({a}) {_SYMBOLS[operation]} u128({b}))"
    else:
        text = f"{a} {_SYMBOLS[operation]} {b}"
    if divisor > 1:
        text = (
            f"divided({text}, {held}({cuda_text.integer(divisor)}), Rounding::{scaling.rounding})"
        )
    is_safe = kinds.holds(kind, min(corners), max(corners)) or (scaling and scaling.saturates)
    return text if is_safe else cuda_text.checked(text, kind)


def _arithmetic(type_rule: TypeRule, function: np.ufunc) -> Operation:
    def compute(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
        xs = [argument.x for argument in arguments]
        if kinds.family(item.type) is Family.FLOAT:
            return function(*xs), False
        # Counts are int64 while the values at hand allow, and Python integers otherwise.
        sizes = [vectors.magnitude(x) for x in xs]
        size = max(sizes[0] * sizes[1] if function is np.multiply else sum(sizes), *sizes)
        a, b = (vectors.widened(x, size) for x in xs)
        x, is_bad = _remainder(a, b) if function is np.fmod else (function(a, b), False)
        return x, is_bad | vectors.outside(x, item.type)

    return Operation(type_rule, strict_cuda(_spell), strict_host(compute))


def _remainder(a: Any, b: Any) -> tuple[Any, Any]:
    rest = abs(a) % np.where(b == 0, 1, abs(b))
    return np.where(a < 0, -rest, rest), b == 0


def _spell_quotient(call: CudaCall) -> str:
    kind, (a, b) = call.instruction.type, call.xs
    if kinds.family(kind) is Family.FLOAT:
        return f"bad |= {b} == 0, {a} / {b}"
    return cuda_text.checked(f"whole_quotient({a}, {b}, bad)", kind)


def _quotient(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    a, b = (argument.x for argument in arguments)
    if kinds.family(item.type) is Family.FLOAT:
        return a / b, b == 0
    size = max(vectors.magnitude(a), vectors.magnitude(b))
    a, b = (vectors.widened(x, size) for x in (a, b))
    whole = abs(a) // np.where(b == 0, 1, abs(b))
    x = np.where((a < 0) != (b < 0), -whole, whole)
    return x, (b == 0) | vectors.outside(x, item.type)


def _math(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    function = vectors.rounded if item.detail == "round" else getattr(np, item.detail)
    return function(*(argument.x for argument in arguments)), False


OPERATIONS = {
    "add": _arithmetic(_sum_type, np.add),
    "sub": _arithmetic(_sum_type, np.subtract),
    "mul": _arithmetic(_product_type, np.multiply),
    "div": _arithmetic(operator.itemgetter(0), np.divide),  # of floats only
    "mod": _arithmetic(_remainder_type, np.fmod)._replace(fault="divides by zero"),
    # SQL's `//`. It rounds integers towards zero, and floats not at all.
    "quotient": Operation(
        operator.itemgetter(0),
        strict_cuda(_spell_quotient),
        strict_host(_quotient),
        fault="divides by zero, or overflows {type}",
    ),
    # Its detail names a function of doubles that C and NumPy both have.
    "math": Operation(
        always(pa.float64()),
        strict_cuda(lambda call: f"{call.instruction.detail}({', '.join(call.xs)})"),
        strict_host(_math),
    ),
}
