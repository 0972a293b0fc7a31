"""A parameter's value as text, and back.

Values come from the command line, the environment, YAML and Python. Each is first spelt as text,
and then read as the parameter's type, so that a value means the same wherever it came from.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import numbers
import os
import re
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from tailrace.kernels.storage.urls import without_secrets

ParameterType: TypeAlias = Literal[
    "text", "integer", "number", "boolean", "date", "timestamp", "path"
]

_INTEGER = r"-?(0|[1-9][0-9]*)"
_DECIMAL = rf"{_INTEGER}(\.[0-9]+)?"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
# Python would silently drop a seventh digit of the seconds' fraction.
_TIME = r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?(Z|[-+][0-9]{2}(:?[0-9]{2})?)?"
_MAX_DIGITS = 38  # of SQL's widest DECIMAL


def _number(text: str) -> decimal.Decimal | float:
    """As in SQL, a number is exact unless it has an exponent."""
    if "e" in text.lower():
        return float(text)
    if sum(map(str.isdigit, text)) > _MAX_DIGITS:
        raise ValueError
    return decimal.Decimal(text)


# For each type but text and paths: its pattern, its reader, and what an error says that it takes.
_FORMS: dict[ParameterType, tuple[str, Callable[[str], Any], str]] = {
    "integer": (_INTEGER, _number, f"a whole number of up to {_MAX_DIGITS} digits"),
    "number": (rf"{_DECIMAL}([eE][-+]?[0-9]+)?", _number, "a number, such as 24, 0.05 or 1e-5"),
    "boolean": ("(?i:true|false)", lambda text: text.lower() == "true", "true or false"),
    "date": (_DATE, datetime.date.fromisoformat, "a date, such as 2026-01-31"),
    "timestamp": (
        rf"{_DATE}([T ]{_TIME})?",
        datetime.datetime.fromisoformat,
        "a timestamp, such as 2026-01-31T06:00:00 or 2026-01-31T06:00:00Z",
    ),
}


def read_as(kind: ParameterType, text: str) -> Any:
    """The value that SQL gets. A ValueError says what the type takes."""
    if kind not in _FORMS:
        return text
    pattern, read, wanted = _FORMS[kind]
    if re.fullmatch(pattern, text):
        with contextlib.suppress(ValueError):
            return read(text)
    loses_zeros = read is _number and re.fullmatch(r"-?0[0-9]+", text)
    advice = ", whose leading zero only `type: text` would keep" if loses_zeros else ""
    raise ValueError(f"it must be {wanted}; got {without_secrets(text)!r:.60}{advice}")


def guess_type(text: str) -> ParameterType:
    """The type of a default that was written without quotes. 007 and `no` are text."""
    for kind in ("number", "timestamp"):
        with contextlib.suppress(ValueError):
            read_as(kind, text)
            return kind
    return "text"


def guess_value(text: str) -> Any:
    """For text without a declared type. Like 007, it stays text unless it is plainly not."""
    if re.fullmatch(_DECIMAL, text):
        return decimal.Decimal(text)
    with contextlib.suppress(ValueError):
        return read_as("date", text)
    return {"true": True, "false": False, "null": None}.get(text, text)


def spell(value: object) -> tuple[ParameterType, str]:
    """The type that a value from YAML or Python suggests, and its text."""
    match value:
        case str():
            return "text", value
        case bool():
            return "boolean", str(value).lower()
        case decimal.Decimal():
            return "number", f"{value:f}"
        case numbers.Real():
            return "number", str(value)
        case datetime.datetime():
            return "timestamp", value.isoformat()
        case datetime.date():
            return "date", value.isoformat()
        case os.PathLike():
            return "path", os.fsdecode(value)
    raise ValueError(
        f"it must be text, a number, a boolean, a date, a timestamp or a path; got {value!r:.60}"
    )
