"""Turns the subqueries in expressions into joins.

If a subquery depends on the outer query only through some of its conditions, those become the
join's. Any other gets a *domain*, the distinct values of the outer columns that it uses, as a table
of its own. It is then computed for all of them at once, and joined back by those values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlglot import exp

from tailrace.kernels.compute.aggregate.calls import find_calls
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.rows.join import How
from tailrace.pipeline.query import nodes, trees
from tailrace.pipeline.query.nodes import NameMaker, Node
from tailrace.pipeline.query.syntax import unsupported
from tailrace.pipeline.query.trees import column

_Pulled = tuple[Node, list[exp.Expr]]


class Subquery(NamedTuple):
    """A subquery of an expression. `in` gives false where SQL's IN is null; `sql in` does not."""

    kind: Literal["scalar", "exists", "in", "sql in"]
    node: Node
    columns: Sequence[str]  # its select list


def attach(
    outer: Node, subquery: Subquery, operands: Sequence[exp.Expr], make: NameMaker
) -> tuple[Node, exp.Expr]:
    """Joins a subquery to the outer relation. Returns that, and an expression for its value."""
    kind, node, columns = subquery
    if found := _of_one_row(outer, subquery, operands, make):
        return found
    if kind == "scalar":
        return _joined(outer, node, "single", [], None, make), column(columns[0])
    if kind == "sql in":
        return _with_nulls(outer, subquery, operands[0], make)
    mark = make("found")
    tests = [trees.equal(x, column(name)) for x, name in zip(operands, columns, strict=False)]
    return _joined(outer, node, "mark", tests, mark, make), column(mark)


def _with_nulls(
    outer: Node, subquery: Subquery, operand: exp.Expr, make: NameMaker
) -> tuple[Node, exp.Expr]:
    """Joins SQL's IN.

    Without a match it is null if the subquery has rows and either side a null.
    """
    (name,), has_null = subquery.columns, make("has_null")
    rows = nodes.shared(subquery.node)
    outer, is_found = attach(outer, Subquery("in", rows, [name]), [operand], make)
    summary = nodes.Aggregate(rows, {has_null: exp.Max(this=trees.is_null(column(name)))}, [])
    outer, either = attach(outer, Subquery("scalar", summary, [has_null]), [], make)
    is_unknown = trees.any_of([either, trees.is_null(operand)])
    arms = (is_found, exp.true()), (trees.is_null(either), exp.false()), (is_unknown, exp.Null())
    return outer, trees.case(*arms, otherwise=exp.false())


def _of_one_row(
    outer: Node, subquery: Subquery, operands: Sequence[exp.Expr], make: NameMaker
) -> tuple[Node, exp.Expr] | None:
    """Joins a correlated aggregate without GROUP BY, which has a row even where nothing matches.

    Only the aggregate is joined. Whatever the subquery does with its row is then computed on the
    outer relation. For any other subquery, this returns None.
    """
    kind, node, columns = subquery
    names, later = frozenset(outer.columns), list[nodes.Unary]()
    while isinstance(node, nodes.Keep | nodes.Derive | nodes.Filter):
        later.append(node)
        node = node.child
    if not (isinstance(node, nodes.Aggregate) and not node.keys and node.free & names):
        return None
    if len(operands) > 1 or not (pulled := _grouped(node, names, make)):
        return None
    outer = _with_empty_counts(nodes.Join(outer, pulled[0], "left", pulled[1]), node)
    tests: list[exp.Expr] = []
    for step in reversed(later):
        if isinstance(step, nodes.Filter):
            tests += step.conditions
        elif isinstance(step, nodes.Keep):
            added = {new: column(old) for new, old in step.names.items() if new != old}
            outer = nodes.Derive(outer, added)
        else:
            outer = step.with_children(outer)
    value: exp.Expr = exp.true() if kind == "exists" else column(columns[0])
    value = trees.equal(operands[0], value) if operands else value
    otherwise = None if kind == "scalar" else exp.false()
    return outer, trees.case((trees.all_of(tests), value), otherwise=otherwise) if tests else value


def _with_empty_counts(joined: Node, aggregate: nodes.Aggregate) -> Node:
    """Turns each count back to 0 where an outer join has left a null for no rows."""
    counts = [
        name
        for name, call in aggregate.values.items()
        if find_calls(call, sql.shown(call))[0].function == "count"
    ]
    zero = exp.Literal.number(0)
    return nodes.Derive(joined, {name: trees.coalesce(column(name), zero) for name in counts})


def _joined(
    outer: Node, node: Node, how: How, tests: list[exp.Expr], mark: str | None, make: NameMaker
) -> Node:
    if pulled := _pulled(node, frozenset(outer.columns), make):
        return nodes.Join(outer, pulled[0], how, [*pulled[1], *tests], mark)
    names = [name for name in outer.columns if name in node.free]
    outer = nodes.shared(outer)
    domain = _Domain(nodes.shared(nodes.Distinct(nodes.only(outer, names))), names, make)
    right, same = domain.apart(node)
    return nodes.Join(outer, right, how, [*same, *tests], mark)


