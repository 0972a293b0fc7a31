"""A program as one kernel. Only its structure and types enter the source; all else is in a table.

The table has a `View` for each column, a `Result` for each result, and then two words for each
instruction. Text and the items of IN follow.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import COUNTED, Family
from tailrace.kernels.compute.expressions.program import SATURATED, Instruction, Program
from tailrace.kernels.compute.views import VIEW_WORDS
from tailrace.kernels.runtime.compile import sources

RESULT_WORDS = 3
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
_KERNEL = """#include "compute/expressions/operations.cuh"
extern "C" __global__ void evaluate(const u64* __restrict__ table, u64 rows, u32* fault) {{
  const View* columns = reinterpret_cast<const View*>(table);
  const Result* results = reinterpret_cast<const Result*>(table + {results_at});
  const Literals literals{{table}};
  const u64 place = global_thread(), i = least(place, rows - 1);
  u32 worst = 0;
{body}
  if (worst > *fault) atomicMax(fault, worst);
}}
"""


def source(program: Program, stored: Sequence[pa.DataType]) -> str:
    """`stored` has the type of each of the program's columns."""
    results_at = VIEW_WORDS * len(stored)
    details_at, columns = results_at + RESULT_WORDS * len(program.results), enumerate(stored)
    lines = []
    for k, item in enumerate(program.instructions):
        if item.operation == "column":
            value = _load(item, k, *next(columns))
        else:
            types = [program.instructions[argument].type for argument in item.arguments]
            value = _value(item, k, types, details_at + 2 * k)
        lines.append(f"const Value<{_held_as(item.type)}> v{k} = {value};")
    for index, (k, kind) in enumerate(zip(program.results, program.types, strict=True)):
        lines.append(f"worst = max(worst, v{k}.fault);")
        if not pa.types.is_null(kind):
            lines.append(f"results[{index}].store<{_stored_as(kind)}>(place, rows, v{k});")
    body = "\n".join(f"  {line}" for line in lines)
    return sources.expand(_KERNEL.format(results_at=results_at, body=body))


