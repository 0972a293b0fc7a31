"""Helpers with which operations generate their CUDA source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import COUNTED, Family
from tailrace.kernels.compute.expressions.program import Instruction


class CudaCall(NamedTuple):
    """An instruction, as the code generator shows it to its operation."""

    instruction: Instruction
    number: int  # the fault that it reports
    arguments: Sequence[str]  # the names of `Value`s
    types: Sequence[pa.DataType]  # of the arguments
    detail_at: int  # the index of its detail among the argument table's words

    @property
    def xs(self) -> list[str]:
        """The arguments' plain values."""
        return [f"{argument}.x" for argument in self.arguments]


def strict_cuda(spell: Callable[[CudaCall], str]) -> Callable[[CudaCall], str]:
    """Wraps C++ over `call.xs`, so that it runs only if all are valid. It may set `bad`."""
    return lambda call: strictly(call.instruction.type, call.number, spell(call), call.arguments)


def strictly(kind: pa.DataType, number: int, text: str, arguments: Sequence[str]) -> str:
    compute = f"[&](bool& bad) {{ return {text}; }}"
    return f"strict<{held_as(kind)}>({number}, {compute}, {', '.join(arguments)})"


def held_as(kind: pa.DataType) -> str:
    """Returns the C++ type that a kernel computes such values in."""
    family = kinds.family(kind)
    if family in (Family.TEXT, Family.FLOAT):
        return stored_as(kind)
    if family is Family.BOOL or family not in COUNTED:
        return "bool"
    return "i64" if kinds.holds(pa.int64(), *kinds.bounds(kind)) else "i128"


def stored_as(kind: pa.DataType) -> str:
    family = kinds.family(kind)
    if family in (Family.TEXT, Family.BOOL):
        return "Text" if family is Family.TEXT else "bool"
    if family is Family.FLOAT:
        return "double" if kind == pa.float64() else "float"
    return f"{'u' if pa.types.is_unsigned_integer(kind) else 'i'}{kind.bit_width}"


def integer(value: int) -> str:
    if -(2**63) < value < 2**63:
        return f"i64({value}ll)"
    return f"wide({value >> 64 & 2**64 - 1}ull, {value & 2**64 - 1}ull)"


def checked(text: str, kind: pa.DataType) -> str:
    """Wraps the C++ for a count, so that it sets `bad` if the type cannot hold the value."""
    low, high = kinds.bounds(kind)
    held = held_as(kind) if kind != pa.bool_() else "i64"
    return f"within({text}, {held}({integer(low)}), {held}({integer(high)}), bad)"


def literal(kind: pa.DataType, at: object) -> str:
    getter = {Family.TEXT: "text", Family.FLOAT: "real"}.get(kinds.family(kind), "count")
    return f"literals.{getter}({at})"
