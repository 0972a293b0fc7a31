"""SQL's functions of dates and times."""

from __future__ import annotations

import pyarrow as pa

from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.functions.function import Form, Function
from tailrace.kernels.compute.expressions.kinds import Family


def cast(b: Builder, term: int, target: pa.DataType) -> int | None:
    """A cast that needs the calendar, such as from a date to text; None for any other."""
    return None


def arithmetic(b: Builder, operation: str, x: int, y: int) -> int:
    """For operands of which at least one is a date, a time or a duration."""
    if Family.NULL in (b.family(x), b.family(y)) and operation in ("add", "sub"):
        return b.literal(None, pa.null())
    dates = [b.type(term) == pa.date32() for term in (x, y)]
    counts = [pa.types.is_integer(b.type(term)) for term in (x, y)]
    if operation == "sub" and all(dates):
        return b.emit("sub", x, y)
    if any(dates) and ((operation == "add" and any(counts)) or (operation == "sub" and counts[1])):
        return b.emit(operation, x, y)
    raise b.refuse("a date can only gain or lose whole days, or lose another date")


FUNCTIONS: dict[str, Function] = {}
FORMS: dict[type, Form] = {}
