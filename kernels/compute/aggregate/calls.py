"""Finding the calls of aggregates in a value's SQL. It needs no schema."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import pyarrow as pa
import sqlglot
from sqlglot import TokenType, exp

from tailrace.kernels.compute.aggregate.backend import Fractions
from tailrace.kernels.compute.aggregate.functions import AGGREGATES
from tailrace.kernels.compute.expressions import kinds, sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.spelling import spelling_of
from tailrace.kernels.errors import UsageError

MAX_FRACTIONS = 1000
_NAMES = {other: name for name, row in AGGREGATES.items() for other in (name, *row.other_names)}
# sqlglot's parser knows some of the functions by keys of its own.
_KEYS = {
    **{other.replace("_", ""): name for other, name in _NAMES.items()},
    **{"logicaland": "bool_and", "logicalor": "bool_or", "variancepop": "var_pop"},
}
_OPENING = TokenType.L_PAREN, TokenType.L_BRACKET
_CLOSING = TokenType.R_PAREN, TokenType.R_BRACKET


class Call(NamedTuple):
    """One call of an aggregate."""

    node: exp.Expr  # with its FILTER and WITHIN GROUP
    function: str  # its key in AGGREGATES
    arguments: tuple[exp.Expr, ...]  # none for count(*)
    is_distinct: bool
    condition: exp.Expr | None
    fractions: Fractions


def find_calls(tree: exp.Expr, text: str) -> list[Call]:
    """Finds and checks the aggregate calls in `tree`, which is the parse of `text`."""
    nodes = tree.walk(bfs=False, prune=is_call)
    calls = [_call(node, text) for node in nodes if is_call(node)]
    if any(AGGREGATES[call.function].takes_fractions for call in calls):
        # The parser drops the arguments that follow a quantile's second.
        for name, count in _written_calls(text):
            if name in _NAMES and AGGREGATES[_NAMES[name]].takes_fractions and count > 2:
                raise refusal(text, f"{name} takes several fractions as a list, as in [0.25, 0.75]")
    return calls


def refuse_calls(tree: exp.Expr, text: str, place: str) -> None:
    if any(map(is_call, tree.walk())):
        raise refusal(text, f"an aggregate cannot be in {place}")


def refusal(text: str, problem: str) -> UsageError:
    return UsageError(f"in `{sql.shortened(text)}`, {problem}")


def written_name(call: exp.Expr) -> str:
    """Returns the function's name as the user wrote it."""
    # The parser rebuilds some calls, and then only what is around them has a spelling.
    spellings = filter(None, map(spelling_of, (sql.unwrapped(call), call, call.parent or call)))
    starts = (re.match(r"(\w+)\s*\(", spelling.text) for spelling in spellings)
    return next((start[1] for start in starts if start), "that aggregate")


def is_call(node: exp.Expr) -> bool:
    inner = sql.unwrapped(node)
    is_named = isinstance(inner, exp.Anonymous) and inner.name.lower() in _NAMES
    return is_named or isinstance(inner, exp.AggFunc)


