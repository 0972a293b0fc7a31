"""A parameter's value as a constant of the tree. It is never SQL text."""

from __future__ import annotations

import datetime
import decimal
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sqlglot import exp

from tailrace.kernels.compute.expressions.keyed_text import KeyedText
from tailrace.kernels.compute.expressions.kinds import MAX_DIGITS
from tailrace.kernels.errors import UsageError


class SqlWithValues(KeyedText):
    """An expression as its user wrote it, with a value for each `$name`. `sql.parse` binds them.

    Two of these are equal only if their values are too.
    """

    values: Mapping[str, Any]

    def __new__(cls, text: str, values: Mapping[str, Any]) -> Self:
        made = super().__new__(cls, text)
        made.values = values
        made._key = str(text), repr(values)  # Python takes 1, 1.0 and True for equal; SQL does not
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return SqlWithValues, (str(self), self.values)


def with_values_of(whole: str, part: str) -> str:
    """Cutting a `SqlWithValues` gives plain text. This gives that part the values again."""
    return SqlWithValues(part, whole.values) if isinstance(whole, SqlWithValues) else part


def bound(node: exp.Expr, values: Mapping[str, Any]) -> exp.Expr:
    """The constant for a `$name`. Any other node is returned as it is."""
    if not isinstance(node, exp.Placeholder):
        return node
    if node.name not in values:
        raise UsageError(no_value_for(node))
    return constant(node.name, values[node.name])


def no_value_for(node: exp.Placeholder) -> str:
    return f"`params` has no value for ${node.name}; parameters are $name"


def plain_value(name: str, value: Any) -> Any:
    """Turns NumPy's scalars into Python's, and refuses a type that SQL lacks here."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        is_day = isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] == "D"
        coarse = value if is_day else value.astype(f"{value.dtype.kind}8[us]")
        value = coarse.item() if coarse == value or np.isnat(value) else value
    elif isinstance(value, np.generic):
        value = value.item()
    constant(name, value)
    return value


def constant(name: str, value: Any) -> exp.Expr:
    match value:
        case None:
            return exp.Null()
        case bool():
            return exp.Boolean(this=value)
        case str():
            return exp.Literal.string(value)
        case int() if abs(value) < 10**MAX_DIGITS:
            return _number(str(int(value)))
        case float():
            return _number(f"{value:.17e}") if math.isfinite(value) else _cast(value, "DOUBLE")
        case decimal.Decimal() if value.is_finite() and abs(value.adjusted()) <= MAX_DIGITS:
            return _number(f"{value:f}")
        case datetime.datetime() if value.utcoffset() is not None:
            return _cast(value.astimezone(datetime.UTC).isoformat(), "TIMESTAMPTZ")
        case datetime.datetime():
            is_fine = getattr(value, "nanosecond", 0)  # pandas has these
            return _cast(value.isoformat(), "TIMESTAMP_NS" if is_fine else "TIMESTAMP")
        case datetime.date():
            return _cast(value.isoformat(), "DATE")
        case datetime.time() if value.tzinfo is None:
            return _cast(value.isoformat(), "TIME")
        case datetime.timedelta():
            count = _number(str(value // datetime.timedelta(microseconds=1)))
            return exp.Anonymous(this="to_microseconds", expressions=[count])
    raise UsageError(
        f"params.{name}: it must be null, a truth value, a number, text, a date, a time or a "
        f"duration; got {value!r:.60}"
    )


def _number(text: str) -> exp.Expr:
    size = exp.Literal(this=text.removeprefix("-"), is_string=False)
    return exp.Neg(this=size) if text.startswith("-") else size


def _cast(value: object, kind: str) -> exp.Expr:
    return exp.Cast(this=exp.Literal.string(str(value)), to=exp.DataType.build(kind, "duckdb"))
