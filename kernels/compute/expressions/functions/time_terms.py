"""What the functions of time share: their parts' names, and terms in other units."""

from __future__ import annotations

from typing import Literal

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.kinds import DAY, Family
from tailrace.kernels.compute.expressions.program import Scaling
from tailrace.kernels.compute.expressions.time_units import MICROSECOND, PART_NAMES

COUNT, DATE, TIME, DURATION = pa.int64(), pa.date32(), pa.time64("us"), pa.duration("us")
TIMESTAMP, TIMESTAMPTZ = pa.timestamp("us"), pa.timestamp("us", "UTC")


def quoted(b: Builder, term: int, what: str) -> bytes:
    if b.family(term) is not Family.TEXT or b.value(term) is None:
        raise b.refuse(f"{what} must be quoted text")
    return bytes(b.value(term))


def part_named(b: Builder, name: str) -> str:
    if name.lower() not in PART_NAMES:
        raise b.refuse(
            f"{name[:80].lower()!r} is no part of a date or time, as 'year' and 'second' are"
        )
    return PART_NAMES[name.lower()]


def quoted_part(b: Builder, term: int) -> str:
    return part_named(b, quoted(b, term, "the part").decode(errors="replace"))


def typed(b: Builder, term: int, kind: pa.DataType) -> int:
    """Gives a bare NULL that type, and leaves any other term alone."""
    return b.cast(term, kind) if b.family(term) is Family.NULL else term


def instant(b: Builder, term: int) -> int:
    b.require(term, [Family.INSTANT], "a date or a timestamp")
    return b.cast(term, DATE) if pa.types.is_date(b.type(term)) else typed(b, term, TIMESTAMP)


def temporal(b: Builder, term: int) -> int:
    b.require(term, kinds.TEMPORAL, "a date, a time or a duration")
    return term if b.family(term) in (Family.TIME, Family.DURATION) else instant(b, term)


def integer(b: Builder, term: int) -> int:
    if not pa.types.is_integer(b.type(term)):
        b.require(term, [], "an integer")
    return b.cast(term, COUNT)


def is_zoned(b: Builder, term: int) -> bool:
    return bool(getattr(b.type(term), "tz", None))


def stamp_like(b: Builder, term: int, unit: str = "us") -> pa.DataType:
    """Returns a timestamp type, in UTC if the term has any zone, since it is computed in UTC."""
    return pa.timestamp(unit, "UTC" if is_zoned(b, term) else None)


def unit_of(b: Builder, term: int) -> int:
    return kinds.unit(b.type(term))


def number(b: Builder, value: int) -> int:
    return b.literal(value, COUNT)


def total(b: Builder, kind: pa.DataType, *weighted: tuple[int, int]) -> int:
    """Sums the terms' counts, each times its weight, into a value of that type."""
    terms, weights = zip(*weighted, strict=True)
    return b.emit("time_sum", *terms, detail=weights, to=kind)


def minus(b: Builder, x: int, y: int) -> int:
    return total(b, COUNT, (x, 1), (y, -1))


def divided(
    b: Builder, term: int, divisor: int, rounding: Literal["nearest", "floor", "trunc"] = "floor"
) -> int:
    return b.emit("scale", term, detail=Scaling(1, divisor, rounding), to=COUNT)


def counted(
    b: Builder, term: int, unit: int, rounding: Literal["nearest", "floor", "trunc"] = "floor"
) -> int:
    """Converts a date, a time or a duration to a count of `unit`, given in nanoseconds."""
    own = unit_of(b, term)
    if unit > own:
        return divided(b, term, unit // own, rounding)
    return total(b, COUNT, (term, own // unit))


def within(b: Builder, term: int, span: int, unit: int) -> int:
    """Counts the whole units since the start of a span, such as the minutes into the hour."""
    own = unit_of(b, term)
    rest = b.emit("time_within", term, detail=max(span // own, 1))
    return divided(b, rest, unit // own) if unit > own else total(b, COUNT, (rest, own // unit))


def days_of(b: Builder, term: int) -> int:
    return counted(b, term, DAY)


def calendar(b: Builder, name: str, *terms: int) -> int:
    return b.emit("calendar", *terms, detail=name)


def without_nanos(b: Builder, term: int) -> int:
    """Drops nanoseconds as most of DuckDB's functions do.

    A timestamp is rounded to microseconds, and a duration is truncated. A timestamp with a zone, or
    a time of day, is rounded down.
    """
    if unit_of(b, term) >= MICROSECOND:
        return term
    if b.family(term) is Family.DURATION:
        return b.rescale(term, DURATION, "trunc")
    if b.family(term) is Family.TIME:
        return b.rescale(term, TIME, "floor")
    return b.rescale(term, stamp_like(b, term), "floor" if is_zoned(b, term) else "nearest")


def is_difference(b: Builder, term: int) -> bool:
    """Whether the term is one timestamp less another, whose whole days DuckDB keeps apart."""
    operation, _, arguments, _, _ = b.instruction(term)
    return operation == "time_sum" and b.family(arguments[0]) is Family.INSTANT


def difference(b: Builder, x: int, y: int) -> int:
    x, y = (without_nanos(b, term) for term in (x, y))
    weights = [unit_of(b, term) // MICROSECOND for term in (x, y)]
    return total(b, DURATION, (x, weights[0]), (y, -weights[1]))


def days_and_micros(b: Builder, duration: int) -> tuple[int, int]:
    """Splits a duration into whole days and the microseconds left. Both have its sign."""
    micros = counted(b, duration, MICROSECOND, "trunc")
    days = divided(b, micros, DAY // MICROSECOND, "trunc")
    return days, total(b, COUNT, (micros, 1), (days, -DAY // MICROSECOND))
