"""The functions that treat a null like any other value: IS DISTINCT FROM, and `hash`."""

from __future__ import annotations

import math

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import DOUBLE, Builder
from tailrace.kernels.compute.expressions.functions import numbers
from tailrace.kernels.compute.expressions.functions.function import Binding, Form, Function
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.program import Scaling

_MICROSECOND = kinds.unit(pa.duration("us"))
_WIDEST = pa.decimal128(kinds.MAX_DIGITS)


def _is_same(b: Builder, x: int, y: int) -> int:
    """Builds IS NOT DISTINCT FROM out of ANDs and ORs, so that statistics can serve it."""
    nulls = [b.is_null(x), b.is_null(y)]
    if Family.NULL in (b.family(x), b.family(y)):
        return b.join("and", nulls)
    is_equal = b.compare("eq", x, y)
    if b.family(x) is b.family(y) is Family.FLOAT:
        both_nan = b.join("and", [numbers.is_nan(b, x), numbers.is_nan(b, y)])
        is_equal = b.join("or", [is_equal, both_nan])
    are_values = [b.emit("not", is_null) for is_null in nulls]
    return b.join("or", [b.join("and", nulls), b.join("and", [*are_values, is_equal])])


def _distinctness(binder: Binding, node: exp.Binary) -> int:
    b = binder.builder
    is_same = _is_same(b, binder.bind(node.this), binder.bind(node.expression))
    return is_same if isinstance(node, exp.NullSafeEQ) else b.emit("not", is_same)


def _hashed(b: Builder, term: int) -> int:
    """Converts a value so that its hash does not depend on the width or unit that it has."""
    family, kind = b.family(term), b.type(term)
    if family is Family.OTHER:
        raise b.refuse(f"values of {kind} cannot be hashed")
    if family is Family.FLOAT:
        return b.cast(term, DOUBLE)
    if pa.types.is_date(kind):
        return b.cast(term, pa.date32())
    if family not in kinds.TEMPORAL or kinds.unit(kind) == _MICROSECOND:
        return term
    if kinds.unit(kind) > _MICROSECOND:
        return b.emit("scale", term, detail=Scaling(kinds.unit(kind) // _MICROSECOND), to=_WIDEST)
    # The nanoseconds that are left over go above the 64 bits of the microseconds.
    whole = b.emit("scale", term, detail=Scaling(1, _MICROSECOND, "floor"), to=pa.int64())
    rest = b.emit(
        "sub", term, b.emit("scale", whole, detail=Scaling(_MICROSECOND), to=_WIDEST), to=_WIDEST
    )
    return b.emit(
        "add", whole, b.emit("scale", rest, detail=Scaling(2**64), to=_WIDEST), to=_WIDEST
    )


def _hash(b: Builder, *terms: int) -> int:
    return b.emit("hash", *(_hashed(b, term) for term in terms))


FUNCTIONS = {"hash": Function(_hash, 1, math.inf)}
FORMS: dict[type, Form] = {exp.NullSafeEQ: _distinctness, exp.NullSafeNEQ: _distinctness}
