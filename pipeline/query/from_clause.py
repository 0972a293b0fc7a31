"""The tables and joins of a FROM clause, as one relation."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import cast

from sqlglot import exp

from tailrace.kernels.compute.rows.join import How
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.query import nodes, syntax, trees
from tailrace.pipeline.query.expressions import Bound, Expressions, Queries
from tailrace.pipeline.query.nodes import Node
from tailrace.pipeline.query.scope import Entry, Scope
from tailrace.pipeline.query.trees import column


class FromClause:
    """Binds one FROM clause. `outer` is the scope around it, if it belongs to a subquery."""

    def __init__(self, queries: Queries, outer: Scope | None) -> None:
        self._queries, self._outer = queries, outer
        self._earlier: list[Entry] = []  # the columns of the items so far

    def bind(self, first: exp.Expr, joins: Sequence[exp.Join]) -> Bound:
        """Binds FROM's first item and its joins. A comma binds less tightly than JOIN."""
        listed = [self._noted(first)]
        for join in joins:
            syntax.require_only(join, "this", "on", "using", "side", "kind", "method")
            right = self._noted(join.this)
            if any(value for part, value in join.args.items() if part != "this"):
                listed[-1] = self._joined(listed[-1], right, join)
            else:
                listed.append(right)
        node = functools.reduce(
            lambda a, b: nodes.Join(a, b, "inner"), (each.node for each in listed)
        )
        return Bound(node, [entry for each in listed for entry in each.entries])

    def _noted(self, tree: exp.Expr) -> Bound:
        before = list(self._earlier)
        found = self._item(tree)
        self._earlier = [*before, *found.entries]
        return found

    def _item(self, tree: exp.Expr) -> Bound:
        if joins := tree.args.get("joins"):
            first = tree.copy()
            first.set("joins", None)
            return self.bind(first, joins)
        if isinstance(tree, exp.Table):
            syntax.require_only(tree, "this", "alias")
            return aliased(self._queries.table(tree), tree.args.get("alias"))
        if not isinstance(tree, exp.Subquery):
            raise syntax.unsupported(f"{syntax.word_for(tree)} in FROM")
        inner = tree.this
        if isinstance(inner, exp.Table) or (isinstance(inner, exp.Subquery) and _is_item(inner)):
            syntax.require_only(tree, "this", "alias")
            return aliased(self._item(inner), tree.args.get("alias"))
        found = self._queries.query(tree, Scope(self._earlier, self._outer))
        if not found.node.free.isdisjoint(entry.column for entry in self._earlier):
            raise syntax.unsupported("a subquery in FROM that uses a table beside it (LATERAL)")
        return aliased(found, tree.args.get("alias"))

    def _joined(self, left: Bound, right: Bound, join: exp.Join) -> Bound:
        side, kind = join.side.lower(), join.kind.lower()
        is_known = kind in ("", "inner", "outer", "cross") or (
            kind in ("semi", "anti") and not side
        )
        if join.method not in ("", "NATURAL") or not is_known:
            words = filter(None, (join.method, join.side, join.kind, "JOIN"))
            raise syntax.unsupported(" ".join(words))
        how = side or (kind if kind in ("semi", "anti") else "inner")
        pairs = self._using(left, right, join)
        conditions = [trees.equal(column(a.column), column(b.column)) for a, b in pairs]
        sides, entries = [left.node, right.node], [*left.entries, *right.entries]
        if on := join.args.get("on"):
            expressions = Expressions(self._queries, Scope(entries, self._outer))
            conditions = [syntax.require_plain(c, "ON") for c in expressions.conditions(on)]
            if how == "inner":
                crossed = nodes.Join(left.node, right.node, "inner")
                return Bound(where(crossed, conditions, expressions), entries)
            conditions = [_attached(sides, c, expressions) for c in conditions]
        if how in ("semi", "anti"):
            return Bound(nodes.Join(sides[0], sides[1], cast(How, how), conditions), left.entries)
        node = self._paired(sides[0], sides[1], how, conditions)
        for ours, theirs in pairs:
            merged = ours.column if how in ("inner", "left") else theirs.column
            if how == "full":
                merged, ends = self._queries.make(ours.name), (ours.column, theirs.column)
                node = nodes.Derive(node, {merged: trees.coalesce(*map(column, ends))})
            entries[entries.index(theirs)] = theirs._replace(is_hidden=True)
            if merged != ours.column:
                place = entries.index(ours)
                entries[place] = ours._replace(is_hidden=True)
                entries.insert(place, Entry(None, ours.name, merged))
        return Bound(node, entries)

    def _paired(self, left: Node, right: Node, how: str, conditions: list[exp.Expr]) -> Node:
        if how == "inner":
            return nodes.filtered(nodes.Join(left, right, "inner"), conditions)
        if how != "full":
            kept, other = (left, right) if how == "left" else (right, left)
            return nodes.Join(kept, other, "left", conditions)
        # A full join is a left join, followed by the right side's rows that have no match.
        left, right = nodes.shared(left), nodes.shared(right)
        unmatched = nodes.Join(right, left, "anti", conditions)
        padded = nodes.Join(unmatched, nodes.Limit(left, 0, 0), "left")
        return nodes.Union([nodes.Join(left, right, "left", conditions), padded])

    def _using(self, left: Bound, right: Bound, join: exp.Join) -> list[tuple[Entry, Entry]]:
        scopes = Scope(left.entries, None), Scope(right.entries, None)
        names = [each.name for each in join.args.get("using") or ()]
        if join.method:
            shown = (entry.name for entry in left.entries if not entry.is_hidden)
            if not (names := [name for name in shown if scopes[1].find([name])]):
                raise UsageError("the sides of a NATURAL JOIN have no column in common")
        pairs = []
        for name in {name.lower(): name for name in names}.values():
            ours, theirs = (scope.find([name]) for scope in scopes)
            if not (ours and theirs):
                raise UsageError(f"USING: the {'right' if ours else 'left'} side has no {name!r}")
            pairs.append((ours[0], theirs[0]))
        return pairs


