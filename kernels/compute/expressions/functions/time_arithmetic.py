"""Arithmetic with dates, times and durations."""

from __future__ import annotations

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import DOUBLE, Builder
from tailrace.kernels.compute.expressions.functions import time_terms as terms
from tailrace.kernels.compute.expressions.functions.time_terms import (
    COUNT,
    DATE,
    DURATION,
    TIME,
    total,
    unit_of,
    without_nanos,
)
from tailrace.kernels.compute.expressions.kinds import DAY, Family
from tailrace.kernels.compute.expressions.time_units import MICROSECOND


def arithmetic(b: Builder, operation: str, x: int, y: int) -> int:
    """Builds an operation in which at least one operand is a date, a time or a duration."""
    if Family.NULL in (b.family(x), b.family(y)):
        is_sum = operation in ("add", "sub")
        return b.literal(None, pa.null() if is_sum else DURATION)
    if operation in ("add", "mul") and _rank(b, y) < _rank(b, x):
        x, y = y, x
    if operation == "add" and b.family(y) is Family.TEXT and b.is_literal(y):
        y = b.cast(y, DURATION)
    x, y = (b.cast(t, DATE) if pa.types.is_date(b.type(t)) else t for t in (x, y))
    sign, is_date = -1 if operation == "sub" else 1, b.type(x) == DATE
    match operation, b.family(x), b.family(y):
        case "add" | "sub", _, _ if is_date and pa.types.is_integer(b.type(y)):
            return b.emit(operation, x, y)
        case "sub", _, _ if is_date and b.type(y) == DATE:
            return b.emit(operation, x, y)
        case "sub", Family.INSTANT, Family.INSTANT:
            return terms.difference(b, x, y)
        case "add", _, Family.TIME if is_date:
            return _shifted(b, x, y, sign)
        case "add" | "sub", Family.INSTANT | Family.TIME | Family.DURATION, Family.DURATION:
            return _shifted(b, x, y, sign)
        case "mul" | "div", Family.DURATION, Family.EXACT | Family.FLOAT:
            return _multiplied(b, operation, x, y)
    if is_date and b.family(y) in kinds.NUMBERS:
        raise b.refuse("a date can only gain or lose whole days, or an INTERVAL")
    hint = (
        "; use an INTERVAL" if b.family(y) in kinds.NUMBERS and operation in ("add", "sub") else ""
    )
    raise b.refuse(f"this arithmetic does not work on {b.type(x)} and {b.type(y)}{hint}")


def _rank(b: Builder, term: int) -> int:
    """Ranks the operands of a sum or a product, so that only one order needs handling."""
    return kinds.TEMPORAL.index(b.family(term)) if b.family(term) in kinds.TEMPORAL else 3


def _sum_type(b: Builder, stamp: int) -> pa.DataType:
    return terms.stamp_like(b, stamp, "ns" if unit_of(b, stamp) == 1 else "us")


def _shifted(b: Builder, x: int, span: int, sign: int) -> int:
    span, is_time = without_nanos(b, span), b.family(x) is Family.TIME
    if b.family(x) is Family.INSTANT:
        kind = _sum_type(b, x)
    elif is_time:
        kind = pa.time64("ns") if unit_of(b, x) == 1 else TIME
    else:
        kind, x = DURATION, without_nanos(b, x)
    unit = kinds.unit(kind)
    own = (x, unit_of(b, x) // unit)
    if not is_time:
        return total(b, kind, own, (span, sign * unit_of(b, span) // unit))
    moved = total(b, COUNT, own, (terms.within(b, span, DAY, unit), sign))
    return b.emit("time_within", moved, detail=DAY // unit, to=kind)


def _multiplied(b: Builder, operation: str, duration: int, factor: int) -> int:
    micros = terms.counted(b, duration, MICROSECOND, "trunc")
    if operation == "mul" and pa.types.is_integer(b.type(factor)):
        return b.emit("mul", micros, b.cast(factor, COUNT), to=DURATION)
    factor = b.real(factor)
    if not terms.is_difference(b, duration):
        return b.emit("from_float", b.emit(operation, b.real(micros), factor), to=DURATION)
    # DuckDB scales the days apart from the rest, and rounds their fraction to microseconds first.
    days, micros = (
        b.emit(operation, b.real(t), factor) for t in terms.days_and_micros(b, duration)
    )
    whole = b.emit("math", days, detail="trunc")
    seconds = b.emit("mul", b.emit("sub", days, whole), b.literal(86_400.0, DOUBLE))
    spilt = b.real(from_real(b, seconds, 10**6, COUNT))
    rest = b.cast(b.emit("add", micros, spilt), COUNT)
    return total(b, DURATION, (b.cast(whole, COUNT), DAY // MICROSECOND), (rest, 1))


def months_later(b: Builder, term: int, months: int) -> int:
    """Adds months to a date or a timestamp. A day that the month lacks becomes its last."""
    term = terms.instant(b, term)
    kind, days = _sum_type(b, term), terms.days_of(b, term)
    later, unit = terms.calendar(b, "add_months", days, months), kinds.unit(kind)
    if b.type(term) == DATE:
        return total(b, kind, (later, DAY // unit))
    return total(b, kind, (later, DAY // unit), (terms.within(b, term, DAY, unit), 1))


def from_real(b: Builder, count: int, weight: int, kind: pa.DataType) -> int:
    product = b.emit("mul", b.real(count), b.literal(float(weight), DOUBLE))
    return b.emit("from_float", product, to=kind)
