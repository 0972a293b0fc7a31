"""The table of primitive operations. Each row has all that the backends and pruning need of one.

A new primitive is a row in one of these modules. The only instruction that has no row is "column",
whose detail is a column's name.
"""

from __future__ import annotations

from tailrace.kernels.compute.expressions.operations import (
    arithmetic,
    comparisons,
    conversions,
    from_text,
    hashing,
    logic,
    nested,
    number_text,
    text,
    times,
)
from tailrace.kernels.compute.expressions.operations.operation import Operation
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import DataError

OPERATIONS: dict[str, Operation] = {
    **logic.OPERATIONS,
    **comparisons.OPERATIONS,
    **arithmetic.OPERATIONS,
    **conversions.OPERATIONS,
    **from_text.OPERATIONS,
    **hashing.OPERATIONS,
    **nested.OPERATIONS,
    **number_text.OPERATIONS,
    **text.OPERATIONS,
    **times.OPERATIONS,
}


def operations_of(program: Program) -> list[Operation]:
    return [OPERATIONS[i.operation] for i in program.instructions if i.operation != "column"]


def raise_fault(program: Program, fault: int) -> None:
    """Raises a fault's error. A fault is 1 more than its instruction's number, and 0 is none."""
    if not fault:
        return
    operation, kind, _, _, origin = program.instructions[fault - 1]
    too_long = "has a value with more digits than {type} allows"
    problem = too_long if operation == "column" else OPERATIONS[operation].fault
    raise DataError(f"{origin} {problem.format(type=kind)}")
