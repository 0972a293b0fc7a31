"""Parsing SQL text into sqlglot's tree, within limits on its size and depth."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import pyarrow as pa
import sqlglot
from sqlglot import ErrorLevel, Token, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from tailrace.kernels.compute.expressions import disguises, parameters
from tailrace.kernels.compute.expressions.expression import Expression as Expression
from tailrace.kernels.compute.expressions.kinds import MAX_DIGITS
from tailrace.kernels.compute.expressions.spelling import SHOWN_CHARACTERS, Speller, spelling_of
from tailrace.kernels.compute.expressions.spelling import shortened as shortened
from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets

MAX_CHARACTERS = 100_000
MAX_DEPTH = 150
MAX_BRACKETS = 25  # the parser takes some 25 of Python's 1,000 frames for each
_BRACKETS = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
# The parser takes any number of arguments for these, and drops some.
_ARGUMENT_COUNTS = {"log2": 1, "log10": 1, "mod": 2, "ifnull": 2, "if": 3}
_DIALECT = "duckdb"
# The parser puts these clauses around the call that they follow.
CALL_WRAPPERS = exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls
_TYPES = {
    "BOOLEAN": pa.bool_(),
    **{
        f"{prefix}{name}": pa.type_for_alias(f"{prefix.lower()}int{bits}")
        for prefix in ("", "U")
        for name, bits in (("TINYINT", 8), ("SMALLINT", 16), ("INT", 32), ("BIGINT", 64))
    },
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMPNTZ": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    **{f"TIMESTAMP_{unit.upper()}": pa.timestamp(unit) for unit in ("s", "ms", "ns")},
    "TEXT": pa.string(),
    # DuckDB's other names that the parser does not take for those above.
    **{f"UINT{bits}": pa.type_for_alias(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "INTEGRAL": pa.int32(),
    "OID": pa.int64(),
    "TIMESTAMP": pa.timestamp("us"),
    "VARCHAR": pa.string(),
    "NVARCHAR": pa.string(),
}
# A type with a size is the first of these whose own size is no less.
_SIZED_TYPES = {
    "FLOAT": {24: pa.float32(), 53: pa.float64()},
    "TIMESTAMPNTZ": {3 * k: pa.timestamp(unit) for k, unit in enumerate(("s", "ms", "us", "ns"))},
}


def parse(text: str) -> exp.Expr:
    """Parses an expression. Do not change the tree, since an `Expression` returns its own."""
    if isinstance(text, parameters.SqlWithValues):
        return _parsed(str(text), is_query=False).transform(parameters.bound, text.values)
    return text.tree if isinstance(text, Expression) else _parsed(text, is_query=False)


def parse_query(text: str) -> exp.Expr:
    """Parses a whole statement, which may turn out not to be a query."""
    return _parsed(text, is_query=True)


def _parsed(text: str, is_query: bool) -> exp.Expr:
    article, noun = ("a", "query") if is_query else ("an", "expression")
    if not isinstance(text, str):
        raise UsageError(f"{article} {noun} must be SQL text; got {text!r}")
    if len(text) > MAX_CHARACTERS:
        raise UsageError(
            f"{article} {noun} may have {MAX_CHARACTERS:,} characters; got {len(text):,}"
        )
    dialect = sqlglot.Dialect.get_or_raise(_DIALECT)
    try:
        text, tokens = disguises.tokenized(dialect, text)
        while is_query and tokens and tokens[-1].token_type is TokenType.SEMICOLON:
            tokens.pop()
        levels = itertools.accumulate(_BRACKETS.get(token.token_type, 0) for token in tokens)
        if max(levels, default=0) > MAX_BRACKETS:
            raise UsageError(f"{shortened(text)!r} nests over {MAX_BRACKETS} brackets or CASEs")
        _check_arguments(tokens)
        parser = dialect.parser()
        calls = disguises.find_calls(tokens, parser.FUNC_TOKENS)
        speller = Speller(text, tokens, calls)
        disguises.disguise_intervals(tokens)
        disguises.mark_calls(tokens, parser.TYPE_TOKENS)
        disguises.disguise_names(tokens, calls, parser.TYPE_TOKENS)
        padded = disguises.with_padded_subscripts(tokens)
        tree, *others = (
            parser.parse(padded, text)
            if is_query
            else parser.parse_into(exp.Condition, padded, text)
        )
    except ParseError as error:
        place = f" near {error.errors[0].get('highlight')!r}" if error.errors else ""
        place += f", in line {error.errors[0].get('line')}" if place and "\n" in text else ""
        shown = shortened(without_secrets(text))  # A query may name a file by its URL.
        raise UsageError(f"{shown!r} is not a SQL {noun}{place}") from None
    except (RecursionError, SqlglotError):
        tree, others = None, []
    if tree is None or others:
        raise UsageError(f"{shortened(text)!r} is not one SQL {noun}")
    _check_depth(tree, text)
    disguises.restore(tree)
    speller.note(tree)
    return tree


@functools.lru_cache(256)  # parsing is slow beside a small query, and each run asks again
def column_names(text: str) -> frozenset[str]:
    """Returns the columns that an expression mentions, as written. For `a.b` that is `a`."""
    return frozenset(column.parts[0].name for column in parse(text).find_all(exp.Column))


def unwrapped(node: exp.Expr) -> exp.Expr:
    """Returns a call without its FILTER, WITHIN GROUP, IGNORE NULLS or RESPECT NULLS."""
    while isinstance(node, CALL_WRAPPERS):
        node = node.this
    return node


def arguments_of(call: exp.Expr) -> list[exp.Expr]:
    """Returns a call's arguments in the order in which they were written."""
    found = (call.args.get(name) for name in call.arg_types)
    items = (item for value in found for item in (value if isinstance(value, list) else [value]))
    return [
        item for item in items if isinstance(item, exp.Expr) and type(item) is not exp.Identifier
    ]