def _call(whole: exp.Expr, text: str) -> Call:
    def refuse(problem: str) -> UsageError:
        return refusal(text, f"{written_name(whole)} {problem}")

    inner = sql.unwrapped(whole)
    function = (
        _NAMES[inner.name.lower()] if isinstance(inner, exp.Anonymous) else _KEYS.get(inner.key)
    )
    if function is None or inner.args.get("include_nulls"):
        raise refuse(f"is not supported; the aggregates are {', '.join(AGGREGATES)}")
    if isinstance(whole.parent, exp.Window):
        raise refuse("cannot take OVER; window functions are not supported")
    row, node, condition, order = AGGREGATES[function], whole, None, None
    if isinstance(node, exp.Filter):
        node, condition = node.this, node.expression.this
    if isinstance(node, exp.WithinGroup) and row.takes_fractions:
        node, order = node.this, node.expression
    if node is not inner:
        raise refuse("cannot take WITHIN GROUP, IGNORE NULLS or RESPECT NULLS")
    arguments = sql.arguments_of(inner)
    if is_distinct := bool(arguments) and isinstance(arguments[0], exp.Distinct):
        arguments[:1] = arguments[0].expressions
    if any(isinstance(argument, exp.Order) for argument in arguments):
        raise refuse("cannot take ORDER BY")
    if order is not None:
        if is_distinct or len(arguments) != 1 or len(order.expressions) != 1:
            raise refuse("WITHIN GROUP takes a fraction, and one expression to order by")
        arguments.insert(0, order.expressions[0].this)
    if function == "count" and not is_distinct and arguments in ([], [exp.Star()]):
        arguments = []
    elif inner.name.lower() == "count_star" and isinstance(inner, exp.Anonymous):
        raise refuse("takes no argument")
    elif len(arguments) != (wanted := row.arguments + row.takes_fractions):
        raise refuse(f"takes {'one argument' if wanted == 1 else 'two arguments'}")
    if any(argument.is_star for argument in arguments):
        raise refuse("cannot take that *; only count(*) stands for every row")
    is_distinct = is_distinct and not row.ignores_repeats
    if is_distinct and row.arguments > 1:
        raise refuse("cannot take DISTINCT")
    for part in [*arguments, *([] if condition is None else [condition])]:
        refuse_calls(part, text, "another")
    is_descending = order is not None and bool(order.expressions[0].args.get("desc"))
    fractions = _fractions(arguments.pop(), is_descending, text) if row.takes_fractions else None
    return Call(whole, function, tuple(arguments), is_distinct, condition, fractions or Fractions())


def _fractions(node: exp.Expr, is_descending: bool, text: str) -> Fractions:
    """Reads a quantile's fractions. As in DuckDB, negative ones count from the greatest value."""
    node = node.unnest()
    is_list = isinstance(node, exp.Array)
    items = node.expressions if is_list else [node]
    # `sql.parse` pads what is in square brackets with a NULL, which the user did not write.
    items = [item for item in items if spelling_of(item) or not isinstance(item, exp.Null)]
    if not 1 <= len(items) <= MAX_FRACTIONS:
        raise refusal(text, f"a list must have from 1 to {MAX_FRACTIONS:,} fractions")
    each = [_fraction(item, text) for item in items]
    if min(each) < 0 and (max(each) > 0 or is_descending):
        raise refusal(text, "a negative fraction cannot go with a positive one, or with DESC")
    return Fractions(tuple(map(abs, each)), is_list, is_descending or min(each) < 0)


def _fraction(node: exp.Expr, text: str) -> Fraction:
    binder, value = Binder(pa.schema([])), None
    if not node.find(exp.Column):
        term = binder.bind(node)
        value = binder.builder.value(term) if binder.builder.family(term) in kinds.NUMBERS else None
    if isinstance(value, int):
        value = Fraction(value, 10 ** kinds.scale(binder.builder.type(term)))
    if value is None or not -1 <= value <= 1:
        raise refusal(text, "a quantile's fraction must be a constant from 0 to 1")
    # A float such as 5 / 6 stands for the ratio that it was rounded from.
    ratio = Fraction(value).limit_denominator(10**7)
    is_ratio = isinstance(value, float) and float(ratio) == value
    return ratio if is_ratio else Fraction(value).limit_denominator(2**62)


def _written_calls(text: str) -> Iterator[tuple[str, int]]:
    """Yields each name before a bracket, in lower case, and how many arguments follow it."""
    opened: list[tuple[str, int]] = []
    tokens = sqlglot.tokenize(text, "duckdb")
    for before, token in itertools.pairwise([tokens[0], *tokens]):
        if token.token_type in _OPENING:
            opened.append((before.text.lower() if token.token_type is TokenType.L_PAREN else "", 1))
        elif opened and token.token_type is TokenType.COMMA:
            opened[-1] = opened[-1][0], opened[-1][1] + 1
        elif opened and token.token_type in _CLOSING:
            name, count = opened.pop()
            if name.isidentifier():
                yield name, count
