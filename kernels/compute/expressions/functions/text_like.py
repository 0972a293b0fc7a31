"""LIKE and ILIKE. A literal pattern becomes the simplest search that means the same."""

from __future__ import annotations

import enum
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.expressions.builder import BOOL, Builder
from tailrace.kernels.compute.expressions.functions.function import Binding, Form, Function
from tailrace.kernels.compute.expressions.functions.text_terms import lower, number, quoted, text


class Wildcard(enum.Enum):
    ANY = "%"
    ONE = "_"


def _like(b: Builder, term: int, pattern: int, escape: int | None, ignores_case: bool) -> int:
    pattern, escape = text(b, pattern), quoted(b, "") if escape is None else text(b, escape)
    if b.type(term) != pa.binary():
        term = text(b, term)
    if ignores_case:
        term, pattern, escape = (lower(b, each) for each in (term, pattern, escape))
    if not b.is_literal(escape) or len((b.value(escape) or b"").decode()) > 1:
        raise b.refuse("ESCAPE takes one character, in quotes")
    mark = b.value(escape)
    if mark is None:
        return b.literal(None, BOOL)
    if b.value(pattern) is not None:
        return _like_literal(b, term, _parts(b, b.value(pattern).decode(), mark.decode()))
    if len(mark) > 1:
        raise b.refuse("ESCAPE takes an ASCII character, unless the pattern is in quotes")
    return b.emit("like", text(b, term), pattern, number(b, mark[0] if mark else -1))


def _symbols(b: Builder, pattern: str, escape: str) -> Iterator[str | Wildcard]:
    characters = iter(pattern)
    for character in characters:
        if character != escape:
            yield Wildcard(character) if character in "%_" else character
        elif (plain := next(characters, None)) is not None:
            yield plain
        else:
            raise b.refuse("the pattern ends with its escape character")


def _parts(b: Builder, pattern: str, escape: str) -> list[str | Wildcard]:
    """Splits a pattern into wildcards and the texts between them. A run of % becomes one."""
    parts: list[str | Wildcard] = []
    symbols = _symbols(b, pattern, escape)
    for wildcard, run in itertools.groupby(symbols, lambda s: isinstance(s, Wildcard) and s):
        if not wildcard:
            parts.append("".join(map(str, run)))
        else:
            parts.extend([Wildcard.ANY] if wildcard is Wildcard.ANY else run)
    return parts


def _like_literal(b: Builder, term: int, parts: list[str | Wildcard]) -> int:
    match parts:
        case [] | [str()]:
            return b.compare("eq", term, quoted(b, "".join(map(str, parts))))
        case [Wildcard.ANY] | [str(), Wildcard.ANY]:
            return b.emit("starts_with", term, detail="".join(map(str, parts[:-1])).encode())
        case [Wildcard.ANY, str(suffix)]:
            return b.emit("has_suffix", text(b, term), quoted(b, suffix))
        case [Wildcard.ANY, str(middle), Wildcard.ANY]:
            return b.emit("contains", text(b, term), quoted(b, middle))
    pattern = "".join(
        part.value if isinstance(part, Wildcard) else re.sub(r"[%_!]", r"!\g<0>", part)
        for part in parts
    )
    found = b.emit("like", text(b, term), quoted(b, pattern), number(b, ord("!")))
    if isinstance(parts[0], Wildcard):
        return found
    # The prefix adds nothing to the answer, but statistics can serve it.
    return b.join("and", [b.emit("starts_with", term, detail=parts[0].encode()), found])


def _form(binder: Binding, whole: exp.Expr) -> int | None:
    like = whole.this if isinstance(whole, exp.Escape) else whole
    if not isinstance(like, exp.Like | exp.ILike):
        return None
    term, pattern = binder.bind(like.this), binder.bind(like.expression)
    escape = None if like is whole else binder.bind(whole.expression)
    found = _like(binder.builder, term, pattern, escape, isinstance(like, exp.ILike))
    return binder.builder.emit("not", found) if like.args.get("negate") else found


def _function(is_negated: bool, ignores_case: bool) -> Function:
    def build(b: Builder, term: int, pattern: int, escape: int) -> int:
        found = _like(b, term, pattern, escape, ignores_case)
        return b.emit("not", found) if is_negated else found

    return Function(build, 3, 3)


FUNCTIONS = {
    f"{negation}{name}_escape": _function(bool(negation), name == "ilike")
    for negation in ("", "not_")
    for name in ("like", "ilike")
}
FORMS: dict[type, Form] = dict.fromkeys((exp.Like, exp.ILike, exp.Escape), _form)
