"""Dates and times from text on the host, as time_reading.cuh reads them in kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions.operations import time_calendar as calendar
from tailrace.kernels.compute.expressions.operations.time_calendar import SECONDS_IN_DAY
from tailrace.kernels.compute.expressions.operations.time_cursor import (
    BLANKS,
    DIGITS,
    NO_MATCH,
    OF_ZONE,
    UNSUPPORTED,
    Cursor,
)
from tailrace.kernels.compute.expressions.operations.time_formats import Step

_LARGEST = 2**63 - 1
# The fields that several specifiers give, under the letter of one.
_SAME_FIELD = {"y": "Y", "G": "Y", "B": "m", "I": "H"}


class Spelling(NamedTuple):
    """What a cast reads text as."""

    goal: str  # date, time, timestamp or timestamptz
    per_second: int

    @classmethod
    def of(cls, kind: pa.DataType) -> Spelling:
        """Returns how to read that type. Coarser units are read as microseconds, then rounded."""
        per_second = 10**9 if getattr(kind, "unit", None) == "ns" else 10**6
        if pa.types.is_timestamp(kind):
            return cls("timestamptz" if kind.tz else "timestamp", per_second)
        return cls("date" if pa.types.is_date(kind) else "time", per_second)


def read_time(text: pa.Array, spelling: Spelling) -> Any:
    """Reads dates or times in the spellings that DuckDB's casts take."""
    goal, per_second = spelling
    c = Cursor(text)
    c.skip(BLANKS)
    word, alone = c.fork(), c.fork()
    word.take("-")
    is_infinite = word.take_word("inf")
    word.take_word("inity", is_infinite)
    is_word = (is_infinite | word.take_word("epoch", ~is_infinite)) & word.ends()

    days = _read_date(c)
    is_date = c.fork().ends()
    has_clock = ~c.is_done()
    c.need(c.sees(BLANKS + "T"), has_clock)
    c.take("T")
    seconds, nanos = _read_clock(c, has_clock, is_in_timestamp=True)
    has_offset = c.sees("+-")
    offset = c.offset(has_offset, may_break_off=True)
    # DuckDB passes over an offset that breaks off.
    has_offset &= c.byte_at(-1) != ord(":")
    offset *= has_offset
    is_elsewhere = c.other_zone(c.take(" ", ~has_offset & ~c.take("Z", ~has_offset)))
    if goal == "date":
        count = np.where(is_date | c.ends(), days, NO_MATCH)
    elif goal == "timestamptz":
        count = _count_of(days, seconds - offset, nanos, per_second)
        count = np.where(c.ends(), np.where(is_elsewhere, UNSUPPORTED, count), NO_MATCH)
    else:
        count = np.where(c.ends(), _count_of(days, seconds, nanos, per_second), NO_MATCH)
    if goal != "time":
        return np.where(is_word, np.where(is_infinite, UNSUPPORTED, 0), count)

    count = np.where(count == NO_MATCH, count, count % (SECONDS_IN_DAY * per_second))
    seconds, nanos = _read_clock(alone, True, is_in_timestamp=False)
    alone.skip(BLANKS)
    alone.need(abs(alone.offset(~alone.take("Z") & ~alone.is_done())) < 16 * 3600)
    own = np.where(seconds == SECONDS_IN_DAY, UNSUPPORTED, _count_of(0, seconds, nanos, per_second))
    return np.where(is_word & ~is_infinite, 0, np.where(alone.ends(), own, count))