def named_type(node: exp.DataType) -> pa.DataType:
    name, sizes = node.this.name, [parameter.name for parameter in node.expressions]
    if name == "USERDEFINED":
        name = node.text("kind").upper()
    if name in _SIZED_TYPES and len(sizes) == 1 and sizes[0].isdecimal():
        for most, kind in _SIZED_TYPES[name].items():
            if int(sizes[0]) <= most:
                return kind
    elif name == "DECIMAL" and len(sizes) <= 2 and all(size.isdecimal() for size in sizes):
        precision, fraction, *_ = *map(int, sizes or ("18", "3")), 0
        if 1 <= precision <= MAX_DIGITS and fraction <= precision:
            return pa.decimal128(precision, fraction)
    elif name in _TYPES and (not sizes or _TYPES[name] == pa.string()):  # DuckDB ignores a length
        return _TYPES[name]
    written = spelling_of(node.parent) if node.parent else None
    if written:
        raise UsageError(
            f"in `{written.text}`, the type is not supported; docs/sql.md lists what is"
        )
    raise UsageError(f"the type {shortened(node.sql(_DIALECT))} is not supported")


def parse_type(text: str) -> pa.DataType:
    try:
        return named_type(exp.DataType.build(text[:SHOWN_CHARACTERS], _DIALECT))
    except (SqlglotError, ValueError) as error:
        cause = error if isinstance(error, UsageError) else f"{shortened(text)!r} is not a SQL type"
        raise UsageError(str(cause)) from None


def shown(tree: exp.Expr) -> str:
    """Returns a node as the user wrote it or, if Tailrace made it, as sqlglot prints it."""
    if spelling := spelling_of(tree):
        return spelling.text
    try:
        return shortened(tree.sql(_DIALECT, comments=False, unsupported_level=ErrorLevel.IGNORE))
    except RecursionError:
        return "the expression"


def _check_arguments(tokens: Sequence[Token]) -> None:
    calls: list[tuple[str, int]] = []
    for before, token in itertools.pairwise([tokens[0], *tokens] if tokens else []):
        if token.token_type is TokenType.L_PAREN:
            calls.append((before.text.lower(), 1))
        elif calls and token.token_type in (TokenType.COMMA, TokenType.R_PAREN):
            name, count = calls.pop()
            if token.token_type is TokenType.COMMA:
                calls.append((name, count + 1))
            elif _ARGUMENT_COUNTS.get(name, count) != count:
                raise UsageError(f"{name.upper()} cannot take {count} arguments")


def _check_depth(tree: exp.Expr, text: str) -> None:
    """Refuses a tree that is too deep. A chain of ANDs, or of ORs, counts as one level."""
    waiting = [(tree, 1)]
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise UsageError(f"{shortened(text)!r} is nested more than {MAX_DEPTH} deep")
        for child in node.iter_expressions():
            is_chain = isinstance(node, exp.Connector) and type(child) is type(node)
            waiting.append((child, depth + (not is_chain)))
