"""The tables of SQL's functions and special syntax, in terms of the builder's operations."""

from __future__ import annotations

from tailrace.kernels.compute.expressions.functions import (
    identity,
    nested,
    numbers,
    operators,
    text,
    times,
)
from tailrace.kernels.compute.expressions.functions.function import Form, Function

# These are keyed by DuckDB's names. The parser is made to leave their calls as written, since it
# would otherwise reorder, add or drop arguments. The functions of `nested` pass text on to those of
# `text`.
AS_WRITTEN: dict[str, Function] = {
    **text.FUNCTIONS,
    **times.FUNCTIONS,
    **identity.FUNCTIONS,
    **nested.FUNCTIONS,
    **operators.FUNCTIONS,
}
# The others are under sqlglot's keys.
FUNCTIONS: dict[str, Function] = {**numbers.FUNCTIONS, **AS_WRITTEN}
FORMS: dict[type, Form] = {**text.FORMS, **times.FORMS, **identity.FORMS, **nested.FORMS}
