"""Moving conditions down to the tables, and choosing the order and the sides of inner joins."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from tailrace.kernels.compute.expressions.expression import structure
from tailrace.kernels.compute.rows.join import How
from tailrace.pipeline.query import nodes, trees
from tailrace.pipeline.query.estimates import Estimates
from tailrace.pipeline.query.nodes import Node


class _Test(NamedTuple):
    """Something that only drops rows: a condition, or a semi or an anti join."""

    conditions: Sequence[exp.Expr]
    names: frozenset[str]  # the columns that it needs of the tested rows
    right: Node | None = None
    how: How = "semi"

    @classmethod
    def of(cls, condition: exp.Expr) -> _Test:
        return cls([condition], trees.names_in(condition))


class Optimiser:
    """Rewrites one query's relations so that they give the same rows with less work."""

    def __init__(self, root: Node, estimates: Estimates) -> None:
        self._root, self._estimates = root, estimates
        self._uses, self._shared = _count_uses(root), dict[Node, Node]()

    def optimised(self) -> Node:
        return self._pushed(self._root, [])

    def _pushed(self, node: Node, tests: list[_Test]) -> Node:
        """Returns the relation filtered by those tests, each applied as early as it can be."""
        match node:
            case nodes.Filter():
                return self._pushed(node.child, [*_tests(node.conditions), *tests])
            case nodes.Use() if self._uses[node.shared] == 1:
                return self._pushed(nodes.Keep(node.shared, node.names), tests)
            case nodes.Use():
                if node.shared not in self._shared:
                    self._shared[node.shared] = self._pushed(node.shared, [])
                return _applied(nodes.Use(self._shared[node.shared], node.names), tests)
            case nodes.Keep():
                own = (t.conditions[0] for t in tests if t.right is None)
                below = [_Test.of(trees.renamed(condition, node.names)) for condition in own]
                kept = node.with_children(self._pushed(node.child, below))
                return _applied(kept, [test for test in tests if test.right])
            case nodes.Join(how="inner"):
                return self._inner_joins(node, tests)
            case nodes.Join():
                return self._other_join(node, tests)
        below, above = _split(tests, _passing_columns(node))
        children = [self._pushed(child, below) for child in node.children]
        return _applied(node.with_children(*children), above)

    def _other_join(self, node: nodes.Join, tests: list[_Test]) -> Node:
        on_right, conditions = _split(_tests(node.conditions), frozenset(node.right.columns))
        right = self._pushed(node.right, on_right)
        own = [test.conditions[0] for test in conditions]
        how, mark = node.how, node.mark
        decisive = next((test for test in tests if mark and _polarity(test, mark)), None)
        if decisive and mark:
            how, tests = _polarity(decisive, mark) or how, [t for t in tests if t is not decisive]
        below, above = _split(tests, frozenset(node.left.columns))
        if how in ("semi", "anti"):
            test = _Test(own, trees.names_in(*own) - set(right.columns), right, how)
            found = self._pushed(node.left, [test, *below])
            found = nodes.Derive(found, {mark: exp.Boolean(this=how == "semi")}) if mark else found
            return _applied(found, above)
        left = self._pushed(node.left, below)
        return _applied(dataclasses.replace(node, left=left, right=right, conditions=own), above)

    def _inner_joins(self, node: Node, tests: list[_Test]) -> Node:
        """Orders a tree of inner joins, by always joining the two parts that give the fewest rows.

        The smaller of each pair becomes the right side, which is the one held in memory.
        """
        tests, parts = list(tests), list[Node]()
        leaves = list(_leaves(node, tests))
        joining = [t for t in tests if not any(t.names <= set(leaf.columns) for leaf in leaves)]
        last = [test for test in joining if test.right]
        for leaf in leaves:
            own, tests = _split(tests, frozenset(leaf.columns))
            # A join that must try each of a row's matches costs less once others have dropped rows.
            late = [test for test in own if test.right and not _is_lookup(test, leaf)]
            last += late
            early = [test for test in own if not any(test is other for other in late)]
            parts.append(self._pushed(leaf, [*early, *_implied(joining, leaf)]))
        waiting = [test for test in tests if test.right is None]
        while len(parts) > 1:
            best = min(self._joins(parts, waiting), key=self._cost)
            parts = [*(part for part in parts if part not in best.children), best]
            waiting = _split(waiting, frozenset(best.columns))[1]
        return _applied(parts[0], last)

    def _joins(self, parts: Sequence[Node], waiting: Sequence[_Test]) -> Iterator[nodes.Join]:
        """Yields the joins that could come next. A cross join is one only if nothing else is."""
        owners = {name: place for place, part in enumerate(parts) for name in part.columns}
        linked: dict[tuple[int, ...], list[exp.Expr]] = {}
        for test in waiting:
            places = tuple(sorted({owners[name] for name in test.names}))
            linked.setdefault(places, []).extend(test.conditions)
        pairs = [places for places in linked if len(places) == 2]
        # Failing that, parts of a condition on three or more are joined, so that it can apply.
        pairs = pairs or [pair for places in linked for pair in itertools.combinations(places, 2)]
        for pair in pairs or itertools.combinations(range(len(parts)), 2):
            sides = sorted((parts[k] for k in pair), key=self._estimates.rows, reverse=True)
            yield nodes.Join(sides[0], sides[1], "inner", linked.get(pair, []))

    def _cost(self, join: nodes.Join) -> tuple[bool, float]:
        """Ranks a join. One without an equality comes last, since it tries every pair of rows."""
        has_key = any(trees.sides(condition, join.left.columns) for condition in join.conditions)
        is_free = self._estimates.rows(join.right) == 1
        return not (has_key or is_free), self._estimates.rows(join)