def _count_of(days: Any, seconds: Any, nanos: Any, per_second: int) -> Any:
    seconds, fraction = days * SECONDS_IN_DAY + seconds, nanos // (10**9 // per_second)
    count = seconds * per_second + fraction
    # A count that has wrapped does not give its seconds back.
    is_held = (count // per_second == seconds) & (count > -_LARGEST) & (count < _LARGEST)
    return np.where(is_held, count, NO_MATCH)


def _read_date(c: Cursor) -> Any:
    is_negative = c.take("-")
    c.need(c.sees(DIGITS))
    c.skip("0")
    year = c.number(0, 8)
    separator = c.peek()
    c.need(c.sees("-/\\ ") & c.take(separator))
    month = c.number(1, 2)
    c.need(c.take(separator))
    day = c.number(1, 2)
    c.need(~c.sees(DIGITS))
    has_era = c.sees_word("(bc)", c.sees(BLANKS), ahead=1)
    c.advance(len(" (bc)") * has_era)
    c.need(~is_negative & (year != 0), has_era)
    year = np.where(has_era, 1 - year, np.where(is_negative, -year, year))
    days, is_bad = calendar.make_date(year, month, day)
    c.need(~is_bad)
    return days


def _read_clock(c: Cursor, where: Any, is_in_timestamp: bool) -> tuple[Any, Any]:
    """Reads a time of day as seconds and nanoseconds. It may end after either colon."""

    def is_over() -> Any:
        return c.is_done() | (c.sees(" Z+-") & is_in_timestamp)

    c.skip(BLANKS, where)
    hour = c.number(1, 9, where)
    c.need(c.take(":", where), where)
    minute = c.number(~is_over(), 2, where)
    has_seconds = c.take(":", where)
    second = c.number(~is_over(), 2, has_seconds)
    has_point = c.take(".", has_seconds)
    nanos = c.fraction(0, 9, has_point)
    c.skip(DIGITS, has_point)
    is_midnight = (hour == 24) & (minute + second + nanos // 1000 == 0)
    c.need((minute < 60) & (second < 60) & ((hour < 24) | is_midnight))
    c.need(is_over() | (has_seconds & (not is_in_timestamp)))
    return 3600 * hour + 60 * minute + second, nanos


def read_format(text: pa.Array, steps: Sequence[Step], per_second: int) -> Any:
    c = Cursor(text)
    c.skip(BLANKS)
    word = c.fork()
    is_infinite = word.take_word("infinity")
    is_infinite |= word.take_word("-infinity", ~is_infinite)
    is_word = is_infinite | word.take_word("epoch", ~is_infinite)

    defaults = {"Y": 1900, "m": 1, "d": 1, "u": 1, "H": 0, "M": 0, "S": 0, "f": 0, "z": 0}
    fields = {letter: np.full(1, x, np.int64) for letter, x in defaults.items()}
    for step in steps:
        if step.letter == "G":
            fields.setdefault("V", np.ones(1, np.int64))
        if step.letter:
            fields[_SAME_FIELD.get(step.letter, step.letter)] = _read_field(c, step)
        elif step.width == ord(" "):
            c.need(c.sees(BLANKS))
            c.skip(BLANKS)
        else:
            c.need(c.take(step.width))
    hour = fields["H"]
    if "p" in fields:
        c.need(hour <= 12)
        hour = hour % 12 + 12 * fields["p"]
    seconds = 3600 * hour + 60 * fields["M"] + fields["S"] - fields["z"]
    count = _count_of(_days_of(c, fields), seconds, fields["f"], per_second)
    count = np.where(c.ends(), np.where(fields.get("Z", False), UNSUPPORTED, count), NO_MATCH)
    named = np.where(word.ends(), np.where(is_infinite, UNSUPPORTED, 0), NO_MATCH)
    return np.where(is_word, named, count)


def _read_field(c: Cursor, step: Step) -> Any:
    match step.letter:
        case "A":
            return _read_name(c, [name[: step.width] for name in calendar.DAY_NAMES])
        case "B":
            return _read_name(c, [name[: step.width] for name in calendar.MONTH_NAMES]) + 1
        case "p":
            return _read_name(c, ["am", "pm"])
        case "f":
            return c.fraction(1, step.width)
        case "z":
            return c.offset()
        case "Z":
            c.skip(BLANKS)
            c.need(c.sees(OF_ZONE))
            return c.other_zone()
    x = c.number(1, step.width)
    if step.high:
        c.need((x >= step.low) & (x <= step.high))
    return x + np.where(x < 69, 2000, 1900) if step.letter == "y" else x


def _read_name(c: Cursor, names: Sequence[str]) -> Any:
    found = np.full(1, -1, np.int64)
    for index, name in enumerate(names):
        found = np.where(c.take_word(name, found < 0), index, found)
    c.need(found >= 0)
    return found


def _days_of(c: Cursor, fields: dict[str, Any]) -> Any:
    year = fields["Y"]
    days, is_bad = calendar.make_date(year, fields["m"], fields["d"])
    c.need(~is_bad, "Z" not in fields)  # with %Z, DuckDB lets February 30 run on into March
    if "j" in fields:
        days = days + fields["j"] - 1
        c.need(days < calendar.month_start(12 * year + 12))
    if "V" in fields:
        return calendar.isoyear_start(year) + 7 * (fields["V"] - 1) + fields["u"] - 1
    # Week 1 starts on the year's first Sunday for %U, and on its first Monday for %W.
    for first, letter in enumerate("UW"):
        if letter in fields:
            in_week = (fields.get("w", first) - first) % 7
            return days + (first - calendar.dow(days)) % 7 + 7 * (fields[letter] - 1) + in_week
    return days
