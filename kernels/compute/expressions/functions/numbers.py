"""SQL's functions of numbers, and those that choose among values."""

from __future__ import annotations

import math
from typing import Literal

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import DOUBLE, Builder
from tailrace.kernels.compute.expressions.functions.function import Function
from tailrace.kernels.compute.expressions.kinds import NUMBERS, Family
from tailrace.kernels.compute.expressions.program import SATURATED, Scaling


def _math(name: str, arguments: int = 1) -> Function:
    def build(b: Builder, *terms: int) -> int:
        return b.emit("math", *map(b.real, terms), detail=name)

    return Function(build, arguments, arguments)


def _log(b: Builder, first: int, second: int | None = None) -> int:
    base = 10.0 if second is None else b.value(b.real(first))
    x = b.real(first if second is None else second)
    if base in (2.0, 10.0):
        return b.emit("math", x, detail=f"log{base:.0f}")
    logs = (b.emit("math", term, detail="log") for term in (x, b.real(first)))
    return b.emit("div", *logs)


def number(b: Builder, term: int) -> int:
    b.require(term, NUMBERS, "a number")
    return b.cast(term, pa.int32()) if b.family(term) is Family.NULL else term


def _on_float(b: Builder, name: str, term: int) -> int:
    """Applies a function of doubles whose result the argument's own type holds exactly."""
    return b.cast(b.emit("math", b.real(term), detail=name), b.type(term))


def negated(b: Builder, term: int) -> int:
    term = number(b, term)
    if b.family(term) is Family.FLOAT:
        return b.emit("mul", term, b.literal(-1.0, b.type(term)))
    zero = b.cast(b.literal(0, pa.int8()), b.type(term))
    return b.emit("sub", zero, term, to=b.type(term))


def quotient(b: Builder, x: int, y: int) -> int:
    """Builds SQL's `//`, which rounds only a quotient of integers."""
    x, y = number(b, x), number(b, y)
    common = b.common_type([x, y])
    is_whole = all(pa.types.is_integer(b.type(t)) or t in b.notes.wide_integers for t in (x, y))
    kind = common if is_whole or pa.types.is_floating(common) else DOUBLE
    return b.emit("quotient", b.cast(x, kind), b.cast(y, kind))


def _is_negative(b: Builder, term: int) -> int:
    return b.compare("lt", term, b.literal(0, pa.int8()))


def _abs(b: Builder, term: int) -> int:
    term = number(b, term)
    if b.family(term) is Family.FLOAT:
        return _on_float(b, "fabs", term)
    return b.choose([_is_negative(b, term)], [negated(b, term), term])


def _sign(b: Builder, term: int) -> int:
    above = b.compare("lt", b.literal(0, pa.int8()), number(b, term))
    return b.emit("sub", above, _is_negative(b, term), to=pa.int8())


def _rounded(rounding: Literal["nearest", "floor", "ceil", "trunc"]) -> Function:
    name = "round" if rounding == "nearest" else rounding

    def build(b: Builder, term: int, digits: int | None = None) -> int:
        term, places = number(b, term), 0 if digits is None else b.value(digits)
        if digits is not None and not (pa.types.is_integer(b.type(digits)) and places is not None):
            raise b.refuse("the number of digits must be an integer literal")
        if abs(places) > kinds.MAX_DIGITS - 1:
            raise b.refuse(f"the number of digits must be below {kinds.MAX_DIGITS}")
        kind = b.type(term)
        if b.family(term) is Family.FLOAT:
            there, back = ("mul", "div") if places >= 0 else ("div", "mul")
            power = b.literal(10.0 ** abs(places), DOUBLE)
            whole = _on_float(b, name, b.emit(there, b.real(term), power))
            result = b.cast(b.emit(back, whole, power), kind)
            return b.choose([is_finite(b, result)], [result, term])
        if places >= kinds.scale(kind):
            return term
        target = kinds.decimal(kinds.whole_digits(kind) + 1, max(places, 0))
        dropped = kinds.scale(kind) - places
        everything = Scaling(1, SATURATED, "trunc")
        scaling = Scaling(1, 10**dropped, rounding) if dropped <= kinds.MAX_DIGITS else everything
        result = b.emit("scale", term, detail=scaling, to=target)
        if places >= 0:
            return result
        target = kind if pa.types.is_integer(kind) else target
        return b.emit("scale", result, detail=Scaling(10**-places), to=target)

    return Function(build, 1, 2 if rounding in ("nearest", "trunc") else 1)


def is_nan(b: Builder, term: int) -> int:
    return b.emit("not", b.compare("eq", number(b, term), term))


def is_finite(b: Builder, term: int) -> int:
    return b.compare("lt", _on_float(b, "fabs", b.real(term)), b.literal(math.inf, DOUBLE))


def is_infinite(b: Builder, term: int) -> int:
    return b.compare("eq", _on_float(b, "fabs", b.real(term)), b.literal(math.inf, DOUBLE))


def _coalesce(b: Builder, *terms: int) -> int:
    return b.choose([b.emit("not", b.is_null(term)) for term in terms[:-1]], terms)


def _null_if(b: Builder, term: int, other: int) -> int:
    return b.choose([b.compare("eq", term, other)], [b.literal(None, b.type(term)), term])


def _extreme(is_least: bool) -> Function:
    def build(b: Builder, *terms: int) -> int:
        common = b.common_type(terms)
        # Counts compare in any unit, and casting the one that loses the comparison could overflow.
        best, *others = (
            t
            if b.family(t) in kinds.COUNTED and kinds.family(common) in kinds.COUNTED
            else b.cast(t, common)
            for t in terms
        )
        for other in others:
            pair = (other, best) if is_least else (best, other)
            loses = [b.is_null(best), b.compare("lt", *pair)]
            if kinds.family(common) is Family.FLOAT:
                loses.append(b.join("and", [is_nan(b, best), b.compare("eq", other, other)]))
            best = b.choose([b.join("or", loses)], [other, best])
        return b.cast(best, common)

    return Function(build, 1, math.inf)


_SAME_IN_C = ("sqrt", "cbrt", "exp", "sin", "cos", "tan", "asin", "acos", "atan", "tanh")

FUNCTIONS = {
    **{name: _math(name) for name in (*_SAME_IN_C, "sinh", "cosh")},
    "ln": _math("log"),
    "log": Function(_log, 1, 2),
    "pow": _math("pow", 2),
    "atan2": _math("atan2", 2),
    "pi": Function(lambda b: b.literal(math.pi, DOUBLE), 0, 0),
    "abs": Function(_abs),
    "sign": Function(_sign),
    "round": _rounded("nearest"),
    "floor": _rounded("floor"),
    "ceil": _rounded("ceil"),
    "trunc": _rounded("trunc"),
    "isnan": Function(is_nan),
    "isinf": Function(is_infinite),
    "isfinite": Function(is_finite),
    "least": _extreme(True),
    "greatest": _extreme(False),
    "coalesce": Function(_coalesce, 1, math.inf),
    "nullif": Function(_null_if, 2, 2),
}
