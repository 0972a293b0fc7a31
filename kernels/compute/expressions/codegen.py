"""Generates a program's kernel. Only structure and types enter the source; the rest is a table.

The table has a `View` for each column, a `Result` for each result, and then two words for each
instruction. Text and the items of IN follow.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.types import is_bytes, offset_width, storage_type
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations import OPERATIONS, operations_of
from tailrace.kernels.compute.expressions.operations.cuda_text import (
    CudaCall,
    checked,
    held_as,
    stored_as,
    strictly,
)
from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.kernels.compute.views import VIEW_WORDS
from tailrace.kernels.runtime.compile import sources

RESULT_WORDS = 3
_CARRIERS = {name for name, row in OPERATIONS.items() if row.has_literal_detail}
_KERNEL = """{includes}
extern "C" __global__ void evaluate(const u64* __restrict__ table, u64 first_row, u64 rows,
                                    u32* fault, Scratch scratch) {{
  const View* columns = reinterpret_cast<const View*>(table);
  const Result* results = reinterpret_cast<const Result*>(table + {results_at});
  const Literals literals{{table}};
  const u64 place = global_thread(), i = first_row + least(place, rows - 1);
  if (place >= rows) scratch.wanted = nullptr;
  u32 worst = 0;
{body}
  if (place < rows && worst > *fault) atomicMax(fault, worst);
}}
"""


def source(program: Program, stored: Sequence[pa.DataType]) -> str:
    """Returns the kernel's source. `stored` has the type of each of the program's columns."""
    return _source(program, tuple(stored))


@cached_plan
def _source(program: Program, stored: tuple[pa.DataType, ...]) -> str:
    results_at = VIEW_WORDS * len(stored)
    details_at, columns = results_at + RESULT_WORDS * len(program.results), enumerate(stored)
    lines = []
    searches: dict[int, str] = {}  # for each column that has offsets, the start of a call
    for k, item in enumerate(program.instructions):
        if item.operation == "column":
            index, kind = next(columns)
            value = _load(item, k, index, kind)
            if is_bytes(kind):
                searches[k] = f"utf8::row_contains<u{8 * offset_width(kind)}>(columns[{index}]"
        elif _seeks_literal(program, item) and item.arguments[0] in searches:
            # Lanes with a null take part too, so the call is outside `strict`.
            text, part = item.arguments
            call = f"{searches[text]}, i, first_row + rows - 1, v{part}.x)"
            lines.append(f"const bool found{k} = {call};")
            value = strictly(item.type, k + 1, f"found{k}", [f"v{text}", f"v{part}"])
        else:
            value = operation(program, k, details_at)
        lines.append(f"const Value<{held_as(item.type)}> v{k} = {value};")
        if item.operation != "column" and OPERATIONS[item.operation].builds_text:
            # Lanes with a null skip this call. They wait here for the others, so that the warp
            # enters the next such call as one. Kernels that let it stay split have hung on a GPU.
            lines.append("__syncwarp();")
    for index, (k, kind) in enumerate(zip(program.results, program.types, strict=True)):
        lines.append(f"worst = max(worst, v{k}.fault);")
        if not pa.types.is_null(kind):
            lines.append(f"results[{index}].store<{stored_as(kind)}>(place, rows, v{k});")
    body = "\n".join(f"  {line}" for line in lines)
    return _expanded(_KERNEL.format(includes=includes(program), results_at=results_at, body=body))


# Inlining the headers again for each partition would take longer than many kernels run.
_expanded = functools.lru_cache(64)(sources.expand)


def argument_table(program: Program, pointers: Sequence[int]) -> NDArray[np.uint8]:
    """Builds the kernel's table. `pointers` are the words of the views and of the results."""
    head = np.array(pointers, np.int64).tobytes()
    tail, tail_at = bytearray(), len(head) + 16 * len(program.instructions)
    places: dict[bytes, int] = {}

    def appended(data: bytes) -> int:
        if data not in places:
            places[data] = tail_at + len(tail)
            tail.extend(data + bytes(-len(data) % 8))
        return places[data]

    def encoded(value: Any) -> bytes:
        if isinstance(value, bytes):
            return struct.pack("<QQ", appended(value), len(value))
        if isinstance(value, tuple):
            return struct.pack("<QQ", appended(b"".join(map(encoded, value))) // 8, len(value))
        if isinstance(value, float):
            return struct.pack("<d8x", value)
        return int(value or 0).to_bytes(16, "little", signed=True)

    details = [encoded(i.detail if i.operation in _CARRIERS else 0) for i in program.instructions]
    return np.frombuffer(b"".join([head, *details, tail]), np.uint8)


def includes(program: Program) -> str:
    """Returns the lines that include what its operations need."""
    headers = sorted({row.header for row in operations_of(program) if row.header})
    return "\n".join(
        f'#include "compute/expressions/operations/{name}"' for name in ("operations.cuh", *headers)
    )


def operation(program: Program, k: int, details_at: int) -> str:
    """Returns the C++ for instruction `k`, which is not a column, in terms of `v0`, `v1`..."""
    item = program.instructions[k]
    types = [program.instructions[argument].type for argument in item.arguments]
    names = [f"v{argument}" for argument in item.arguments]
    return OPERATIONS[item.operation].cuda(CudaCall(item, k + 1, names, types, details_at + 2 * k))


def stored_value(view: str, stored: pa.DataType) -> str:
    """Returns the C++ that loads row `i` of a `View`, whether or not the row is valid."""
    family, kind = kinds.family(stored), storage_type(stored)
    if family in (Family.NULL, Family.OTHER):
        return "false"
    if family is Family.TEXT:
        return f"{view}.text(i)"
    if family is Family.BOOL:
        return f"bit_at({view}.data, i)"
    if kind == pa.float16():
        return f"from_half({view}.as<u16>(i))"
    return f"{view}.wide_at(i)" if kind.byte_width == 16 else f"{view}.as<{stored_as(kind)}>(i)"


def _seeks_literal(program: Program, item: Instruction) -> bool:
    is_search = item.operation == "contains"
    return is_search and program.instructions[item.arguments[1]].operation == "literal"


def _load(item: Instruction, k: int, index: int, stored: pa.DataType) -> str:
    view = f"columns[{index}]"
    text = stored_value(view, stored)
    if pa.types.is_decimal(stored) and kinds.family(stored) is Family.EXACT:
        text = checked(text, item.type)
    return strictly(item.type, k + 1, text, [f"presence({view}.is_valid(i))"])