def argument_table(program: Program, pointers: Sequence[int]) -> NDArray[np.uint8]:
    """`pointers` are the words of the views and of the results."""
    head = np.array(pointers, np.int64).tobytes()
    tail, tail_at = bytearray(), len(head) + 16 * len(program.instructions)

    def appended(data: bytes) -> int:
        at = tail_at + len(tail)
        tail.extend(data + bytes(-len(data) % 8))
        return at

    def encoded(value: Any) -> bytes:
        if isinstance(value, bytes):
            return struct.pack("<QQ", appended(value), len(value))
        if isinstance(value, tuple):
            return struct.pack("<QQ", appended(b"".join(map(encoded, value))) // 8, len(value))
        if isinstance(value, float):
            return struct.pack("<d8x", value)
        return int(value or 0).to_bytes(16, "little", signed=True)

    carriers = ("literal", "in", "starts_with")
    details = [encoded(i.detail if i.operation in carriers else 0) for i in program.instructions]
    return np.frombuffer(b"".join([head, *details, tail]), np.uint8)


def _held_as(kind: pa.DataType) -> str:
    family = kinds.family(kind)
    if family in (Family.TEXT, Family.FLOAT):
        return _stored_as(kind)
    if family is Family.BOOL or family not in COUNTED:
        return "bool"
    return "i64" if kinds.holds(pa.int64(), *kinds.bounds(kind)) else "i128"


def _stored_as(kind: pa.DataType) -> str:
    family = kinds.family(kind)
    if family in (Family.TEXT, Family.BOOL):
        return "Text" if family is Family.TEXT else "bool"
    if family is Family.FLOAT:
        return "double" if kind == pa.float64() else "float"
    return f"{'u' if pa.types.is_unsigned_integer(kind) else 'i'}{kind.bit_width}"


def _integer(value: int) -> str:
    if -(2**63) < value < 2**63:
        return f"i64({value}ll)"
    return f"wide({value >> 64 & 2**64 - 1}ull, {value & 2**64 - 1}ull)"


def _checked(text: str, kind: pa.DataType) -> str:
    low, high = kinds.bounds(kind)
    held = _held_as(kind) if kind != pa.bool_() else "i64"
    return f"within({text}, {held}({_integer(low)}), {held}({_integer(high)}), bad)"


def _strictly(item: Instruction, k: int, text: str, arguments: Sequence[str]) -> str:
    compute = f"[&](bool& bad) {{ return {text}; }}"
    return f"strict<{_held_as(item.type)}>({k + 1}, {compute}, {', '.join(arguments)})"


def _load(item: Instruction, k: int, index: int, stored: pa.DataType) -> str:
    view, family, kind = f"columns[{index}]", kinds.family(item.type), storage_type(stored)
    if family in (Family.NULL, Family.OTHER):
        text = "false"
    elif family is Family.TEXT:
        text = f"{view}.text(i)"
    elif family is Family.BOOL:
        text = f"bit_at({view}.data, i)"
    elif kind == pa.float16():
        text = f"from_half({view}.as<u16>(i))"
    else:
        text = (
            f"{view}.wide_at(i)" if kind.byte_width == 16 else f"{view}.as<{_stored_as(kind)}>(i)"
        )
        text = _checked(text, item.type) if pa.types.is_decimal(kind) else text
    return _strictly(item, k, text, [f"presence({view}.is_valid(i))"])


def _literal(kind: pa.DataType, at: object) -> str:
    getter = {Family.TEXT: "text", Family.FLOAT: "real"}.get(kinds.family(kind), "count")
    return f"literals.{getter}({at})"


def _value(item: Instruction, k: int, types: Sequence[pa.DataType], at: int) -> str:
    operation, held = item.operation, _held_as(item.type)
    arguments = [f"v{argument}" for argument in item.arguments]
    if operation == "literal":
        return "{}" if item.detail is None else f"{{{held}({_literal(item.type, at)}), true, 0}}"
    if operation in ("and", "or"):
        return f"connect({'true' if operation == 'or' else 'false'}, {', '.join(arguments)})"
    if operation in ("if", "is_null"):
        return f"{'choose' if operation == 'if' else 'is_null'}({', '.join(arguments)})"
    xs = [f"{argument}.x" for argument in arguments]
    return _strictly(item, k, _computed(item, xs, types, at), arguments)


def _computed(item: Instruction, xs: Sequence[str], types: Sequence[pa.DataType], at: int) -> str:
    operation, kind, _, detail, _ = item
    if operation in ("lt", "le", "eq"):
        return f"{xs[0]} {_SYMBOLS[operation]} {xs[1]}"
    if operation == "not":
        return f"!{xs[0]}"
    if operation == "starts_with":
        return f"starts_with({xs[0]}, literals.text({at}))"
    if operation == "in":
        getter = f"[&](u64 at) {{ return {_literal(types[0], 'at')}; }}"
        return f"is_listed({xs[0]}, table, {at}, {getter})"
    if operation == "to_float":
        if pa.types.is_floating(types[0]) or types[0] == pa.bool_():
            return xs[0]
        scale = kinds.scale(types[0])
        return f"quotient_of({xs[0]}, {_integer(10**scale)})" if scale else f"to_double({xs[0]})"
    if operation == "from_float":
        rounding = "round" if pa.types.is_decimal(kind) else "rint"
        whole = f"{rounding}(double({xs[0]}) * {10.0 ** kinds.scale(kind)!r})"
        return _checked(f"from_whole({whole}, bad)", kind)
    if kinds.family(kind) is not Family.FLOAT:
        return _counted(item, xs, [kinds.bounds(argument) for argument in types])
    if operation in ("math", "mod"):
        return f"{detail or 'fmod'}({', '.join(xs)})"
    return f"{xs[0]} {_SYMBOLS[operation]} {xs[1]}"


def _counted(item: Instruction, xs: Sequence[str], bounds: Sequence[tuple[int, int]]) -> str:
    """In 64 bits if the types' bounds allow, and checked only if they do not rule out overflow."""
    operation, kind, _, scaling, _ = item
    divisor = 1
    if operation == "scale":
        operation, divisor, factor = "mul", scaling.divisor, scaling.multiplier
        xs, bounds = [xs[0], _integer(factor)], [bounds[0], (factor, factor)]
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
        text = f"capped_product({a}, {b}, {_integer(SATURATED)})"
    elif held == "i128":
        # A sum of two decimals can wrap, but then to a value that is out of range as well.
        text = f"i128(u128({a}) {_SYMBOLS[operation]} u128({b}))"
    else:
        text = f"{a} {_SYMBOLS[operation]} {b}"
    if divisor > 1:
        text = f"divided({text}, {held}({_integer(divisor)}), Rounding::{scaling.rounding})"
    is_safe = kinds.holds(kind, min(corners), max(corners)) or (scaling and scaling.saturates)
    return text if is_safe else _checked(text, kind)
