"""Operations on text. They count in code points, and their numbers are all BIGINT."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions.operations import text_arrays, text_host
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    HostFunction,
    Operation,
    TypeRule,
    always,
    truth_value,
)
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector

# The operations whose result can be far larger than their arguments.
GROWING = frozenset({"repeat", "padding", "replace"})
_TOO_LONG = f"makes a text of over {text_host.MAX_TEXT_BYTES:,} bytes"
_STRING, _BIGINT, _SAME = always(pa.string()), always(pa.int64()), operator.itemgetter(0)


def _on_host(compute: Callable[..., Any]) -> HostFunction:
    """Wraps `compute`, which is given the detail, if any, and then the arguments' values."""

    def host(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
        fault = functools.reduce(np.maximum, (argument.fault for argument in arguments))
        valid = functools.reduce(operator.and_, (argument.valid for argument in arguments))
        values = [_plain(argument) for argument in arguments]
        if item.operation in GROWING:
            values[0] = text_arrays.blanked(values[0], ~valid)
        found = compute(*values) if item.detail is None else compute(item.detail, *values)
        x, is_bad = found if isinstance(found, tuple) else (found, False)
        if not np.any(is_bad):
            return Vector(x, valid, fault)
        return Vector(x, valid & ~is_bad, np.where(is_bad & valid, number, fault))

    return host


def _plain(vector: Vector) -> Any:
    if isinstance(vector.x, pa.Array):
        return vector.x
    return np.where(vector.valid, vector.x, 0).astype(np.int64)


def _spelling(form: str) -> Callable[[CudaCall], str]:
    def spell(call: CudaCall) -> str:
        return form.format(
            *call.xs,
            all=", ".join(call.xs),
            table=f"literals.text({call.detail_at})",
            room=f"utf8::Room{{scratch, {text_host.MAX_TEXT_BYTES}}}, bad",
        )

    return strict_cuda(spell)


def _reading(
    rule: TypeRule, form: str, compute: Callable[..., Any], header: str = "text.cuh", **rest: Any
) -> Operation:
    return Operation(rule, _spelling(form), _on_host(compute), header=header, **rest)


def _searching(rule: TypeRule, form: str, compute: Callable[..., Any], **rest: Any) -> Operation:
    return _reading(rule, form, compute, "text_search.cuh", **rest)


def _building(
    rule: TypeRule, form: str, compute: Callable[..., Any], fault: str = _TOO_LONG, **rest: Any
) -> Operation:
    return _reading(rule, form, compute, "text_build.cuh", builds_text=True, fault=fault, **rest)


def _trimming(at_start: bool, at_end: bool) -> Operation:
    """Makes a trim operation, which removes spaces if it has no second argument."""
    form = f"utf8::trim({{all}}, {int(at_start)}, {int(at_end)})"
    return _reading(_STRING, form, functools.partial(text_host.trim, (at_start, at_end)))


def _casing(first_letter: str) -> Operation:
    """Makes `lower` or `upper`, whose detail is a table of text_tables.py."""
    form = f"utf8::change_case({{0}}, '{first_letter}', {{table}}, {{room}})"
    compute = functools.partial(text_host.change_case, first_letter)
    return _building(_STRING, form, compute, has_literal_detail=True)


OPERATIONS: dict[str, Operation] = {
    "byte_length": _reading(_BIGINT, "i64({0}.length)", text_arrays.sizes_of),
    "length": _reading(_BIGINT, "utf8::length({0})", text_host.length),
    # It is -1 for empty text.
    "first_code_point": _reading(
        always(pa.int32()), "utf8::first_code_point({0})", text_host.first_code_point
    ),
    "left": _reading(_STRING, "utf8::left({all})", text_host.left),
    "right": _reading(_STRING, "utf8::right({all})", text_host.right),
    "slice": _reading(_STRING, "utf8::slice({all})", text_host.sliced),
    "substring": _reading(
        _STRING,
        "utf8::substring({all}, bad)",
        text_host.substring,
        fault=f"has a position or a length outside {-text_host.FAR:,} to {text_host.FAR - 1:,}",
    ),
    "trim": _trimming(True, True),
    "ltrim": _trimming(True, False),
    "rtrim": _trimming(False, True),
    # This is for a prefix that is no literal. `starts_with` takes literals, and can prune.
    "has_prefix": _searching(truth_value, "utf8::has_prefix({all})", text_host.has_prefix),
    "has_suffix": _searching(truth_value, "utf8::has_suffix({all})", text_host.has_suffix),
    "contains": _reading(
        truth_value, "utf8::contains({all})", text_host.contains, "text_sweep.cuh"
    ),
    "position": _searching(_BIGINT, "utf8::position({all})", text_host.position),
    "split_part": _searching(_STRING, "utf8::split_part({all})", text_host.split_part),
    # Its third argument is a literal: the escape's byte, or -1.
    "like": _searching(
        truth_value,
        "utf8::like({all}, bad)",
        text_host.like,
        fault="has a pattern that ends with its escape character",
    ),
    "concat": _building(_SAME, "utf8::concat({{{all}}}, {room})", text_host.concat),
    "repeat": _building(_SAME, "utf8::repeat({all}, {room})", text_host.repeat),
    # This repeats a text until it has that many characters.
    "padding": _building(
        _STRING,
        "utf8::padding({all}, {room})",
        text_host.padding,
        f"has no characters to pad with, or {_TOO_LONG}",
    ),
    "replace": _building(_STRING, "utf8::replace({all}, {room})", text_host.replace),
    "translate": _building(_STRING, "utf8::translate({all}, {room})", text_host.translate),
    "character": _building(
        _STRING,
        "utf8::character({0}, {room})",
        text_host.character,
        "has a number that is not a code point",
    ),
    "lower": _casing("A"),
    "upper": _casing("a"),
    # Its detail is the table of characters that join.
    "reverse": _building(
        _STRING,
        "utf8::reverse({0}, {table}, {room})",
        text_host.reverse,
        "cannot reverse characters that join their neighbours, such as combining accents, or "
        f"a text of over {text_host.MAX_TEXT_BYTES:,} bytes",
        has_literal_detail=True,
    ),
}
