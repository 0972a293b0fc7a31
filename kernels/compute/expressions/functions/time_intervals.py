"""INTERVAL, and the arithmetic that has one among its operands.

An interval without months is a duration. Months have no fixed length and so no type: an expression
that has some is followed through its syntax, until they are added to a date.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.expressions import kinds, time_literals
from tailrace.kernels.compute.expressions.builder import DOUBLE, Builder
from tailrace.kernels.compute.expressions.functions import time_terms as terms
from tailrace.kernels.compute.expressions.functions.function import Binding
from tailrace.kernels.compute.expressions.functions.numbers import negated
from tailrace.kernels.compute.expressions.functions.time_arithmetic import (
    arithmetic,
    from_real,
    months_later,
)
from tailrace.kernels.compute.expressions.functions.time_terms import (
    COUNT,
    DURATION,
    total,
)
from tailrace.kernels.compute.expressions.kinds import DAY, Family
from tailrace.kernels.compute.expressions.time_units import (
    MICROSECOND,
    MONTHS_IN,
    NANOSECONDS_IN,
)
from tailrace.kernels.errors import UsageError

_PLURALS = {"century": "centuries", "millennium": "millennia"}
CONSTRUCTORS = {
    f"to_{_PLURALS.get(unit, unit + 's')}": unit for unit in (*NANOSECONDS_IN, *MONTHS_IN)
}
_MONTHS = pa.int32()
_WITH_FRACTIONS = ("second", "millisecond")
_OPERATORS: dict[type, str] = {exp.Add: "add", exp.Sub: "sub", exp.Mul: "mul"}
_COMPARISONS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.EQ, exp.NEQ, exp.Between)
_ONLY_ADDED = (
    "an interval with months can only be compared, multiplied by an integer, "
    "or added to or taken from a date or a timestamp"
)


class Operand(NamedTuple):
    """An ordinary term in `rest`, or an interval of `months` and the duration `rest`."""

    rest: int
    months: int | None = None
    # This is the part of `rest` that was given in days, as a duration. See `_moved`.
    days: int | None = None


def _units(b: Builder, unit: str, count: int) -> Operand:
    if unit in MONTHS_IN:
        months = total(b, _MONTHS, (terms.integer(b, count), MONTHS_IN[unit]))
        return Operand(b.literal(0, DURATION), months)
    micros = NANOSECONDS_IN[unit] // MICROSECOND
    if unit in _WITH_FRACTIONS and not pa.types.is_integer(b.type(count)):
        return Operand(from_real(b, count, micros, DURATION))
    span = total(b, DURATION, (terms.integer(b, count), micros))
    return Operand(span, days=span if unit in ("day", "week") else None)


def construct(b: Builder, unit: str, count: int) -> int:
    """Builds a call such as to_days(n)."""
    rest, months, _ = _units(b, unit, count)
    if months is not None:
        raise b.refuse(_ONLY_ADDED)
    return rest


def _written(node: exp.Expr) -> str | None:
    """Returns the text of INTERVAL '...' without a unit after it, or of '...'::INTERVAL."""
    if isinstance(node, exp.Cast):
        is_interval = node.to.is_type("interval") and not isinstance(node, exp.TryCast)
        return node.this.name if is_interval and node.this.is_string else None
    if not isinstance(node, exp.Interval) or not node.this or not node.this.is_string:
        return None
    # The parser takes '1.5 days' apart. It is a day and a half, whereas '1.5' DAY is one day.
    if node.args.get("fraction_in_string"):
        return f"{node.this.name} {node.text('unit')}"
    return None if node.args.get("unit") else str(node.this.name)


def _from_text(b: Builder, text: str) -> Operand:
    try:
        months, days, micros = time_literals.interval(text)
    except UsageError as error:
        raise b.refuse(str(error)) from None
    rest, days = (b.literal(days * DAY // MICROSECOND + x, DURATION) for x in (micros, 0))
    return Operand(rest, b.literal(months, _MONTHS) if months else None, days)


def _interval(binder: Binding, node: exp.Interval) -> Operand:
    b, unit = binder.builder, node.args.get("unit")
    if not isinstance(unit, exp.Var) or not node.this:
        raise b.refuse("an INTERVAL takes a number and one unit, as in INTERVAL 3 DAY")
    name, count = terms.part_named(b, unit.name), binder.bind(node.this)
    if name not in CONSTRUCTORS.values():
        raise b.refuse(f"{name} is no unit of an INTERVAL")
    if b.family(count) is Family.TEXT:
        is_whole = b.is_literal(count) and (b.value(count) or b"").lstrip(b"-").isdigit()
        count = b.cast(count, COUNT if is_whole else DOUBLE)
    if name not in _WITH_FRACTIONS and not pa.types.is_integer(b.type(count)):
        count = b.cast(b.emit("math", b.real(count), detail="trunc"), COUNT)
    return _units(b, name, count)


def _called(node: exp.Expr, names: Collection[str], arguments: int) -> str | None:
    if not isinstance(node, exp.Anonymous) or len(node.expressions) != arguments:
        return None
    return node.name.lower() if node.name.lower() in names else None


def _operands(node: exp.Expr) -> list[exp.Expr]:
    """Returns the children through which months can reach this node."""
    if type(node) in (*_OPERATORS, exp.Paren, exp.Neg):
        return list(node.iter_expressions())
    return list(node.expressions) if _called(node, ("date_add",), 2) else []


def _has_interval(node: exp.Expr) -> bool:
    is_one = isinstance(node, exp.Interval) or _called(node, CONSTRUCTORS, 1)
    return bool(is_one or _written(node) is not None or any(map(_has_interval, _operands(node))))


def _operand(binder: Binding, node: exp.Expr) -> Operand:
    b = binder.builder
    if not _has_interval(node):
        term = binder.bind(node)
        if b.family(term) is Family.DURATION and terms.is_difference(b, term):
            days = terms.days_and_micros(b, term)[0]
            return Operand(term, days=total(b, DURATION, (days, DAY // MICROSECOND)))
        return Operand(term)
    if (text := _written(node)) is not None:
        return _from_text(b, text)
    if isinstance(node, exp.Interval):
        return _interval(binder, node)
    if name := _called(node, CONSTRUCTORS, 1):
        return _units(b, CONSTRUCTORS[name], binder.bind(node.expressions[0]))
    x, *others = (_operand(binder, operand) for operand in _operands(node))
    if isinstance(node, exp.Paren):
        return x
    if isinstance(node, exp.Neg):
        return _combined(b, "mul", x, Operand(terms.number(b, -1)))
    return _combined(b, _OPERATORS.get(type(node), "add"), x, others[0])


def _combined(b: Builder, operation: str, x: Operand, y: Operand) -> Operand:
    if operation != "sub" and b.family(y.rest) is not Family.DURATION:
        x, y = y, x
    if not any(b.family(side.rest) in kinds.TEMPORAL for side in (x, y)):
        return Operand(b.arithmetic(operation, x.rest, y.rest))
    rest, sign = arithmetic(b, operation, x.rest, y.rest), -1 if operation == "sub" else 1
    if b.family(rest) is Family.DURATION and operation == "mul":
        return _times(b, y, x.rest, rest)
    months = _sum(b, _MONTHS, (x.months, 1), (y.months, sign))
    days = _sum(b, DURATION, (x.days, 1), (y.days, sign))
    if b.family(rest) is Family.DURATION:
        return Operand(rest, months, days)
    if months is None or b.family(rest) is Family.NULL:
        return Operand(rest)
    if b.family(rest) is Family.TIME:
        # Months leave a time of day as it is, unless they are null.
        return Operand(total(b, b.type(rest), (rest, 1), (months, 0)))
    span = arithmetic(b, "mul", y.rest, terms.number(b, sign))
    return Operand(_moved(b, x.rest, months, span, days))


def _sum(b: Builder, kind: pa.DataType, *weighted: tuple[int | None, int]) -> int | None:
    present = [(term, weight) for term, weight in weighted if term is not None]
    return total(b, kind, *present) if present else None


def _times(b: Builder, interval: Operand, factor: int, product: int) -> Operand:
    if not pa.types.is_integer(b.type(factor)):
        if interval.months is not None and b.family(factor) is not Family.NULL:
            raise b.refuse(_ONLY_ADDED)
        return Operand(product)
    months, days = (
        None if term is None else b.emit("mul", term, b.cast(factor, COUNT), to=b.type(term))
        for term in (interval.months, interval.days)
    )
    return Operand(product, months, days)


def _moved(b: Builder, term: int, months: int, span: int, days: int | None) -> int:
    """Adds an interval with months to an instant, in the order that DuckDB does.

    Months come first. But for a timestamp with a zone, DuckDB starts with what is less than a
    millisecond or, if any part of the interval is negative, with all but the days.
    """
    if b.value(span) == 0:
        return months_later(b, term, months)
    if not terms.is_zoned(b, term):
        return arithmetic(b, "add", months_later(b, term, months), span)
    days = b.literal(0, DURATION) if days is None else days
    clock = total(b, DURATION, (span, 1), (days, -1))
    goes_back = b.join("or", [b.emit("lt", t, terms.number(b, 0)) for t in (months, days, clock)])
    first = b.choose([goes_back], [clock, b.emit("time_within", clock, detail=1000, to=DURATION)])
    moved = months_later(b, arithmetic(b, "add", term, first), months)
    return arithmetic(b, "add", moved, total(b, DURATION, (span, 1), (first, -1)))


def form(binder: Binding, node: exp.Expr) -> int | None:
    """Binds an interval, or arithmetic that has one among its operands."""
    b = binder.builder
    if not _has_interval(node):
        is_negated = isinstance(node, exp.Neg) and not isinstance(node.this, exp.Literal)
        return _negated(b, binder.bind(node.this)) if is_negated else None
    rest, months, _ = _operand(binder, node)
    if months is None:
        return rest
    user = node.parent
    while isinstance(user, exp.Paren):
        user = user.parent
    if not isinstance(user, _COMPARISONS) or b.family(rest) is not Family.DURATION:
        raise b.refuse(_ONLY_ADDED)
    # A month compares as 30 days.
    return total(b, DURATION, (rest, 1), (months, 30 * DAY // MICROSECOND))


def _negated(b: Builder, term: int) -> int:
    if b.family(term) is not Family.DURATION:
        return negated(b, term)
    return arithmetic(b, "mul", term, terms.number(b, -1))
