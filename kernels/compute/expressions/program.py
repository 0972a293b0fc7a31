"""A step's expressions as a list of typed instructions, each using the results of earlier ones.

A value is null, a fault or an ordinary value. A fault spreads like a null, but CASE, COALESCE, AND
and OR drop one that their answer does not depend on. A fault that reaches a result is an error.

| Operation | Its detail | Meaning |
|---|---|---|
| column | a name | |
| literal | the value | a count, a float, bytes or None |
| scale | a `Scaling` | between counted types |
| to_float, from_float | | |
| add, sub, mul, mod | | on counts, checked against the type's bounds; or on floats |
| div, math | for math, a C function | on floats |
| lt, le, eq | | on values of one representation |
| in | sorted values | |
| starts_with | bytes | |
| and, or, not, is_null, if | | |
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import pyarrow as pa

from tailrace.kernels.errors import DataError

SATURATED = 10**38  # larger than any decimal


class Scaling(NamedTuple):
    multiplier: int = 1
    divisor: int = 1
    rounding: Literal["nearest", "floor", "ceil", "trunc"] = "nearest"  # a half goes away from 0
    # For comparing: what is too large is no fault, but SATURATED.
    saturates: bool = False


class Instruction(NamedTuple):
    operation: str
    type: pa.DataType
    arguments: tuple[int, ...] = ()
    detail: Any = None
    origin: str = ""  # its SQL, for messages


class Program(NamedTuple):
    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    @property
    def columns(self) -> list[str]:
        return [item.detail for item in self.instructions if item.operation == "column"]

    @property
    def types(self) -> list[pa.DataType]:
        return [self.instructions[result].type for result in self.results]

    def raise_fault(self, fault: int) -> None:
        """A fault is 1 more than the number of the instruction at which it arose; 0 is none."""
        if not fault:
            return
        operation, kind, _, _, origin = self.instructions[fault - 1]
        problem = {
            "column": f"has a value with more digits than {kind} allows",
            "mod": "divides by zero",
            "from_float": f"meets a NaN or overflows {kind}",
        }.get(operation, f"overflows {kind}; CAST an operand to a wider type")
        raise DataError(f"{origin} {problem}")
