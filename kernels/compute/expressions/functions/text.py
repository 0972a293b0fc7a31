"""SQL's functions of text."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NoReturn

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.functions import casts, text_like
from tailrace.kernels.compute.expressions.functions.function import Binding, Form, Function
from tailrace.kernels.compute.expressions.functions.text_terms import (
    lower,
    number,
    quoted,
    text,
    upper,
    whole_number,
)
from tailrace.kernels.compute.expressions.kinds import NUMBERS
from tailrace.kernels.compute.expressions.operations.text_arrays import runs
from tailrace.kernels.compute.expressions.operations.text_host import FAR

_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}
_REGULAR_EXPRESSIONS = (
    *(f"regexp_{name}" for name in ("matches", "full_match", "replace", "extract", "extract_all")),
    *("regexp_split_to_array", "string_split_regex", "str_split_regex"),
)


def subscript(b: Builder, term: int, index: int) -> int:
    """Builds `s[i]`."""
    return _substring(b, term, index, number(b, 1))


def sliced(b: Builder, term: int, first: int | None, last: int | None) -> int:
    """Builds `s[i:j]`. DuckDB rounds these two bounds, though it takes only integers elsewhere."""

    def end(given: int | None, default: int) -> int:
        if given is None:
            return number(b, default)
        return b.cast(given, pa.int64()) if b.family(given) in NUMBERS else whole_number(b, given)

    return b.emit("slice", text(b, term), end(first, 1), end(last, -1))


def _plain(operation: str, *checks: Callable[[Builder, int], int], optional: int = 0) -> Function:
    """Makes a function that is one operation. Each argument goes through its check."""

    def build(b: Builder, *terms: int) -> int:
        return b.emit(operation, *(check(b, t) for check, t in zip(checks, terms, strict=False)))

    return Function(build, len(checks) - optional, len(checks))


def _text_or_binary(b: Builder, term: int) -> int:
    return term if b.type(term) == pa.binary() else text(b, term)


def _as_text(b: Builder, term: int) -> int:
    return casts.cast(b, term, pa.string())


def _substring(b: Builder, term: int, first: int, count: int | None = None) -> int:
    count = number(b, FAR - 1) if count is None else whole_number(b, count)
    return b.emit("substring", text(b, term), whole_number(b, first), count)


def _starts_with(b: Builder, term: int, prefix: int) -> int:
    term, prefix = text(b, term), text(b, prefix)
    if b.value(prefix) is None:
        return b.emit("has_prefix", term, prefix)
    return b.emit("starts_with", term, detail=b.value(prefix))


def _unless_null(b: Builder, term: int, value: int) -> int:
    """Gives `value`, or empty text where the term is null."""
    return b.choose([b.is_null(term)], [quoted(b, ""), value])


def _concat(b: Builder, *terms: int) -> int:
    parts = [_as_text(b, term) for term in terms]
    return b.emit("concat", *(_unless_null(b, part, part) for part in parts))


def _concat_ws(b: Builder, separator: int, *terms: int) -> int:
    """Puts a separator before each value, and then cuts the first one off."""
    separator, parts = text(b, separator), [_as_text(b, term) for term in terms]
    whole = b.emit("concat", *(_unless_null(b, p, x) for p in parts for x in (separator, p)))
    first = b.arithmetic("add", b.emit("length", separator), number(b, 1))
    return sliced(b, whole, first, None)


def _not_negative(b: Builder, term: int, zero: int) -> int:
    return b.choose([b.compare("lt", term, zero)], [zero, term])


def _padded(at_start: bool) -> Function:
    def build(b: Builder, term: int, width: int, fill: int) -> int:
        term, width = text(b, term), _not_negative(b, whole_number(b, width), number(b, 0))
        missing = b.arithmetic("sub", width, b.emit("length", term))
        parts = [b.emit("padding", text(b, fill), missing), b.emit("left", term, width)]
        return b.emit("concat", *(parts if at_start else parts[::-1]))

    return Function(build, 3, 3)


def _ascii(b: Builder, term: int) -> int:
    return _not_negative(b, b.emit("first_code_point", text(b, term)), b.literal(0, pa.int32()))


def _bit_length(b: Builder, term: int) -> int:
    return b.arithmetic("mul", b.emit("byte_length", text(b, term)), number(b, 8))


def _reverse(b: Builder, term: int) -> int:
    return b.emit("reverse", text(b, term), detail=runs("JOINING"))


def _refuse_regular_expression(b: Builder, *_: int) -> NoReturn:
    raise b.refuse("regular expressions are not supported; LIKE, replace and split_part are")


def _pipes(binder: Binding, node: exp.Expr) -> int:
    """A chain of `||` is one operation, so that its text is copied once."""
    b, terms = binder.builder, [binder.bind(part) for part in node.flatten(unnest=False)]
    if {b.type(term) for term in terms} - {pa.null()} == {pa.binary()}:
        return b.emit("concat", *(b.cast(term, pa.binary()) for term in terms))
    return b.emit("concat", *(_as_text(b, term) for term in terms))


def _syntax(name: str, function: Function, *keys: str) -> Form:
    """Makes a form that calls `function` with the children of its node that `keys` names."""

    def form(binder: Binding, node: exp.Expr) -> int:
        given = [node.args[key] for key in keys if node.args.get(key) is not None]
        count = len(list(node.iter_expressions()))
        if count != len(given) or count < function.fewest:
            raise binder.builder.refuse(f"{name} cannot take {count} arguments")
        return function.build(binder.builder, *map(binder.bind, given))

    return form


def _trim(binder: Binding, node: exp.Trim) -> int | None:
    function = _plain(_TRIMS.get(node.args.get("position") or "", "trim"), text, text, optional=1)
    return _syntax("TRIM", function, "this", "expression")(binder, node)


_BY_NAMES: dict[str, Function] = {
    "length len char_length character_length": _plain("length", text),
    "strlen": _plain("byte_length", text),
    "octet_length": _plain("byte_length", _text_or_binary),
    "bit_length": Function(_bit_length),
    "lower lcase": Function(lower),
    "upper ucase": Function(upper),
    "ltrim": _plain("ltrim", text, text, optional=1),
    "rtrim": _plain("rtrim", text, text, optional=1),
    "substr": Function(_substring, 2, 3),
    "left": _plain("left", text, whole_number),
    "right": _plain("right", text, whole_number),
    "concat": Function(_concat, 1, math.inf),
    "concat_ws": Function(_concat_ws, 2, math.inf),
    "replace": _plain("replace", text, text, text),
    "translate": _plain("translate", text, text, text),
    "split_part": _plain("split_part", text, text, whole_number),
    "contains": _plain("contains", text, text),
    "starts_with prefix": Function(_starts_with, 2, 2),
    "ends_with suffix": _plain("has_suffix", text, text),
    "strpos instr": _plain("position", text, text),
    "lpad": _padded(True),
    "rpad": _padded(False),
    "repeat": _plain("repeat", _text_or_binary, whole_number),
    "reverse": Function(_reverse),
    "ascii": Function(_ascii),
    "unicode ord": _plain("first_code_point", text),
    "chr": _plain("character", whole_number),
}
FUNCTIONS: dict[str, Function] = {
    **{name: function for names, function in _BY_NAMES.items() for name in names.split()},
    **dict.fromkeys(_REGULAR_EXPRESSIONS, Function(_refuse_regular_expression, 0, math.inf)),
    **text_like.FUNCTIONS,
}
FORMS: dict[type, Form] = {
    exp.DPipe: _pipes,
    exp.Trim: _trim,
    exp.Substring: _syntax("SUBSTRING", FUNCTIONS["substr"], "this", "start", "length"),
    exp.StrPosition: _syntax("POSITION", FUNCTIONS["strpos"], "this", "substr"),
    exp.StartsWith: _syntax("^@", FUNCTIONS["starts_with"], "this", "expression"),
    **dict.fromkeys(
        (exp.RegexpLike, exp.RegexpILike, exp.RegexpFullMatch, exp.SimilarTo),
        lambda binder, _: _refuse_regular_expression(binder.builder),
    ),
    **text_like.FORMS,
}
