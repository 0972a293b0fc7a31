"""Checks and converts the arguments of functions of text."""

from __future__ import annotations

import pyarrow as pa

from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations.text_arrays import runs


def text(b: Builder, term: int) -> int:
    if b.type(term) not in (pa.string(), pa.null()):
        raise b.refuse(f"text is needed, not {b.type(term)}")
    return b.cast(term, pa.string())


def whole_number(b: Builder, term: int) -> int:
    is_quoted = b.family(term) is Family.TEXT and b.is_literal(term)
    if not (is_quoted or pa.types.is_integer(b.type(term)) or b.family(term) is Family.NULL):
        raise b.refuse(f"an integer is needed, not {b.type(term)}")
    return b.cast(term, pa.int64())


def number(b: Builder, value: int) -> int:
    return b.literal(value, pa.int64())


def quoted(b: Builder, value: str) -> int:
    return b.literal(value.encode(), pa.string())


def lower(b: Builder, term: int) -> int:
    return b.emit("lower", text(b, term), detail=runs("LOWER"))


def upper(b: Builder, term: int) -> int:
    return b.emit("upper", text(b, term), detail=runs("UPPER"))