def _count_uses(root: Node) -> Counter[Node]:
    uses, waiting = Counter[Node](), [root]
    while waiting:
        node = waiting.pop()
        waiting += node.children
        if isinstance(node, nodes.Use):
            uses[node.shared] += 1
            waiting += [node.shared] * (uses[node.shared] == 1)
    return uses


def _tests(conditions: Sequence[exp.Expr]) -> list[_Test]:
    return [_Test.of(part) for condition in conditions for part in trees.factored(condition)]


def _split(tests: Sequence[_Test], names: frozenset[str] | None) -> tuple[list[_Test], list[_Test]]:
    """Splits the tests into those that need only these columns, and the others."""
    fits = [names is not None and test.names <= names for test in tests]
    return list(itertools.compress(tests, fits)), [
        t for t, f in zip(tests, fits, strict=True) if not f
    ]


def _passing_columns(node: Node) -> frozenset[str] | None:
    """Returns the columns whose tests can move below the node, or None if no test can."""
    match node:
        case nodes.Aggregate() if node.keys:
            return frozenset(node.keys)
        case nodes.Derive():
            return frozenset(node.columns).difference(node.values)
        case nodes.Sort() | nodes.Distinct():
            return frozenset(node.columns)
        case nodes.Window():
            keys = (call.args.get("partition_by") or () for call in node.values.values())
            names = (frozenset(filter(None, map(trees.name_of, own))) for own in keys)
            return frozenset.intersection(*names)
    return None


def _applied(node: Node, tests: Sequence[_Test]) -> Node:
    plain = {structure(t.conditions[0]): t.conditions[0] for t in tests if t.right is None}
    node = nodes.filtered(node, list(plain.values()))
    for test in tests:
        if test.right:
            node = nodes.Join(node, test.right, test.how, test.conditions)
    return node


def _is_lookup(test: _Test, rows: Node) -> bool:
    return all(trees.sides(condition, rows.columns) for condition in test.conditions)


def _polarity(test: _Test, mark: str) -> How | None:
    """Returns "semi" if the test is just a mark join's mark, and "anti" if it is its negation."""
    if test.right or test.names != {mark}:
        return None
    condition = trees.bare(test.conditions[0])
    if isinstance(condition, exp.Not) and trees.name_of(condition.this):
        return "anti"
    return "semi" if trees.name_of(condition) else None


def _leaves(node: Node, tests: list[_Test]) -> Iterator[Node]:
    """Yields the relations under a tree of inner joins, and adds its conditions to `tests`."""
    if isinstance(node, nodes.Filter) or (isinstance(node, nodes.Join) and node.how == "inner"):
        tests += _tests(node.conditions)
        for child in node.children:
            yield from _leaves(child, tests)
    else:
        yield node


def _implied(tests: Sequence[_Test], leaf: Node) -> Iterator[_Test]:
    """Yields tests on one table that others imply, as `(a AND x) OR (b AND y)` does `a OR b`."""
    names = frozenset(leaf.columns)
    for test in (test for test in tests if test.right is None):
        options = [
            [c for c in trees.conjuncts(option) if (own := trees.names_in(c)) and own <= names]
            for option in trees.disjuncts(test.conditions[0])
        ]
        if len(options) > 1 and all(options):
            yield _Test.of(trees.any_of(map(trees.all_of, options)))
