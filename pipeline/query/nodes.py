"""The relations that a query is planned as.

Each column has a name that no other column of the query has, so an expression means the same
wherever it is moved. A relation's `free` columns are those of an outer query that it depends on.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sqlglot import exp

from tailrace.kernels.compute.rows.join import FILTERING, How
from tailrace.pipeline.query.trees import column, name_of, names_in

_LONGEST_NAME = 40


class NameMaker:
    """Gives each column a plain name like the user's, which differs from all others in any case."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def __call__(self, like: str) -> str:
        name = stem = re.sub(r"\W+|^(?=\d)", "_", like, flags=re.ASCII)[:_LONGEST_NAME] or "_"
        while name.lower() in self._counts:
            self._counts[stem.lower()] += 1
            name = f"{stem}_{self._counts[stem.lower()]}"
        self._counts[name.lower()] = 1
        return name


@dataclass(frozen=True, eq=False)
class Node:
    """A relation: one operator of a query's logical plan, with its children. It is immutable."""

    @property
    def children(self) -> Sequence[Node]:
        return ()

    def with_children(self, *children: Node) -> Self:
        return self

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._columns()))

    @functools.cached_property
    def uses(self) -> frozenset[str]:
        """The columns that this operator itself reads, from its children or an outer query."""
        return frozenset(self._uses())

    @functools.cached_property
    def free(self) -> frozenset[str]:
        given = {name for child in self.children for name in child.columns}
        return (self.uses - given).union(*(child.free for child in self.children))

    def _columns(self) -> Iterable[str]:
        return (name for child in self.children for name in child.columns)

    def _uses(self) -> Iterable[str]:
        return ()


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """The rows of a table."""

    table: str | None  # None stands for one row without columns
    names: Mapping[str, str]  # each column's name in the table

    def _columns(self) -> Iterable[str]:
        return self.names


@dataclass(frozen=True, eq=False)
class Use(Node):
    """One use of a shared relation, which has no free columns and is computed only once."""

    shared: Node
    names: Mapping[str, str]  # each column's name in the shared relation

    def _columns(self) -> Iterable[str]:
        return self.names


@dataclass(frozen=True, eq=False)
class Unary(Node):
    child: Node

    @property
    def children(self) -> Sequence[Node]:
        return (self.child,)

    def with_children(self, *children: Node) -> Self:
        return dataclasses.replace(self, child=children[0])


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    conditions: Sequence[exp.Expr]

    def _uses(self) -> Iterable[str]:
        return names_in(*self.conditions)


@dataclass(frozen=True, eq=False)
class Computed(Unary):
    """A relation with new columns. `values` has the expression for each, by its name."""

    values: Mapping[str, exp.Expr]

    def _columns(self) -> Iterable[str]:
        return *self.child.columns, *self.values

    def _uses(self) -> Iterable[str]:
        return names_in(*self.values.values())


class Derive(Computed):
    """Adds columns, or replaces them."""


class Window(Computed):
    """Adds a column for each call with an OVER clause."""


@dataclass(frozen=True, eq=False)
class Aggregate(Computed):
    """A row for each group of `keys`, with `values` computed over the group's rows."""

    keys: Sequence[str]

    def _columns(self) -> Iterable[str]:
        return *self.keys, *self.values

    def _uses(self) -> Iterable[str]:
        return *self.keys, *super()._uses()


@dataclass(frozen=True, eq=False)
class Keep(Unary):
    """Selects and renames columns. `names` maps each new name to a column of the child."""

    names: Mapping[str, str]

    def _columns(self) -> Iterable[str]:
        return self.names

    def _uses(self) -> Iterable[str]:
        return self.names.values()


class Distinct(Unary):
    def _uses(self) -> Iterable[str]:
        return self.child.columns


class Term(NamedTuple):
    """One key of a sort."""

    name: str
    is_descending: bool
    has_nulls_first: bool


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    terms: Sequence[Term]

    def _uses(self) -> Iterable[str]:
        return (term.name for term in self.terms)


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    count: int | None
    offset: int


@dataclass(frozen=True, eq=False)
class Join(Node):
    """Two rows match if they meet all the `conditions`. The right side must fit on a device."""

    left: Node
    right: Node
    how: How
    conditions: Sequence[exp.Expr] = ()
    # The column in which a mark join says whether a row has a match.
    mark: str | None = None

    @property
    def children(self) -> Sequence[Node]:
        return self.left, self.right

    def with_children(self, *children: Node) -> Self:
        return dataclasses.replace(self, left=children[0], right=children[1])

    def _columns(self) -> Iterable[str]:
        added = filter(None, [self.mark]) if self.how in FILTERING else self.right.columns
        return *self.left.columns, *added

    def _uses(self) -> Iterable[str]:
        return names_in(*self.conditions)


@dataclass(frozen=True, eq=False)
class Union(Node):
    """All rows of its branches, which have columns of the same names."""

    branches: Sequence[Node]

    @property
    def children(self) -> Sequence[Node]:
        return self.branches

    def with_children(self, *children: Node) -> Self:
        return dataclasses.replace(self, branches=children)


def filtered(node: Node, conditions: Sequence[exp.Expr]) -> Node:
    return Filter(node, conditions) if conditions else node


def only(node: Node, names: Iterable[str]) -> Node:
    return Keep(node, {name: name for name in names})


def shared(node: Node, names: Mapping[str, str] | None = None) -> Node:
    """Wraps a relation that is read in several places. With free columns, each computes it anew."""
    names = {name: name for name in node.columns} if names is None else names
    return Keep(node, names) if node.free else Use(node, names)


def with_columns(node: Node, trees: Sequence[exp.Expr], make: NameMaker) -> tuple[Node, list[str]]:
    """Returns the relation with a column for each tree, and the names of those columns."""
    own = set(node.columns)
    names = [name if (name := name_of(tree)) in own and name else make("value") for tree in trees]
    added = {name: tree for name, tree in zip(names, trees, strict=True) if name not in own}
    return Derive(node, added) if added else node, names


def ordered(terms: Sequence[Term]) -> exp.Order:
    return exp.Order(
        expressions=[
            exp.Ordered(this=column(name), desc=is_descending, nulls_first=has_nulls_first)
            for name, is_descending, has_nulls_first in terms
        ]
    )
