"""Text to sqlglot's tree, within limits."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence

import pyarrow as pa
import sqlglot
from sqlglot import ErrorLevel, Token, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from tailrace.kernels.compute.expressions.functions import AS_WRITTEN
from tailrace.kernels.compute.expressions.kinds import MAX_DIGITS
from tailrace.kernels.errors import UsageError

MAX_CHARACTERS = 100_000
MAX_DEPTH = 150
MAX_BRACKETS = 25  # the parser takes some 25 of Python's 1,000 frames for each
_BRACKETS = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
# The parser takes any number of arguments for these, and drops some.
_ARGUMENT_COUNTS = {"log2": 1, "log10": 1, "mod": 2, "ifnull": 2, "if": 3}
_DIALECT = "duckdb"
_SHOWN_CHARACTERS = 80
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
}


def parse(text: str) -> exp.Expr:
    if not isinstance(text, str):
        raise UsageError(f"an expression must be SQL text; got {text!r}")
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"an expression may have {MAX_CHARACTERS:,} characters; got {len(text):,}")
    dialect = sqlglot.Dialect.get_or_raise(_DIALECT)
    try:
        tokens = dialect.tokenize(text)
        levels = itertools.accumulate(_BRACKETS.get(token.token_type, 0) for token in tokens)
        if max(levels, default=0) > MAX_BRACKETS:
            raise UsageError(f"{shortened(text)!r} nests over {MAX_BRACKETS} brackets or CASEs")
        _check_arguments(tokens)
        parser = _parser_class()(dialect=dialect)
        _mark_calls(tokens, parser.TYPE_TOKENS)
        tree, *others = parser.parse_into(exp.Condition, tokens, text)
    except ParseError as error:
        place = f" near {error.errors[0].get('highlight')!r}" if error.errors else ""
        raise UsageError(f"{shortened(text)!r} is not a SQL expression{place}") from None
    except (RecursionError, SqlglotError):
        tree, others = None, []
    if tree is None or others:
        raise UsageError(f"{shortened(text)!r} is not one SQL expression")
    _check_depth(tree, text)
    return tree


@functools.cache
def _parser_class() -> type[sqlglot.Parser]:
    """DuckDB's parser, but one that knows nothing of the calls that are to stay as written."""
    known = type(sqlglot.Dialect.get_or_raise(_DIALECT).parser())
    tables = {
        table: {k: v for k, v in getattr(known, table).items() if k.lower() not in AS_WRITTEN}
        for table in ("FUNCTIONS", "FUNCTION_PARSERS")
    }
    return type("Parser", (known,), tables)


def column_names(text: str) -> set[str]:
    """The names that an expression mentions, as they are spelt there."""
    return {column.name for column in parse(text).find_all(exp.Column)}


def named_type(node: exp.DataType) -> pa.DataType:
    name, sizes = node.this.name, [parameter.name for parameter in node.expressions]
    if name == "DECIMAL" and len(sizes) <= 2 and all(size.isdecimal() for size in sizes):
        precision, fraction, *_ = *map(int, sizes or ("18", "3")), 0
        if 1 <= precision <= MAX_DIGITS and fraction <= precision:
            return pa.decimal128(precision, fraction)
    elif name in _TYPES and not sizes:
        return _TYPES[name]
    raise UsageError(f"the type {shown(node)} is not supported")


def parse_type(text: str) -> pa.DataType:
    try:
        return named_type(exp.DataType.build(text[:_SHOWN_CHARACTERS], _DIALECT))
    except (SqlglotError, ValueError) as error:
        cause = error if isinstance(error, UsageError) else f"{shortened(text)!r} is not a SQL type"
        raise UsageError(str(cause)) from None


def shown(tree: exp.Expr) -> str:
    try:
        return shortened(tree.sql(_DIALECT, comments=False, unsupported_level=ErrorLevel.IGNORE))
    except RecursionError:
        return "the expression"


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."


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


def _mark_calls(tokens: Sequence[Token], types: Collection[TokenType]) -> None:
    """Makes a plain name of a type's, where brackets within its brackets show it to be a call.

    The parser would try it as a type first, so each level of `date(date(...))` doubled its time.
    """
    opened: list[Token] = []  # the token before each bracket that is open
    for before, token in itertools.pairwise(tokens):
        if token.token_type in (TokenType.L_PAREN, TokenType.L_BRACKET):
            if opened and opened[-1].token_type in types:
                opened[-1].token_type = TokenType.VAR
            opened.append(before)
        elif opened and token.token_type in (TokenType.R_PAREN, TokenType.R_BRACKET):
            opened.pop()


def _check_depth(tree: exp.Expr, text: str) -> None:
    """A chain of ANDs, or of ORs, is one level."""
    waiting = [(tree, 1)]
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise UsageError(f"{shortened(text)!r} is nested more than {MAX_DEPTH} deep")
        for child in node.iter_expressions():
            is_chain = isinstance(node, exp.Connector) and type(child) is type(node)
            waiting.append((child, depth + (not is_chain)))
