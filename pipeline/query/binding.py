"""Binds a whole statement, with its WITH clauses, its UNIONs and its tables.

To bind is to turn sqlglot's syntax into a relation, finding what each name stands for.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlglot import exp

from tailrace.kernels.compute.expressions.expression import structure
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.query import nodes, syntax
from tailrace.pipeline.query.expressions import Bound
from tailrace.pipeline.query.from_clause import aliased
from tailrace.pipeline.query.nodes import NameMaker
from tailrace.pipeline.query.scope import Entry, Scope
from tailrace.pipeline.query.select import MODIFIERS, Select

MAX_TABLES = 100  # a table counts once for each place that names it


class QueryBinder:
    """Binds one statement. For a name in it, `columns_of` gives the table's and its columns'."""

    def __init__(
        self,
        columns_of: Callable[[str], tuple[str, Sequence[str]]],
        parameters: Mapping[str, Any],
    ) -> None:
        self.make, self.parameters, self._columns_of = NameMaker(), parameters, columns_of
        # The relations of WITH, by lower-case name.
        self._defined: ChainMap[str, Bound] = ChainMap()
        self._seen: ChainMap[str, Bound] = ChainMap()  # subqueries that use no outer column
        self._tables = 0

    def query(self, tree: exp.Expr, outer: Scope | None) -> Bound:
        """Binds a query. Subqueries that are spelt alike, under one WITH, share one relation."""
        if not isinstance(tree, exp.Subquery) or any(map(tree.args.get, MODIFIERS)):
            return self._query(tree, outer)
        syntax.require_only(tree, "this", "alias")
        seen, key = self._seen.maps[0], structure(tree.this)
        found = seen.get(key) or self._query(tree.this, outer)
        if not found.node.free:
            seen[key] = found
        return self._another(found, None)

    def table(self, tree: exp.Table) -> Bound:
        if not isinstance(tree.this, exp.Identifier):
            raise syntax.unsupported("a function in FROM, unlike a file's path in quotes,")
        self._tables += 1
        if self._tables > MAX_TABLES:
            raise UsageError(f"a query may name a table in at most {MAX_TABLES} places")
        if defined := self._defined.get(tree.name.lower()):
            return self._another(defined, tree.name)
        table, names = self._columns_of(tree.name)
        # As in DuckDB, a file goes by its name without its folders and endings.
        alias = tree.name.rpartition("/")[2].partition(".")[0] or tree.name
        entries = [Entry(alias, name, self.make(name)) for name in names]
        return Bound(nodes.Scan(table, {entry.column: entry.name for entry in entries}), entries)

    def _query(self, tree: exp.Expr, outer: Scope | None) -> Bound:
        if not (clause := tree.args.get("with_")):
            return self._body(tree, outer)
        syntax.require_only(clause, "expressions")
        around = self._defined, self._seen
        self._defined, self._seen = self._defined.new_child(), self._seen.new_child()
        for each in clause.expressions:
            syntax.require_only(each, "this", "alias", "materialized")
            if each.alias.lower() in self._defined.maps[0]:
                raise UsageError(f"WITH defines {each.alias!r} twice")
            found = aliased(self._query(each.this, outer), each.args["alias"])
            self._defined[each.alias.lower()] = found
            self._seen.maps[0].clear()  # the same text may now mean another table
        found = self._body(tree, outer)
        self._defined, self._seen = around
        return found

    def _body(self, tree: exp.Expr, outer: Scope | None) -> Bound:
        if isinstance(tree, exp.Select):
            return Select(self, tree, outer).bind()
        if isinstance(tree, exp.Subquery):
            syntax.require_only(tree, "this", "alias", *MODIFIERS)
            found = self._query(tree.this, outer)
        elif isinstance(tree, exp.Union):
            found = self._union(tree, outer)
        else:
            raise syntax.unsupported(syntax.word_for(tree))
        has_modifiers = any(tree.args.get(part) for part in MODIFIERS if part != "with_")
        return Select(self, tree, outer, found).bind() if has_modifiers else found

    def _union(self, tree: exp.Union, outer: Scope | None) -> Bound:
        syntax.require_only(tree, "this", "expression", "distinct", *MODIFIERS)
        first, second = (self._query(side, outer) for side in (tree.this, tree.expression))
        if len(first.entries) != len(second.entries):
            counts = len(first.entries), len(second.entries)
            raise UsageError("the sides of a UNION have {} and {} columns".format(*counts))
        entries = [Entry(None, entry.name, self.make(entry.name)) for entry in first.entries]
        branches: list[nodes.Node] = []
        for node, own in (first, second):
            names = {new.column: old.column for new, old in zip(entries, own, strict=True)}
            inner = node.branches if isinstance(node, nodes.Union) else [node]
            branches += [nodes.Keep(branch, names) for branch in inner]
        union = nodes.Union(branches)
        return Bound(nodes.Distinct(union) if tree.args.get("distinct") else union, entries)

    def _another(self, found: Bound, table: str | None) -> Bound:
        """Returns a further use of a relation, with new names for its columns."""
        entries = [Entry(table, entry.name, self.make(entry.name)) for entry in found.entries]
        names = {new.column: old.column for new, old in zip(entries, found.entries, strict=True)}
        return Bound(nodes.shared(found.node, names), entries)
