"""The parts of a date, a time or a duration: taking one, cutting to one, and counting them.

DuckDB has one calendar for timestamps with a zone and another for the rest. They differ in small
ways, mostly before the year 1, and each is followed.
"""

from __future__ import annotations

import pyarrow as pa

from tailrace.kernels.compute.expressions.builder import DOUBLE, Builder
from tailrace.kernels.compute.expressions.functions import time_terms as terms
from tailrace.kernels.compute.expressions.functions.time_arithmetic import months_later
from tailrace.kernels.compute.expressions.functions.time_terms import (
    COUNT,
    DURATION,
    calendar,
    counted,
    days_of,
    divided,
    minus,
    number,
    total,
    without_nanos,
)
from tailrace.kernels.compute.expressions.kinds import DAY, Family
from tailrace.kernels.compute.expressions.time_units import (
    HOUR,
    MICROSECOND,
    MILLISECOND,
    MINUTE,
    MONTHS_IN,
    NANOSECONDS_IN,
    SECOND,
)

# The span that each part of a clock counts within.
_CLOCK = {"hour": DAY, "minute": HOUR, "second": MINUTE}
_CLOCK |= dict.fromkeys(("millisecond", "microsecond", "nanosecond"), MINUTE)
_OFFSETS = ("timezone", "timezone_hour", "timezone_minute")
# Where parts are cut to or counted, these stand for a unit.
_AS_UNITS = {"epoch": "second", "yearweek": "week"}
_AS_UNITS |= dict.fromkeys(("dow", "isodow", "doy", "julian"), "day")
_JULIAN_DAY_OF_1970 = 2_440_588
_MANY_YEARS = ("decade", "century", "millennium")


