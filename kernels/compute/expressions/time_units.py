"""The parts of dates and times by DuckDB's names, and their lengths."""

from __future__ import annotations

from tailrace.kernels.compute.expressions.kinds import DAY

MICROSECOND, MILLISECOND, SECOND = 10**3, 10**6, 10**9
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND

NANOSECONDS_IN = {
    "microsecond": MICROSECOND,
    "millisecond": MILLISECOND,
    "second": SECOND,
    "minute": MINUTE,
    "hour": HOUR,
    "day": DAY,
    "week": 7 * DAY,
}
MONTHS_IN = {
    "month": 1,
    "quarter": 3,
    "year": 12,
    "decade": 120,
    "century": 1200,
    "millennium": 12000,
}

_OTHER_NAMES = {
    "microsecond": "microseconds us usec usecs usecond useconds",
    "millisecond": "milliseconds ms msec msecs msecond mseconds",
    "second": "seconds s sec secs",
    "minute": "minutes m min mins",
    "hour": "hours h hr hrs",
    "day": "days d dayofmonth",
    "week": "weeks w weekofyear",
    "month": "months mon mons",
    "quarter": "quarters",
    "year": "years y yr yrs",
    "decade": "decades dec decs",
    "century": "centuries c cent",
    "millennium": "millennia millenniums millenium mil mils",
    "dow": "dayofweek weekday",
    "doy": "dayofyear",
    "julian": "jd",
    **dict.fromkeys(("isodow", "isoyear", "yearweek", "era", "epoch"), ""),
    **dict.fromkeys(("timezone", "timezone_hour", "timezone_minute"), ""),
}
PART_NAMES = {
    name: part for part, others in _OTHER_NAMES.items() for name in (part, *others.split())
}
