"""Reading quoted text as a date, a time or an interval."""

from __future__ import annotations

import math
import re
from fractions import Fraction

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations.time_calendar import MICROS_IN_DAY
from tailrace.kernels.compute.expressions.operations.time_cursor import NO_MATCH, UNSUPPORTED
from tailrace.kernels.compute.expressions.operations.time_reading import Spelling, read_time
from tailrace.kernels.compute.expressions.time_units import (
    MICROSECOND,
    MONTHS_IN,
    NANOSECONDS_IN,
    PART_NAMES,
)
from tailrace.kernels.errors import UsageError

_TIME = re.compile(r"([01][0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9])(?:\.([0-9]{1,9}))?)?")
_TIMESTAMP_UNITS = ("s", "ms", "us", "ns")
_NUMBER = r"-?[0-9]{1,19}(?:\.[0-9]{0,19})?"
_AMOUNT = re.compile(rf"\s*({_NUMBER})\s*([a-z]+)", re.ASCII)
_CLOCK = re.compile(r"\s*(-?)([0-9]{1,9}):([0-5]?[0-9])(?::([0-5]?[0-9](?:\.[0-9]{0,19})?))?")


def from_text(text: str, like: pa.DataType) -> tuple[int, pa.DataType] | None:
    """Reads text as the family of `like`, in a type that loses nothing of an ISO spelling."""
    if kinds.family(like) is Family.DURATION:
        months, days, micros = interval(text)
        if months:
            raise UsageError(f"{text[:80]!r} has months, so it needs INTERVAL before it")
        return days * MICROS_IN_DAY + micros, pa.duration("us")
    if found := _iso(text, like):
        return found
    spelling = Spelling.of(like)
    count = int(read_time(pa.array([text.encode()], pa.large_binary()), spelling)[0])
    if count in (NO_MATCH, UNSUPPORTED):
        return None
    unit = "ns" if spelling.per_second == 10**9 else "us"
    if pa.types.is_timestamp(like):
        return count, pa.timestamp(unit, like.tz)
    return count, pa.date32() if pa.types.is_date(like) else pa.time64(unit)


def is_iso(text: str, like: pa.DataType) -> bool:
    return _iso(text, like) is not None


def _iso(text: str, like: pa.DataType) -> tuple[int, pa.DataType] | None:
    if kinds.family(like) is Family.TIME:
        if not (time := _TIME.fullmatch(text.strip())):
            return None
        seconds = 3600 * int(time[1]) + 60 * int(time[2]) + int(time[3] or 0)
        return seconds * 10**9 + int((time[4] or "").ljust(9, "0")), pa.time64("ns")
    stamps = (pa.timestamp(unit, zone) for unit in _TIMESTAMP_UNITS for zone in (None, "UTC"))
    for kind in (pa.date32(), *stamps):
        try:
            return pa.array([text.strip()]).cast(kind)[0].value, kind
        except pa.ArrowInvalid:
            continue
    return None


def interval(text: str) -> tuple[int, int, int]:
    """Parses text such as '1 year 2 days 03:00' or '5 min ago' to months, days and microseconds."""
    problem = f"{text[:80]!r} is not an interval such as '1 year 2 days' or '01:30:00'"
    rest = text.lower().strip().removeprefix("@").lstrip()
    if re.fullmatch(_NUMBER, rest):
        rest += " seconds"
    amounts, at = [(0, 0, 0)], 0
    while amount := _AMOUNT.match(rest, at):
        unit = PART_NAMES.get(amount[2], "")
        if unit not in (*NANOSECONDS_IN, *MONTHS_IN):
            raise UsageError(problem)
        amounts.append(_amount(Fraction(amount[1].rstrip(".")), unit))
        at = amount.end()
    months, days, micros = map(sum, zip(*amounts, strict=True))
    if clock := _CLOCK.fullmatch(rest, at):
        seconds = Fraction((clock[4] or "0").rstrip("."))
        size = int((3600 * int(clock[2]) + 60 * int(clock[3]) + seconds) * 10**6)
        micros += -size if clock[1] else size
    elif at and rest[at:].strip() == "ago":
        months, days, micros = -months, -days, -micros
    elif not at or rest[at:]:
        raise UsageError(problem)
    if abs(months) >= 2**31 or abs(days) * MICROS_IN_DAY + abs(micros) >= 2**63:
        raise UsageError(f"the interval {text[:80]!r} is too long")
    return months, days, micros


def _amount(count: Fraction, unit: str) -> tuple[int, int, int]:
    """Converts an amount of one unit to months, days and microseconds.

    A fraction of a month counts 30 days to the month. That of a quarter is rounded to days, and
    that of a longer unit to months.
    """
    if count < 0:
        months, days, micros = _amount(-count, unit)
        return -months, -days, -micros
    if unit == "microsecond":
        return 0, 0, int(count)
    if unit in ("day", "week"):
        return 0, *divmod(_nearest(count * NANOSECONDS_IN[unit] / MICROSECOND), MICROS_IN_DAY)
    if unit in NANOSECONDS_IN:
        return 0, 0, _nearest(count * NANOSECONDS_IN[unit] / MICROSECOND)
    months, rest = divmod(count * MONTHS_IN[unit], 1)
    if unit == "month":
        return months, *_amount(30 * rest, "day")[1:]
    return (
        (months, _nearest(30 * rest), 0) if unit == "quarter" else (months + _nearest(rest), 0, 0)
    )


def _nearest(x: Fraction) -> int:
    return math.floor(x + Fraction(1, 2))
