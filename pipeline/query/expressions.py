"""The expressions of one SELECT: resolving their names, and joining in their subqueries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from sqlglot import exp

from tailrace.kernels.compute.expressions import parameters, sql
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.query import syntax, trees
from tailrace.pipeline.query.nodes import NameMaker, Node
from tailrace.pipeline.query.scope import Entry, Scope
from tailrace.pipeline.query.subqueries import Subquery, attach

# An alias may be used in the next one several times, so a short query can stand for a vast tree.
MAX_NODES = 50_000
# While names are resolved, a subquery is replaced by a call named with this and its number.
_SUBQUERY = "\0subquery "


class Bound(NamedTuple):
    """A relation, and what the query calls its columns."""

    node: Node
    entries: Sequence[Entry]


class Queries(Protocol):
    """The binder of a whole statement, as its parts see it."""

    make: NameMaker
    parameters: Mapping[str, Any]

    def query(self, tree: exp.Expr, outer: Scope | None) -> Bound: ...

    def table(self, tree: exp.Table) -> Bound: ...


class Expressions:
    """Resolves the expressions of one SELECT.

    `resolved` puts the plan's column names in place of the user's, and a call in place of each
    subquery. `attached` later joins the subqueries to a relation, and replaces those calls.
    """

    def __init__(
        self, queries: Queries, scope: Scope, windows: Mapping[str, exp.Window] = {}
    ) -> None:
        self.aliases: dict[str, exp.Expr] = {}  # the select list's, by lower-case name
        self._queries, self._scope, self._windows = queries, scope, windows
        self._subqueries: list[Subquery] = []
        self._attached: dict[str, exp.Expr] = {}

    def resolved(self, tree: exp.Expr, preferred: Mapping[str, exp.Expr] = {}) -> exp.Expr:
        """Resolves each name as a column of FROM, or else an alias, or else an outer column.

        Outside aggregates, the `preferred` aliases come first.
        """

        def replace(node: exp.Expr) -> exp.Expr | None:
            if isinstance(node, exp.Column):
                return self._column(node, preferred)
            if preferred and syntax.is_aggregate(node):
                return self.resolved(node)
            return self._special(node, preferred)

        found = trees.rewritten(tree, replace)
        if self.aliases and sum(1 for _ in found.walk()) > MAX_NODES:
            raise UsageError(f"with its aliases, an expression may have {MAX_NODES:,} parts")
        return found

    def conditions(self, tree: exp.Expr, preferred: Mapping[str, exp.Expr] = {}) -> list[exp.Expr]:
        """Resolves a clause's AND-ed conditions. They only drop rows, so null counts as false."""
        found = []
        for part in trees.conjuncts(tree):
            test = _as_in(part)
            found.append(
                self._in(test, "in", preferred) if test else self.resolved(part, preferred)
            )
        return found

    def has_subquery(self, tree: exp.Expr) -> bool:
        return any(map(_number_of, tree.find_all(exp.Anonymous)))

    def needs(self, tree: exp.Expr) -> frozenset[str]:
        """Returns the columns, of this query or an outer one, that the tree's subqueries use."""
        numbers = filter(None, map(_number_of, tree.find_all(exp.Anonymous)))
        return frozenset().union(*(self._subqueries[k - 1].node.free for k in numbers))

    def attached(self, node: Node, given: Sequence[exp.Expr]) -> tuple[Node, list[exp.Expr]]:
        """Joins the trees' subqueries to the relation. Returns it, and the trees without them."""

        def replace(call: exp.Expr) -> exp.Expr | None:
            nonlocal node
            if not (number := _number_of(call)):
                return None
            value = self._attached.get(call.name)
            if value is None or not trees.names_in(value) <= {*node.columns, *node.free}:
                operands = [trees.rewritten(tree, replace) for tree in call.expressions]
                node, value = attach(
                    node, self._subqueries[number - 1], operands, self._queries.make
                )
                self._attached[call.name] = value
            return trees.operand(value)

        found = [trees.rewritten(t, replace) if self.has_subquery(t) else t for t in given]
        return node, found

    def _column(self, node: exp.Column, preferred: Mapping[str, exp.Expr]) -> exp.Expr:
        if node.is_star:
            raise syntax.unsupported(f"`{sql.shown(node)}` within an expression")
        parts, scope = [part.name for part in node.parts], self._scope
        alias = preferred.get(parts[0].lower()) if len(parts) == 1 else None
        found = None if alias else scope.find(parts)
        if not found and (alias := alias or self.aliases.get(parts[0].lower())):
            return _with_fields(trees.operand(alias), parts[1:])
        while not found and scope.outer:
            scope = scope.outer
            found = scope.find(parts)
        if not found:
            raise self._scope.absence(parts)
        column = trees.column(found[0].column)
        column.meta.update(node.meta)
        return _with_fields(column, found[1])

    def _special(self, node: exp.Expr, preferred: Mapping[str, exp.Expr]) -> exp.Expr | None:
        if test := _as_in(node):
            return self._in(test, "sql in", preferred)
        match node:
            case exp.Placeholder():
                return parameters.bound(node, self._queries.parameters)
            case exp.Window() if node.args.get("alias"):
                return self.resolved(syntax.spelt_out(node, self._windows), preferred)
            case exp.Exists():
                return self._subquery("exists", node.this, [], None)
            case exp.Query():
                return self._subquery("scalar", node, [], 1)
            case exp.Any() | exp.All():
                raise syntax.unsupported(f"{node.key.upper()}, other than `= ANY (SELECT ...)`,")
            case exp.Columns() | exp.Unnest() | exp.Explode():
                raise syntax.unsupported("COLUMNS" if isinstance(node, exp.Columns) else "UNNEST")
        return None

    def _in(
        self, test: tuple[exp.Expr, exp.Expr], kind: Any, preferred: Mapping[str, exp.Expr]
    ) -> exp.Expr:
        subject, query = trees.bare(test[0]), test[1]
        operands = subject.expressions if isinstance(subject, exp.Tuple) else [subject]
        if len(operands) > 1 and kind != "in":
            raise syntax.unsupported("IN with several columns, except as a condition of its own,")
        resolved = [self.resolved(operand, preferred) for operand in operands]
        return self._subquery(kind, query, resolved, len(operands))

    def _subquery(
        self, kind: Any, query: exp.Expr, operands: list[exp.Expr], width: int | None
    ) -> exp.Expr:
        node, entries = self._queries.query(query, self._scope)
        if width not in (None, len(entries)):
            raise UsageError(f"a subquery gives {len(entries)} columns where {width} is needed")
        self._subqueries.append(Subquery(kind, node, [entry.column for entry in entries]))
        return exp.Anonymous(this=f"{_SUBQUERY}{len(self._subqueries)}", expressions=operands)


def _as_in(node: exp.Expr) -> tuple[exp.Expr, exp.Expr] | None:
    """Returns the left side and the subquery, if the node is `x IN (...)` or `x = ANY (...)`."""
    if isinstance(node, exp.In) and node.args.get("query"):
        return node.this, node.args["query"]
    is_any = type(node) is exp.EQ and isinstance(node.expression, exp.Any)
    if is_any and isinstance(node.expression.this, exp.Query):
        return node.this, node.expression.this
    return None


def _number_of(node: exp.Expr) -> int | None:
    is_subquery = isinstance(node, exp.Anonymous) and node.name.startswith(_SUBQUERY)
    return int(node.name.removeprefix(_SUBQUERY)) if is_subquery else None


def _with_fields(tree: exp.Expr, fields: Sequence[str]) -> exp.Expr:
    for field in fields:
        tree = exp.Dot(this=tree, expression=exp.to_identifier(field, quoted=True))
    return tree
