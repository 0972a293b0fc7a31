"""SQL's functions of dates and times, with the meaning that they have in DuckDB set to UTC."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.functions import time_intervals, time_parts, time_text
from tailrace.kernels.compute.expressions.functions import time_terms as terms
from tailrace.kernels.compute.expressions.functions.function import Binding, Form, Function
from tailrace.kernels.compute.expressions.functions.time_arithmetic import arithmetic, from_real
from tailrace.kernels.compute.expressions.functions.time_terms import (
    COUNT,
    DATE,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    total,
)
from tailrace.kernels.compute.expressions.kinds import DAY, Family
from tailrace.kernels.compute.expressions.operations import time_zones
from tailrace.kernels.compute.expressions.time_units import (
    MICROSECOND,
    MILLISECOND,
    PART_NAMES,
    SECOND,
)

__all__ = ["FORMS", "FUNCTIONS", "arithmetic", "cast"]

_PART_FUNCTIONS = (
    *("millennium", "century", "decade", "year", "quarter", "month", "week", "day", "era"),
    *("hour", "minute", "second", "millisecond", "microsecond", "nanosecond", "epoch", "julian"),
    *("dayofmonth", "dayofweek", "dayofyear", "weekday", "weekofyear", "yearweek"),
    *("isodow", "isoyear", "timezone_hour", "timezone_minute"),
)


def cast(b: Builder, term: int, target: pa.DataType) -> int | None:
    """Builds a cast that needs the calendar, such as a date to text, or else returns None."""
    source, goal = b.family(term), kinds.family(target)
    if source in (Family.INSTANT, Family.TIME) and target == pa.string():
        return time_text.to_text(b, term)
    if b.type(term) == pa.string() and goal in (Family.INSTANT, Family.TIME):
        return time_text.from_text(b, term, target)
    if pa.types.is_timestamp(b.type(term)) and goal is Family.TIME:
        unit = kinds.unit(target)
        term = term if unit == 1 else terms.without_nanos(b, term)
        return total(b, target, (terms.within(b, term, DAY, unit), 1))
    return None


def _date(b: Builder, term: int) -> int:
    found = cast(b, term, DATE)
    return b.cast(term, DATE) if found is None else found


def _last_day(b: Builder, term: int) -> int:
    days = terms.days_of(b, terms.without_nanos(b, terms.instant(b, term)))
    return total(b, DATE, (terms.calendar(b, "last_day", days), 1))


def _since_1970(b: Builder, count: int, kind: pa.DataType, unit: int) -> int:
    return total(b, kind, (terms.integer(b, count), unit // kinds.unit(kind)))


def _epoch_ms(b: Builder, term: int) -> int:
    if b.family(term) in kinds.NUMBERS:
        return _since_1970(b, term, TIMESTAMP, MILLISECOND)
    return time_parts.epoch_in(b, MILLISECOND, term)


def _make_date(b: Builder, *parts: int) -> int:
    if len(parts) == 1:
        return _since_1970(b, parts[0], DATE, DAY)
    if len(parts) != 3:
        raise b.refuse("a date is made of a year, a month and a day, or of days since 1970")
    return b.emit("make_date", *(terms.integer(b, part) for part in parts))


def _make_time(b: Builder, hour: int, minute: int, second: int, kind: pa.DataType = TIME) -> int:
    return b.emit(
        "make_time", terms.integer(b, hour), terms.integer(b, minute), b.real(second), to=kind
    )


def _make_timestamp(b: Builder, *parts: int) -> int:
    if len(parts) == 1:
        return _since_1970(b, parts[0], TIMESTAMP, MICROSECOND)
    if len(parts) != 6:
        raise b.refuse("a timestamp is made of six parts, or of microseconds since 1970")
    days, micros = _make_date(b, *parts[:3]), _make_time(b, parts[3], parts[4], parts[5], COUNT)
    return total(b, TIMESTAMP, (days, DAY // MICROSECOND), (micros, 1))


def _at_zone(b: Builder, zone: int, term: int) -> int:
    """Converts an instant to a zone's local time, or a local time there to an instant."""
    term = terms.instant(b, term)
    is_local, own = not terms.is_zoned(b, term), terms.unit_of(b, term)
    # DuckDB widens local seconds and milliseconds to nanoseconds.
    has_nanos = own == 1 or (is_local and own in (SECOND, MILLISECOND))
    kind = pa.timestamp("ns" if has_nanos else "us", "UTC" if is_local else None)
    if b.is_literal(zone) and b.value(zone) is None:
        return b.literal(None, kind)
    if b.family(zone) is Family.TEXT and not b.is_literal(zone):
        raise b.refuse("the zone must be quoted text; a CASE can choose among several conversions")
    name = terms.quoted(b, zone, "the zone").decode(errors="replace")
    rules = time_zones.table(name, by_local_time=is_local)
    if rules is None:
        raise b.refuse(
            f"{name[:80]!r} is not in the time zone database, whose names are like 'Europe/Paris'"
        )
    offset = b.emit("zone_offset", terms.counted(b, term, SECOND), detail=rules)
    unit, sign = kinds.unit(kind), -1 if is_local else 1
    return total(b, kind, (term, own // unit), (offset, sign * SECOND // unit))


def _timezone(b: Builder, first: int, term: int | None = None) -> int:
    return time_parts.extract(b, "timezone", first) if term is None else _at_zone(b, first, term)


def _date_part(b: Builder, part: int, term: int) -> int:
    return time_parts.extract(b, terms.quoted_part(b, part), term)


def _date_add(b: Builder, x: int, y: int) -> int:
    if not any(b.family(term) in kinds.TEMPORAL for term in (x, y)):
        terms.temporal(b, x)
    return arithmetic(b, "add", x, y)


def _given(build: Callable[..., int], detail: object) -> Function:
    """Makes a function of one term that calls `build(b, detail, term)`."""
    return Function(lambda b, term: build(b, detail, term))


def _extract(binder: Binding, node: exp.Extract) -> int:
    b = binder.builder
    if not (isinstance(node.this, exp.Var) or node.this.is_string):
        raise b.refuse("EXTRACT takes the name of a part, as in EXTRACT(year FROM x)")
    return time_parts.extract(b, terms.part_named(b, node.name), binder.bind(node.expression))


def _call(binder: Binding, node: exp.Anonymous) -> int | None:
    found = time_intervals.form(binder, node)
    return time_text.with_list_of_formats(binder, node) if found is None else found


FUNCTIONS: dict[str, Function] = {
    **{
        name: _given(time_parts.by_function, PART_NAMES.get(name, name)) for name in _PART_FUNCTIONS
    },
    **{
        name: _given(time_intervals.construct, unit)
        for name, unit in time_intervals.CONSTRUCTORS.items()
    },
    **dict.fromkeys(("date_part", "datepart"), Function(_date_part, 2, 2)),
    **dict.fromkeys(("date_trunc", "datetrunc"), Function(time_parts.date_trunc, 2, 2)),
    **dict.fromkeys(("date_diff", "datediff"), Function(time_parts.date_diff, 3, 3)),
    **dict.fromkeys(("date_sub", "datesub"), Function(time_parts.date_sub, 3, 3)),
    "date_add": Function(_date_add, 2, 2),
    "date": Function(_date),
    "last_day": Function(_last_day),
    "days_in_month": Function(lambda b, term: time_parts.extract(b, "day", _last_day(b, term))),
    "dayname": _given(time_text.name_of, b"%A"),
    "monthname": _given(time_text.name_of, b"%B"),
    "epoch_ms": Function(_epoch_ms),
    "epoch_us": _given(time_parts.epoch_in, MICROSECOND),
    "epoch_ns": _given(time_parts.epoch_in, 1),
    "to_timestamp": Function(lambda b, x: from_real(b, x, 10**6, TIMESTAMPTZ)),
    "make_date": Function(_make_date, 1, 3),
    "make_time": Function(_make_time, 3, 3),
    "make_timestamp": Function(_make_timestamp, 1, 6),
    "make_timestamp_ms": Function(lambda b, x: _since_1970(b, x, TIMESTAMP, MILLISECOND)),
    "make_timestamp_ns": Function(lambda b, x: _since_1970(b, x, pa.timestamp("ns"), 1)),
    "strftime": Function(time_text.strftime, 2, 2),
    "strptime": Function(time_text.strptime, 2, 2),
    "try_strptime": Function(time_text.try_strptime, 2, 2),
    "timezone": Function(_timezone, 1, 2),
}
FORMS: dict[type, Form] = {
    **dict.fromkeys((exp.Interval, exp.Add, exp.Sub, exp.Mul, exp.Neg), time_intervals.form),
    exp.Cast: time_intervals.form,
    exp.Anonymous: _call,
    exp.Extract: _extract,
    # The parser makes this of EXTRACT(dow FROM x).
    exp.DayOfWeek: lambda binder, node: time_parts.extract(
        binder.builder, "dow", binder.bind(node.this)
    ),
    exp.AtTimeZone: lambda binder, node: _at_zone(
        binder.builder, binder.bind(node.args["zone"]), binder.bind(node.this)
    ),
}
