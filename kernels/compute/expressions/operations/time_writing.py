"""Dates and times as text on the host, as time_writing.cuh writes them in kernels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions.operations import time_calendar as calendar
from tailrace.kernels.compute.expressions.operations.time_formats import Step

_TEXT = pa.large_string()
_OF_DAYS: dict[str, Callable[[Any], Any]] = {
    "Y": calendar.year,
    "E": calendar.year_of_era,
    "y": lambda days: abs(calendar.year(days)) % 100,
    "G": calendar.isoyear,
    "m": calendar.month,
    "d": calendar.day,
    "j": calendar.doy,
    "U": lambda days: (calendar.doy(days) + 6 - calendar.dow(days)) // 7,
    "W": lambda days: (calendar.doy(days) + 7 - calendar.isodow(days)) // 7,
    "V": calendar.week,
    "w": calendar.dow,
    "u": calendar.isodow,
}
_OF_SECONDS: dict[str, Callable[[Any], Any]] = {
    "H": lambda seconds: seconds // 3600,
    "I": lambda seconds: (seconds // 3600 + 11) % 12 + 1,
    "M": lambda seconds: seconds // 60 % 60,
    "S": lambda seconds: seconds % 60,
}


def write_time(days: Any, nanos: Any, steps: Sequence[Step]) -> pa.Array:
    """Formats dates and times. `nanos` count from the start of the day."""
    days, nanos = (np.ascontiguousarray(x) for x in np.broadcast_arrays(days, nanos))
    pieces = [pa.repeat(pa.scalar("", _TEXT), len(days))]
    for is_field, run in itertools.groupby(steps, lambda step: bool(step.letter)):
        if is_field:
            pieces += [_field(step, days, nanos) for step in run]
        else:
            pieces.append(pa.scalar(bytes(step.width for step in run).decode(), _TEXT))
    return pc.binary_join_element_wise(*pieces, pa.scalar("", _TEXT)).cast(pa.large_binary())


def _field(step: Step, days: Any, nanos: Any) -> pa.Array:
    letter, width = step.letter, step.width
    match letter:
        case "A":
            return _among([name[:width] for name in calendar.DAY_NAMES], calendar.dow(days))
        case "B":
            names = [name[:width] for name in calendar.MONTH_NAMES]
            return _among(names, calendar.month(days) - 1)
        case "p":
            return _among(["AM", "PM"], nanos >= 12 * 3600 * 10**9)
        case "e":
            return _among(["", " (BC)"], calendar.year(days) <= 0)
        case "f":
            return _number(nanos % 10**9 // 10 ** (9 - width), width)
        case "F":
            pointed = pc.ascii_lpad(_number(nanos % 10**9, 9), 10, ".")
            return pc.ascii_rtrim(pointed, ".0")
    if letter in _OF_DAYS:
        return _number(_OF_DAYS[letter](days), width)
    return _number(_OF_SECONDS[letter](nanos // 10**9), width)


def _among(words: Sequence[str], choices: Any) -> pa.Array:
    return pa.array(words, _TEXT).take(choices.astype(np.int8))


def _number(x: Any, width: int) -> pa.Array:
    """Prints numbers padded with zeros to `width`. A negative number is not padded."""
    digits = pa.array(x).cast(_TEXT)
    return pc.if_else(pa.array(x < 0), digits, pc.ascii_lpad(digits, width, "0"))