def extract(b: Builder, part: str, term: int) -> int:
    term = terms.temporal(b, term)
    if part == "epoch":
        return _epoch(b, term)
    if b.family(term) is Family.DURATION:
        return _of_duration(b, part, term)
    if part in _OFFSETS:
        return terms.within(b, term, 1, 1)
    if part == "hour" and b.family(term) is Family.TIME:
        return counted(b, term, HOUR)
    if part in _CLOCK:
        return terms.within(b, term, _CLOCK[part], NANOSECONDS_IN.get(part, 1))
    if b.family(term) is Family.TIME:
        raise b.refuse(f"a time of day has no {part}")
    days = days_of(b, term)
    if part == "julian":
        whole = b.real(total(b, COUNT, (days, 1), (number(b, _JULIAN_DAY_OF_1970), 1)))
        micros = terms.within(b, term, DAY, MICROSECOND)
        return b.emit("add", whole, _over(b, micros, DAY // MICROSECOND))
    if part in ("year", "decade") and terms.is_zoned(b, term):
        return divided(b, calendar(b, "year_of_era", days), MONTHS_IN[part] // 12)
    return _of_days(b, part, days)


def by_function(b: Builder, part: str, term: int) -> int:
    """Builds a call such as year(x). Unlike EXTRACT, DuckDB's calls round nanoseconds first."""
    is_rounded = part not in _CLOCK and part != "epoch" and b.family(term) is Family.INSTANT
    return extract(b, part, without_nanos(b, term) if is_rounded else term)


def _of_days(b: Builder, part: str, days: int) -> int:
    if part == "yearweek":
        year, week = (calendar(b, name, days) for name in ("isoyear", "week"))
        ways = [total(b, COUNT, (year, 100), (week, sign)) for sign in (1, -1)]
        return b.choose([b.compare("lt", number(b, 0), year)], ways)
    if part not in ("era", *_MANY_YEARS):
        return calendar(b, part, days)
    year = calendar(b, "year", days)
    if part == "decade":
        return divided(b, year, 10, "trunc")
    era = b.cast(b.compare("lt", number(b, 0), year), COUNT)
    if part == "era":
        return era
    # These count from 1 at the year 1, and from -1 at the year before it.
    passed = divided(b, minus(b, year, number(b, 1)), MONTHS_IN[part] // 12)
    return total(b, COUNT, (passed, 1), (era, 1))


def _over(b: Builder, count: int, divisor: int) -> int:
    return b.emit("div", b.real(count), b.literal(float(divisor), DOUBLE))


def _epoch(b: Builder, term: int) -> int:
    if pa.types.is_date(b.type(term)):
        return b.real(counted(b, term, SECOND))
    if terms.is_zoned(b, term):
        micros = terms.within(b, term, MILLISECOND, MICROSECOND)
        return b.emit("add", _over(b, counted(b, term, MILLISECOND), 1000), _over(b, micros, 10**6))
    if b.family(term) is not Family.DURATION:
        return _over(b, counted(b, term, MICROSECOND), 10**6)
    if not terms.is_difference(b, term):
        return _over(b, counted(b, term, MICROSECOND, "trunc"), 10**6)
    days, micros = terms.days_and_micros(b, term)
    return b.emit("add", b.real(total(b, COUNT, (days, DAY // SECOND))), _over(b, micros, 10**6))


def epoch_in(b: Builder, unit: int, term: int) -> int:
    term = terms.temporal(b, term)
    if b.family(term) is Family.DURATION:
        return counted(b, without_nanos(b, term), unit, "trunc")
    is_rounded = b.family(term) is Family.INSTANT and unit > MICROSECOND
    return counted(b, term, unit, "nearest" if is_rounded else "floor")


def _with_known_parts(b: Builder, part: str, duration: int) -> int:
    """Guards the parts of a duration, which unlike DuckDB's interval keeps no separate days."""
    if part not in (*_CLOCK, "day"):
        raise b.refuse(f"a duration has no {part}")
    if terms.is_difference(b, duration):
        return duration
    if b.instruction(duration).operation != "column":
        raise b.refuse("only a column or a difference of timestamps has parts; use epoch()")
    if part not in ("day", "hour"):
        return duration
    is_short = b.compare("eq", terms.days_and_micros(b, duration)[0], number(b, 0))
    return b.emit("time_under_a_day", duration, b.emit("not", is_short))


def _of_duration(b: Builder, part: str, duration: int) -> int:
    days, micros = terms.days_and_micros(b, _with_known_parts(b, part, duration))
    if part == "day":
        return days
    rest = b.emit("mod", micros, number(b, _CLOCK[part] // MICROSECOND))
    if part == "nanosecond":
        return total(b, COUNT, (rest, MICROSECOND))
    return divided(b, rest, NANOSECONDS_IN[part] // MICROSECOND, "trunc")


def _unit(b: Builder, part: int) -> str:
    name = terms.quoted_part(b, part)
    name = _AS_UNITS.get(name, name)
    if name not in (*NANOSECONDS_IN, *MONTHS_IN, "isoyear"):
        raise b.refuse(f"{name} is no unit of time")
    return name


def _units_since_0(b: Builder, unit: str, term: int) -> int:
    """Numbers the unit that a date or a time lies in. It serves any unit but a week."""
    if unit in NANOSECONDS_IN:
        return counted(b, term, NANOSECONDS_IN[unit])
    days = days_of(b, term)
    if unit == "isoyear":
        return calendar(b, unit, days)
    if unit in ("month", "quarter"):
        return divided(b, calendar(b, "months", days), MONTHS_IN[unit])
    return divided(b, calendar(b, "year", days), MONTHS_IN[unit] // 12, "trunc")


def _cut_in_era(b: Builder, unit: str, term: int) -> int:
    return calendar(b, "cut_in_era", days_of(b, term), number(b, MONTHS_IN[unit] // 12))


def date_trunc(b: Builder, part: int, term: int) -> int:
    unit = _unit(b, part)
    if b.family(term) is Family.DURATION:
        count = counted(b, _with_known_parts(b, unit, term), NANOSECONDS_IN[unit], "trunc")
        return total(b, DURATION, (count, NANOSECONDS_IN[unit] // MICROSECOND))
    term = without_nanos(b, terms.instant(b, term))
    if unit == "week":
        count = calendar(b, "monday", days_of(b, term))
    else:
        count = _units_since_0(b, unit, term)
    if unit == "isoyear":
        count = calendar(b, "isoyear_start", count)
    elif unit in _MANY_YEARS and terms.is_zoned(b, term):
        count = calendar(b, "month_start", total(b, COUNT, (_cut_in_era(b, unit, term), 12)))
    elif unit in MONTHS_IN:
        count = calendar(b, "month_start", total(b, COUNT, (count, MONTHS_IN[unit])))
    size = min(NANOSECONDS_IN.get(unit, DAY), DAY)
    return total(b, terms.stamp_like(b, term), (count, size // MICROSECOND))


def _pair(b: Builder, unit: str, start: int, end: int) -> tuple[int, int]:
    """Makes two instants or two times of day. Quoted text takes the other's type."""
    start, end = (
        b.cast(term, b.type(other))
        if b.is_literal(term) and b.family(term) in (Family.TEXT, Family.NULL)
        else term
        for term, other in ((start, end), (end, start))
    )
    if not (b.family(start) is b.family(end) is Family.TIME):
        start, end = terms.instant(b, start), terms.instant(b, end)
    elif unit not in _CLOCK:
        raise b.refuse(f"a time of day has no {unit}")
    return without_nanos(b, start), without_nanos(b, end)


def date_diff(b: Builder, part: int, start: int, end: int) -> int:
    """Counts the boundaries of a unit between two times. For weeks, it divides the days by 7."""
    unit = _unit(b, part)
    start, end = _pair(b, unit, start, end)
    if unit == "week":
        return divided(b, minus(b, days_of(b, end), days_of(b, start)), 7, "trunc")
    is_zoned = terms.is_zoned(b, start) or terms.is_zoned(b, end)
    if unit in _MANY_YEARS and is_zoned:
        years = minus(b, _cut_in_era(b, unit, end), _cut_in_era(b, unit, start))
        return divided(b, years, MONTHS_IN[unit] // 12, "trunc")
    if unit == "quarter" and not is_zoned:
        start, end = (divided(b, _units_since_0(b, "month", t), 3, "trunc") for t in (start, end))
        return minus(b, end, start)
    return minus(b, _units_since_0(b, unit, end), _units_since_0(b, unit, start))


def date_sub(b: Builder, part: int, start: int, end: int) -> int:
    """Counts the whole units between two times."""
    unit = _unit(b, part)
    start, end = _pair(b, unit, start, end)
    is_zoned = terms.is_zoned(b, start) or terms.is_zoned(b, end)
    if is_zoned and NANOSECONDS_IN.get(unit, DAY) >= HOUR:
        start, end = (b.cast(term, pa.timestamp("ms")) for term in (start, end))
    if unit in NANOSECONDS_IN:
        return counted(b, terms.difference(b, end, start), NANOSECONDS_IN[unit], "trunc")
    if unit == "isoyear" and is_zoned:
        raise b.refuse("whole ISO years cannot be counted between timestamps with a zone")
    months = minus(b, _units_since_0(b, "month", end), _units_since_0(b, "month", start))
    reached = months_later(b, start, months)
    forward = minus(b, months, b.compare("lt", end, reached))
    if is_zoned:
        is_short = b.compare("lt", reached, end)
    else:
        is_short = b.compare("lt", start, months_later(b, end, total(b, COUNT, (months, -1))))
    backward = total(b, COUNT, (months, 1), (is_short, 1))
    whole = b.choose([b.compare("le", start, end)], [forward, backward])
    return divided(b, whole, MONTHS_IN.get(unit, 12), "trunc")
