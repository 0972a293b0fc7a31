"""Guesses of how many rows a relation has. They only choose between equivalent plans."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Protocol

from sqlglot import exp

from tailrace.pipeline.query import nodes, trees
from tailrace.pipeline.query.nodes import Node

# These are the shares of rows that each kind of condition is assumed to keep.
_EQUAL, _PATTERN, _RANGE, _OTHER = 0.1, 0.1, 0.4, 0.5


class TableFacts(Protocol):
    """What the estimates need to know of a query's tables. `Catalog` supplies it."""

    def rows(self, table: str) -> int: ...

    def bounds(self, table: str, name: str) -> tuple[int, int] | None:
        """Returns the least and the greatest of a column of integers, if statistics tell."""


class Estimates:
    """Guesses a relation's `rows`, and the distinct `values` of its columns, with a cache."""

    def __init__(self, facts: TableFacts) -> None:
        self._facts = facts
        self.rows = functools.cache(self._rows)
        self.values = functools.cache(self._values)

    def matching_share(self, left: Node, right: Node, conditions: Iterable[exp.Expr]) -> float:
        """Guesses the share of all pairs of their rows that meet those conditions.

        Keys are taken to refer to the side with fewer values, as a foreign key does.
        """
        conditions = list(conditions)
        sides = [trees.sides(condition, left.columns) for condition in conditions]
        share = _share(c for c, pair in zip(conditions, sides, strict=True) if not pair)
        if not (pairs := [pair for pair in sides if pair]):
            return share
        keys = (map(trees.names_in, side) for side in zip(*pairs, strict=True))
        counts = (
            self.values(n, frozenset().union(*k)) for n, k in zip((left, right), keys, strict=True)
        )
        return share / max(min(counts), 1)

    def _rows(self, node: Node) -> float:
        match node:
            case nodes.Scan():
                return 1 if node.table is None else max(self._facts.rows(node.table), 1)
            case nodes.Use():
                return self.rows(node.shared)
            case nodes.Filter():
                return max(self.rows(node.child) * _share(node.conditions), 1)
            case nodes.Aggregate():
                return min(self.rows(node.child), self.values(node.child, frozenset(node.keys)))
            case nodes.Limit() if node.count is not None:
                return min(self.rows(node.child), max(node.count, 1))
            case nodes.Join() if node.how in ("inner", "left", "semi"):
                left, right = self.rows(node.left), self.rows(node.right)
                pairs = left * right * self.matching_share(node.left, node.right, node.conditions)
                return max(
                    {"inner": pairs, "left": max(pairs, left), "semi": min(pairs, left)}[node.how],
                    1,
                )
            case nodes.Union():
                return sum(map(self.rows, node.branches))
        return self.rows(node.children[0])

    def _values(self, node: Node, names: frozenset[str]) -> float:
        """Guesses how many distinct values those columns have together, before any filter."""
        if not names:
            return 1
        match node:
            case nodes.Scan(table=str(table)):
                rows = self.rows(node)
                found = (self._facts.bounds(table, node.names[name]) for name in names)
                return min(rows, math.prod(b[1] - b[0] + 1 if b else rows for b in found))
            case nodes.Use():
                return self.values(node.shared, frozenset(node.names[name] for name in names))
            case nodes.Keep():
                return self.values(node.child, frozenset(node.names[name] for name in names))
            case nodes.Derive():
                used = (trees.names_in(node.values[n]) if n in node.values else {n} for n in names)
                return self.values(node.child, frozenset().union(*used))
            case nodes.Union():
                return sum(self.values(branch, names) for branch in node.branches)
        given = [names.intersection(child.columns) for child in node.children]
        if names.difference(*given):
            return self.rows(node)
        # The keys of two tables are seldom independent, so only those of one count.
        return max(map(self.values, node.children, given))


def _share(conditions: Iterable[exp.Expr]) -> float:
    return math.prod(map(_share_of, conditions))


def _share_of(condition: exp.Expr) -> float:
    condition = trees.bare(condition)
    match condition:
        case exp.And():
            return _share(trees.conjuncts(condition))
        case exp.Or():
            return 1 - math.prod(1 - _share_of(option) for option in trees.disjuncts(condition))
        case exp.Not():
            return 1 - _share_of(condition.this)
        case exp.EQ() | exp.NullSafeEQ() | exp.Is() | exp.Like() | exp.ILike():
            share = _PATTERN if isinstance(condition, exp.Like | exp.ILike) else _EQUAL
            return 1 - share if condition.args.get("negate") else share
        case exp.NEQ() | exp.NullSafeNEQ():
            return 1 - _EQUAL
        case exp.In():
            return min(_EQUAL * len(condition.expressions), _OTHER)
        case exp.Between():
            return _RANGE**2
        case exp.LT() | exp.LTE() | exp.GT() | exp.GTE():
            return _RANGE
    return _OTHER
