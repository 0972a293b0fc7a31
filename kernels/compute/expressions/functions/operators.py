"""The operators of arithmetic, and the names that DuckDB also has for them."""

from __future__ import annotations

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.functions import numbers, times
from tailrace.kernels.compute.expressions.functions.function import Function


def arithmetic(b: Builder, operation: str, x: int, y: int) -> int:
    if operation == "quotient":
        return numbers.quotient(b, x, y)
    if any(b.family(side) in kinds.TEMPORAL for side in (x, y)):
        return times.arithmetic(b, operation, x, y)
    return b.arithmetic(operation, x, y)


def _add(b: Builder, x: int, y: int | None = None) -> int:
    return numbers.number(b, x) if y is None else arithmetic(b, "add", x, y)


def _subtract(b: Builder, x: int, y: int | None = None) -> int:
    return numbers.negated(b, x) if y is None else arithmetic(b, "sub", x, y)


FUNCTIONS = {
    "add": Function(_add, 1, 2),
    "subtract": Function(_subtract, 1, 2),
    "multiply": Function(lambda b, x, y: arithmetic(b, "mul", x, y), 2, 2),
    "divide": Function(numbers.quotient, 2, 2),
}