def _pulled(node: Node, outer: frozenset[str], make: NameMaker) -> _Pulled | None:
    """Lifts out a relation's conditions on the `outer` columns, or returns None if it cannot.

    The result is the relation without those conditions, and the conditions.
    """
    if not node.free & outer:
        return node, []
    if isinstance(node, nodes.Aggregate):
        return _grouped(node, outer, make) if node.keys else None
    if isinstance(node, nodes.Filter):
        if not (found := _pulled(node.child, outer, make)):
            return None
        own = [c for condition in node.conditions for c in trees.factored(condition)]
        kept = [c for c in own if not trees.names_in(c) & outer]
        return nodes.filtered(found[0], kept), found[1] + [
            c for c in own if trees.names_in(c) & outer
        ]
    if node.uses & outer or not isinstance(
        node, nodes.Derive | nodes.Keep | nodes.Sort | nodes.Join
    ):
        return None
    is_outer_join = isinstance(node, nodes.Join) and node.how != "inner"
    if is_outer_join and node.children[1].free & outer:
        return None
    parts = [found for child in node.children if (found := _pulled(child, outer, make))]
    if len(parts) < len(node.children):
        return None
    conditions = [condition for _, own in parts for condition in own]
    node = node.with_children(*(child for child, _ in parts))
    if not isinstance(node, nodes.Keep):
        return node, conditions
    # The same relation may be read in another place, so what it exposes anew gets new names.
    used = {name: make(name) for name in node.child.columns if name in trees.names_in(*conditions)}
    names = {**node.names, **{new: old for old, new in used.items()}}
    return nodes.Keep(node.child, names), [trees.renamed(c, used) for c in conditions]


def _grouped(node: nodes.Aggregate, outer: frozenset[str], make: NameMaker) -> _Pulled | None:
    """Lifts equalities with outer columns out of an aggregate, by grouping by their other sides."""
    found = None if node.uses & outer else _pulled(node.child, outer, make)
    if not found:
        return None
    (child, conditions), on_outer = found, []
    pairs = []
    for condition in conditions:
        if pair := trees.sides(condition, child.columns):
            pairs.append((*pair, isinstance(trees.bare(condition), exp.NullSafeEQ)))
        elif trees.names_in(condition) & set(child.columns):
            return None
        else:
            on_outer.append(condition)
    keys = {make(trees.name_of(ours) or "key"): ours for ours, _, _ in pairs}
    tests = [trees.equal(column(key), *pair[1:]) for key, pair in zip(keys, pairs, strict=True)]
    grouped = nodes.Aggregate(nodes.Derive(child, keys), node.values, [*node.keys, *keys])
    return grouped, [*tests, *on_outer]


class _Domain:
    """Removes a relation's free columns, by computing it for each of their distinct `values`."""

    def __init__(self, values: Node, names: Sequence[str], make: NameMaker) -> None:
        self._values, self._names, self._make = values, names, make

    def apart(self, node: Node) -> _Pulled:
        """Returns the relation with the domain's columns renamed, and conditions to rejoin it."""
        return self._renamed(self._within(node))

    def _renamed(self, node: Node) -> _Pulled:
        new = {name: self._make(name) for name in self._names}
        tests = [trees.equal(column(a), column(b), is_null_safe=True) for a, b in new.items()]
        return nodes.Keep(node, {new.get(name, name): name for name in node.columns}), tests

    def _within(self, node: Node) -> Node:
        names = self._names
        if node.free.isdisjoint(names):
            return nodes.Join(node, self._values, "inner")
        match node:
            case nodes.Join() if not node.right.free.isdisjoint(names):
                right, same = self.apart(node.right)
                left, conditions = self._within(node.left), [*node.conditions, *same]
                joined = dataclasses.replace(node, left=left, right=right, conditions=conditions)
                return nodes.only(joined, [*node.columns, *names])
            case nodes.Join():
                return node.with_children(self._within(node.left), node.right)
            case nodes.Keep():
                return nodes.Keep(self._within(node.child), {**node.names, **{n: n for n in names}})
            case nodes.Aggregate():
                return self._aggregate(node)
            case nodes.Window():
                values = {name: self._partitioned(call) for name, call in node.values.items()}
                return nodes.Window(self._within(node.child), values)
            case nodes.Limit():
                return self._limit(node)
        return node.with_children(*map(self._within, node.children))

    def _aggregate(self, node: nodes.Aggregate) -> Node:
        keys = [*node.keys, *self._names]
        grouped = nodes.Aggregate(self._within(node.child), node.values, keys)
        if node.keys:
            return grouped
        right, same = self._renamed(grouped)
        joined = _with_empty_counts(nodes.Join(self._values, right, "left", same), node)
        return nodes.only(joined, [*node.columns, *self._names])

    def _limit(self, node: nodes.Limit) -> Node:
        child, place = node.child, self._make("place")
        terms = child.terms if isinstance(child, nodes.Sort) else []
        call = exp.Window(this=exp.RowNumber(), order=nodes.ordered(terms) if terms else None)
        rows = self._within(child.child if isinstance(child, nodes.Sort) else child)
        numbered = nodes.Window(rows, {place: self._partitioned(call)})
        last = node.offset + (2**62 if node.count is None else node.count)
        low, high = map(exp.Literal.number, (node.offset + 1, last))
        test = exp.Between(this=column(place), low=low, high=high)
        return nodes.only(nodes.Filter(numbered, [test]), rows.columns)

    def _partitioned(self, call: exp.Expr) -> exp.Expr:
        call = call.copy()
        call.set(
            "partition_by", [*map(column, self._names), *(call.args.get("partition_by") or ())]
        )
        return call


def require_own_rows(call: exp.Expr, given: Node) -> None:
    """Refuses an aggregate of only outer columns, which SQL counts as the outer query's."""
    names = trees.names_in(call)
    if names and names.isdisjoint(given.columns):
        raise unsupported(f"an aggregate of an outer query's columns, such as `{sql.shown(call)}`,")
