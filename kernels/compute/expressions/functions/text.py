"""SQL's functions of text."""

from __future__ import annotations

from sqlglot import exp

from tailrace.kernels.compute.expressions.functions.function import Binding, Form, Function
from tailrace.kernels.compute.expressions.kinds import Family


def _like(binder: Binding, whole: exp.Expr) -> int | None:
    like = whole.this if isinstance(whole, exp.Escape) else whole
    if not isinstance(like, exp.Like):
        return None
    term = _prefix(binder, like, whole)
    return binder.builder.emit("not", term) if like.args.get("negate") else term


def _prefix(binder: Binding, like: exp.Expr, whole: exp.Expr) -> int:
    b, term = binder.builder, binder.bind(like.this)
    b.require(term, [Family.TEXT], "text")
    escape = "" if whole is like else whole.expression.name
    if not like.expression.is_string or len(escape) > 1:
        raise b.refuse("LIKE takes a quoted pattern, and ESCAPE one character")
    characters, prefix, is_open = iter(like.expression.name), "", False
    for character in characters:
        if character == "%" != escape:
            is_open = True
        elif is_open or character == "_" != escape:
            raise b.refuse("LIKE supports only prefixes, as in 'abc%'")
        else:
            plain = next(characters, None) if character == escape else character
            if plain is None:
                raise b.refuse("the pattern ends with its escape character")
            prefix += plain
    text = binder.bind(exp.Literal.string(prefix))
    if not is_open or b.family(term) is Family.NULL:
        return b.compare("eq", term, text)
    return b.emit("starts_with", term, detail=b.value(text))


FUNCTIONS: dict[str, Function] = {}
FORMS: dict[type, Form] = {exp.Like: _like, exp.Escape: _like}
