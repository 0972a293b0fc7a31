"""The Gregorian calendar on the host, as time_calendar.cuh has it for kernels.

`days` count from 1970-01-01, and `months` from January of the year 0. A null row holds any number,
so nothing here may fail on one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.kernels.compute.expressions import vectors

SECONDS_IN_DAY = 86_400
MICROS_IN_DAY = SECONDS_IN_DAY * 10**6
DAYS_IN_400_YEARS = 146_097
START_OF_YEAR_1 = -719_162
DAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_MONTHS_BEFORE_1970 = 12 * 1970


def months(days: Any) -> Any:
    return days.view("M8[D]").astype("M8[M]").view(np.int64) + _MONTHS_BEFORE_1970


def month_start(months: Any) -> Any:
    return (months - _MONTHS_BEFORE_1970).view("M8[M]").astype("M8[D]").view(np.int64)


def year(days: Any) -> Any:
    return months(days) // 12


def month(days: Any) -> Any:
    return months(days) % 12 + 1


def day(days: Any) -> Any:
    return days - month_start(months(days)) + 1


def doy(days: Any) -> Any:
    return days - month_start(12 * year(days)) + 1


def dow(days: Any) -> Any:
    return (days + 4) % 7


def isodow(days: Any) -> Any:
    return (days + 3) % 7 + 1


def monday(days: Any) -> Any:
    return days - isodow(days) + 1


def year_of_era(days: Any) -> Any:
    """Returns the year as it is counted in its era, so the year 0 gives 1 (BC)."""
    signed = year(days)
    return np.maximum(signed, 1 - signed)


def cut_in_era(days: Any, years: Any) -> Any:
    cut = year_of_era(days) // years * years
    return np.where(days >= START_OF_YEAR_1, cut, 1 - cut)


def isoyear(days: Any) -> Any:
    return year(monday(days) + 3)


def week(days: Any) -> Any:
    return (doy(monday(days) + 3) + 6) // 7


def isoyear_start(year: Any) -> Any:
    return monday(month_start(12 * year) + 3)


def add_months(days: Any, count: Any) -> Any:
    target = months(days) + count
    return np.minimum(month_start(target) + day(days), month_start(target + 1)) - 1


def make_date(year: Any, month: Any, day: Any) -> tuple[Any, Any]:
    """Returns the days, and a mask of the dates that do not exist or do not fit a DATE."""
    is_plausible = (year > -(10**7)) & (year < 10**7) & (month >= 1) & (month <= 12)
    is_plausible = is_plausible & (day >= 1) & (day <= 31)
    target = np.where(is_plausible, 12 * year + month - 1, 0)
    days = month_start(target) + day - 1
    return days, ~is_plausible | (days >= month_start(target + 1)) | (abs(days) >= 2**31 - 1)


def make_time(hour: Any, minute: Any, second: Any, latest: int) -> tuple[Any, Any]:
    """Returns the microseconds, and a mask of the times that do not exist."""
    is_good = (hour >= 0) & (hour <= 24) & (minute >= 0) & (minute <= 59)
    is_good = is_good & (second >= 0) & (second < 61)
    whole = np.floor(second)
    micros = (3600 * hour + 60 * minute + whole.astype(np.int64)) * 10**6
    micros = micros + vectors.rounded((second - whole) * 1e6).astype(np.int64)
    return micros, ~is_good | ((hour == 24) & (micros > MICROS_IN_DAY)) | (micros > latest)


# These never fall when an argument rises, so bounds on the arguments give bounds on the result.
RISING: dict[str, Callable[..., Any]] = {
    "months": months,
    "month_start": month_start,
    "year": year,
    "monday": monday,
    "last_day": lambda days: month_start(months(days) + 1) - 1,
    "isoyear": isoyear,
    "isoyear_start": isoyear_start,
    "add_months": add_months,
}
RISING_FROM_YEAR_1: dict[str, Callable[..., Any]] = {
    "year_of_era": year_of_era,
    "cut_in_era": cut_in_era,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **RISING,
    **RISING_FROM_YEAR_1,
    "month": month,
    "quarter": lambda days: (month(days) + 2) // 3,
    "day": day,
    "doy": doy,
    "dow": dow,
    "isodow": isodow,
    "week": week,
}
