"""The value and the type of a literal."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds, time_literals
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.errors import UsageError

_PLAIN_NUMBER = re.compile(r"([-+]?)([0-9]*)(\.([0-9]*))?")
_SHORT_EXPONENT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]{1,2}")


def from_number(text: str) -> tuple[Any, pa.DataType]:
    """Reads a number. A point makes it a decimal, and an exponent or too many digits a double."""
    plain = _PLAIN_NUMBER.fullmatch(text)
    whole, fraction = (plain[2].lstrip("0"), plain[4] or "") if plain else ("", "")
    if not plain or not (plain[2] or fraction) or len(whole + fraction) > kinds.MAX_DIGITS:
        try:
            return float(text), pa.float64()
        except ValueError:
            raise UsageError(f"{text!r} is not a number") from None
    count = int(f"{plain[1]}0{whole}{fraction}")
    for kind in () if plain[3] else (pa.int32(), pa.int64()):
        if kinds.holds(kind, count, count):
            return count, kind
    return count, kinds.decimal(len(whole), len(fraction))


def from_text(text: str, like: pa.DataType) -> tuple[Any, pa.DataType]:
    """Reads quoted text as a value of the family of `like`, in a type that loses nothing of it."""
    goal, stripped = kinds.family(like), text.strip()
    if goal is Family.TEXT:
        return text.encode(), like
    if goal is Family.EXACT and _SHORT_EXPONENT.fullmatch(stripped):
        return from_number(f"{Decimal(stripped):f}")
    if goal in kinds.NUMBERS:
        return from_number(stripped)
    if goal is Family.BOOL and stripped.lower() in ("true", "false"):
        return int(stripped.lower() == "true"), like
    if goal in kinds.TEMPORAL and (found := time_literals.from_text(text, like)):
        return found
    examples = {Family.INSTANT: " such as '1998-09-02' or '1998-09-02 13:05:00'"}
    raise UsageError(f"{text[:80]!r} is not a value of {like}{examples.get(goal, '')}")
