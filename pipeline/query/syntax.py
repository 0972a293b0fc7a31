"""Reading the clauses of sqlglot's tree, and refusing by name those that are not supported."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.aggregate.calls import is_call
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.sql import unwrapped
from tailrace.kernels.errors import UsageError

# These are SQL's words for the parts of sqlglot's nodes that have other names.
_WORDS = {
    "sample": "SAMPLE",
    "pivots": "PIVOT",
    "laterals": "LATERAL",
    "by_name": "UNION BY NAME",
    "db": "a schema before a table's name",
    "catalog": "a catalog before a table's name",
    "locks": "FOR UPDATE",
    "into": "SELECT INTO",
    "on": "DISTINCT ON",
    "rename": "* RENAME",
    "ilike": "* LIKE",
    "percent": "LIMIT with a percentage",
    "with_ties": "WITH TIES",
    "recursive": "WITH RECURSIVE",
    "when": "AT",
    "ordinality": "WITH ORDINALITY",
    "match_condition": "ASOF JOIN",
    "with_fill": "WITH FILL",
}
_KINDS: dict[type, str] = {
    exp.GroupingSets: "GROUPING SETS",
    exp.TableSample: "SAMPLE",
    exp.Columns: "COLUMNS",
}


def unsupported(what: str) -> UsageError:
    return UsageError(f"{what} is not supported; docs/queries.md lists what is")


def word_for(node: exp.Expr) -> str:
    if isinstance(node, exp.Command):
        return node.name.upper()
    return _KINDS.get(type(node), node.key.upper())


def require_only(node: exp.Expr | None, *parts: str) -> None:
    """Refuses a node that has any other part, so that none is ever silently left out."""
    for name, value in node.args.items() if node else ():
        if value and name not in parts:
            raise unsupported(_WORDS.get(name, name.rstrip("_").replace("_", " ").upper()))


def is_aggregate(node: exp.Expr) -> bool:
    """Whether the node is a whole call of an aggregate, and not part of a window function."""
    if not is_call(node):
        return False
    outer = node
    while outer.parent is not None and outer.arg_key == "this":
        if isinstance(outer.parent, exp.Window):
            return False
        if unwrapped(outer.parent) is not unwrapped(node):
            break
        outer = outer.parent
    return True


def has_aggregate(tree: exp.Expr) -> bool:
    return any(map(is_aggregate, tree.walk()))


def require_plain(tree: exp.Expr, place: str, may_aggregate: bool = False) -> exp.Expr:
    if tree.find(exp.Window):
        raise UsageError(f"a window function cannot be in {place}; got `{sql.shown(tree)}`")
    if not may_aggregate and has_aggregate(tree):
        raise UsageError(f"an aggregate cannot be in {place}; got `{sql.shown(tree)}`")
    return tree


def is_all(tree: exp.Expr) -> bool:
    """Whether the tree is the word ALL, as after ORDER BY or LIMIT."""
    return isinstance(tree, exp.Var) and tree.name.upper() == "ALL"


def position(tree: exp.Expr, count: int, place: str) -> int | None:
    """Returns the place in the select list that a number stands for, or None for no constant."""
    if isinstance(tree, exp.Placeholder):
        raise UsageError(f"{place} cannot take ${tree.name}: a parameter is a value, not a column")
    if not isinstance(tree, exp.Literal):
        return None
    if tree.is_string or not tree.name.isdecimal() or not 1 <= int(tree.name[:20]) <= count:
        raise UsageError(f"a constant in {place} must be from 1 to {count}; got {sql.shown(tree)}")
    return int(tree.name) - 1


def row_count(tree: exp.Expr, place: str) -> int | None:
    """Returns the value of a LIMIT or an OFFSET, or None for no limit."""
    if is_all(tree):
        return None
    binder = Binder(pa.schema([]))
    term = binder.bind(tree)
    value, kind = binder.builder.value(term), binder.builder.type(term)
    if binder.builder.is_literal(term) and value is None:
        return None
    if not (pa.types.is_integer(kind) and value is not None and 0 <= value < 2**62):
        raise UsageError(f"{place} must be a whole number from 0; got `{sql.shown(tree)}`")
    return int(value)


def spelt_out(window: exp.Window, named: Mapping[str, exp.Window]) -> exp.Window:
    """Returns a copy of a window, with the clauses of the named window that it builds on."""
    window, seen = window.copy(), set[str]()
    while base := window.args.pop("alias", None):
        name = base.name.lower()
        if name not in named or name in seen:
            raise UsageError(f"no WINDOW clause defines {base.name!r}")
        seen.add(name)
        for part, value in named[name].copy().args.items():
            if value and part != "this":
                if window.args.get(part) and part != "over":
                    raise UsageError(f"a window cannot replace a clause of {base.name!r}")
                window.set(part, value)
    return window