def where(node: Node, conditions: Sequence[exp.Expr], expressions: Expressions) -> Node:
    """Filters a relation. Conditions with subqueries come last, so those join fewer rows."""
    node = nodes.filtered(node, [c for c in conditions if not expressions.has_subquery(c)])
    for condition in filter(expressions.has_subquery, conditions):
        node = nodes.Filter(*expressions.attached(node, [condition]))
    return node


def aliased(bound: Bound, alias: exp.TableAlias | None) -> Bound:
    if alias is None:
        return bound
    entries = [entry for entry in bound.entries if not entry.is_hidden]
    names = [each.name for each in alias.columns]
    if len(names) > len(entries):
        raise UsageError(f"{alias.name} is given {len(names)} names for {len(entries)} columns")
    names += [entry.name for entry in entries[len(names) :]]
    pairs = zip(names, entries, strict=True)
    return Bound(bound.node, [Entry(alias.name, name, entry.column) for name, entry in pairs])


def _is_item(tree: exp.Subquery) -> bool:
    """Whether what stands in brackets is a part of FROM, and not a query."""
    return bool(tree.args.get("joins") or tree.args.get("alias")) or (
        isinstance(tree.this, exp.Table)
        or (isinstance(tree.this, exp.Subquery) and _is_item(tree.this))
    )


def _attached(sides: list[Node], condition: exp.Expr, expressions: Expressions) -> exp.Expr:
    """Joins the subqueries of an outer join's condition to the side that they depend on."""
    if not expressions.has_subquery(condition):
        return condition
    calls = (c for c in condition.find_all(exp.Anonymous) if expressions.has_subquery(c))
    used = expressions.needs(condition) | trees.names_in(*calls)
    touched = [k for k, side in enumerate(sides) if not used.isdisjoint(side.columns)]
    if len(touched) > 1:
        raise syntax.unsupported("a subquery that depends on both sides of an outer join's ON")
    k = touched[0] if touched else 1
    sides[k], (found,) = expressions.attached(sides[k], [condition])
    return found
