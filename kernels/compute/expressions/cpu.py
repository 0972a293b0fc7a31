"""Runs a program with NumPy: the `cpu` backend, and the folding of constants."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions import parts, vectors
from tailrace.kernels.compute.expressions.operations import OPERATIONS, raise_fault
from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.expressions.vectors import Vector


@parts.on_host
def evaluate(program: Program, table: pa.Table) -> list[pa.Array]:
    values: list[Vector] = []
    for number, item in enumerate(program.instructions, 1):
        if item.operation == "column":
            values.append(vectors.from_arrow(table[item.detail], item.type, number))
        else:
            values.append(
                OPERATIONS[item.operation].host(item, [values[k] for k in item.arguments], number)
            )
    results = [values[k] for k in program.results]
    if len(table):
        raise_fault(program, max((int(np.max(result.fault)) for result in results), default=0))
    pairs = zip(results, program.types, strict=True)
    return [vectors.to_arrow(result, kind, len(table)) for result, kind in pairs]


def folded(item: Instruction, literals: Sequence[Instruction]) -> Instruction:
    """Folds an instruction on literals into a literal, or leaves it if that gives a fault."""
    result = OPERATIONS[item.operation].host(
        item, [vectors.constant(c.detail, c.type) for c in literals], 1
    )
    if np.any(result.fault):
        return item
    return Instruction("literal", item.type, (), vectors.only_value(result), item.origin)
