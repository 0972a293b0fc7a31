"""One SELECT, clause by clause, in the order in which SQL applies them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sqlglot import exp

from tailrace.kernels.compute.aggregate.calls import find_calls
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.expression import structure
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.query import nodes, syntax, trees
from tailrace.pipeline.query.expressions import Bound, Expressions, Queries
from tailrace.pipeline.query.from_clause import FromClause, where
from tailrace.pipeline.query.nodes import Node, Term
from tailrace.pipeline.query.scope import Entry, Scope, without_repeats
from tailrace.pipeline.query.subqueries import require_own_rows
from tailrace.pipeline.query.trees import column

MODIFIERS = "order", "limit", "offset", "with_"
_CLAUSES = "expressions", "from_", "joins", "where", "group", "having", "windows", "qualify"


class Select:
    """Binds a SELECT or, with `given`, only the ORDER BY and LIMIT that follow another query."""

    def __init__(
        self, queries: Queries, tree: exp.Expr, outer: Scope | None, given: Bound | None = None
    ) -> None:
        self._queries, self._tree = queries, tree
        self._listed = [exp.Star()] if given else tree.expressions
        if not given:
            syntax.require_only(tree, *_CLAUSES, *MODIFIERS, "distinct")
            syntax.require_only(tree.args.get("distinct"))
            first, joins = tree.args.get("from_"), tree.args.get("joins") or ()
            clause = FromClause(queries, outer)
            given = clause.bind(first.this, joins) if first else Bound(nodes.Scan(None, {}), [])
        self._node, self._scope = given.node, Scope(given.entries, outer)
        windows = {each.name.lower(): each for each in tree.args.get("windows") or ()}
        self._expressions = Expressions(queries, self._scope, windows)

    def bind(self) -> Bound:
        names, values = self._select_list()
        conditions = [syntax.require_plain(c, "WHERE") for c in self._conditions("where")]
        self._node = where(self._node, conditions, self._expressions)
        keys = self._group_keys(values)
        grouped = {trees.name_of(key) for key in keys or ()}
        having = self._conditions("having", self._aliases_but_for(grouped))
        having = [syntax.require_plain(c, "HAVING", may_aggregate=True) for c in having]
        qualify, (order, directions) = self._conditions("qualify"), self._order(names, values)
        later = [values, order, qualify, having]
        if keys is not None or having or any(syntax.has_aggregate(t) for p in later for t in p):
            later = self._aggregate(keys or [], later)
        self._node = where(self._node, later.pop(), self._expressions)
        values, order, qualify = self._windows(later)
        self._node = where(self._node, qualify, self._expressions)
        self._node, both = self._expressions.attached(self._node, [*values, *order])
        return self._finish(names, both, directions)

    def _select_list(self) -> tuple[list[str], list[exp.Expr]]:
        names, values, expressions = [], [], self._expressions
        for item in self._listed:
            if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
                pairs = list(self._star(item))
            else:
                value = expressions.resolved(item.unalias())
                pairs = [(item.alias or self._own_name(item), value)]
                if isinstance(item, exp.Alias):
                    expressions.aliases[item.alias.lower()] = value
            names += [name for name, _ in pairs]
            values += [value for _, value in pairs]
        if not names:
            raise UsageError("a SELECT must give at least one column")
        return names, values

    def _own_name(self, item: exp.Expr) -> str:
        """A column keeps its spelling in its table, and anything else is named by its text."""
        item = trees.bare(item)
        if not isinstance(item, exp.Column):
            return item.expression.name if isinstance(item, exp.Dot) else sql.shown(item)
        found = self._scope.find([part.name for part in item.parts])
        return found[0].name if found and not found[1] else item.name

    def _star(self, item: exp.Expr) -> Iterator[tuple[str, exp.Expr]]:
        star, scope = item if isinstance(item, exp.Star) else item.this, self._scope
        syntax.require_only(star, "except_", "replace")
        if item is star:
            entries = [entry for entry in scope.entries if not entry.is_hidden]
        else:
            entries = scope.of_table(item.text("table"))

        def matching(table: str, name: str) -> set[Entry]:
            own = scope.of_table(table) if table else entries
            if not (found := {e for e in own if e.name.lower() == name.lower()}):
                raise UsageError(f"`*` has no column {name!r} to exclude or replace")
            return found

        excluded = {e for c in star.args.get("except_") or () for e in matching(c.table, c.name)}
        replaced = {
            entry: (each.alias, self._expressions.resolved(each.unalias()))
            for each in star.args.get("replace") or ()
            for entry in matching("", each.alias)
        }
        for entry in entries:
            if entry not in excluded:
                yield replaced.get(entry, (entry.name, column(entry.column)))

    def _conditions(
        self, clause: str, preferred: dict[str, exp.Expr] | None = None
    ) -> list[exp.Expr]:
        found = self._tree.args.get(clause)
        return self._expressions.conditions(found.this, preferred or {}) if found else []

    def _aliases_but_for(self, grouped: set[str | None]) -> dict[str, exp.Expr]:
        """In HAVING, an alias hides a column of its name unless that is a key."""
        hidden = {entry.name.lower() for entry in self._scope.entries if entry.column in grouped}
        return {k: tree for k, tree in self._expressions.aliases.items() if k not in hidden}

    def _group_keys(self, values: Sequence[exp.Expr]) -> list[exp.Expr] | None:
        if not (group := self._tree.args.get("group")):
            return None
        syntax.require_only(group, "expressions", "all")
        keys = []
        if group.args.get("all"):
            keys = [v for v in values if not (syntax.has_aggregate(v) or v.find(exp.Window))]
            keys = [key for key in keys if trees.names_in(key) | self._expressions.needs(key)]
            if not (keys or any(map(syntax.has_aggregate, values))):
                return None
        for listed in group.expressions:
            for item in listed.expressions if isinstance(listed, exp.Tuple) else [listed]:
                if isinstance(item, exp.Rollup | exp.Cube | exp.GroupingSets):
                    raise syntax.unsupported(syntax.word_for(item))
                place = syntax.position(item, len(values), "GROUP BY")
                key = self._expressions.resolved(item) if place is None else values[place]
                keys.append(syntax.require_plain(key, "GROUP BY"))
        return keys

    def _order(
        self, names: Sequence[str], values: Sequence[exp.Expr]
    ) -> tuple[list[exp.Expr], list[tuple[bool, bool]]]:
        """Returns ORDER BY's expressions, and whether each descends and has its nulls first."""
        order, found, directions = self._tree.args.get("order"), list[exp.Expr](), []
        syntax.require_only(order, "expressions")
        for term in order.expressions if order else ():
            syntax.require_only(term, "this", "desc", "nulls_first")
            item = term.this
            own = values if syntax.is_all(item) else [self._order_value(item, names, values)]
            found += own
            directions += [(bool(term.args.get("desc")), bool(term.args.get("nulls_first")))] * len(
                own
            )
        return found, directions

    def _order_value(
        self, item: exp.Expr, names: Sequence[str], values: Sequence[exp.Expr]
    ) -> exp.Expr:
        """A name on its own is first looked for in the select list."""
        if (place := syntax.position(item, len(values), "ORDER BY")) is not None:
            return values[place]
        if isinstance(bare := trees.bare(item), exp.Column) and not bare.table:
            if alias := self._expressions.aliases.get(bare.name.lower()):
                return alias
            own = [v for n, v in zip(names, values, strict=True) if n.lower() == bare.name.lower()]
            if len(set(map(structure, own))) == 1:
                return own[0]
        return self._expressions.resolved(item)

    def _aggregate(self, keys: list[exp.Expr], later: list[list[exp.Expr]]) -> list[list[exp.Expr]]:
        """Groups the relation, and gives those expressions in terms of its keys and values."""
        make, expressions = self._queries.make, self._expressions
        node, attached = expressions.attached(self._node, keys)
        node, key_names = nodes.with_columns(node, attached, make)
        pairs = zip(keys, key_names, strict=True)
        known = {structure(key): name for key, name in pairs if not _is_constant(key, expressions)}
        kinds, calls = {type(trees.bare(key)) for key in keys}, dict[str, exp.Expr]()

        def replace(part: exp.Expr) -> exp.Expr | None:
            is_call = syntax.is_aggregate(part)
            if not (is_call or type(part) in kinds):
                return None
            if (key := structure(part)) not in known and is_call:
                syntax.require_plain(part, "an aggregate", may_aggregate=True)
                known[key] = name = make(find_calls(part, sql.shown(part))[0].function)
                calls[name] = part.copy()
            return column(known[key]) if key in known else None

        later = [[trees.rewritten(tree, replace) for tree in part] for part in later]
        for call in calls.values():
            require_own_rows(call, node)
        node, values = expressions.attached(node, list(calls.values()))
        lost = set(node.columns) - set(key_names)
        for tree in (tree for part in later for tree in part):
            if stray := (trees.names_in(tree) | expressions.needs(tree)) & lost:
                name = next(entry.name for entry in self._scope.entries if entry.column in stray)
                raise UsageError(f"column {name!r} must be in GROUP BY, or inside an aggregate")
        unique = list(dict.fromkeys(key_names))
        self._node = nodes.Aggregate(node, dict(zip(calls, values, strict=True)), unique)
        return later

    def _windows(self, later: list[list[exp.Expr]]) -> list[list[exp.Expr]]:
        known, calls = dict[str, str](), dict[str, exp.Expr]()

        def replace(part: exp.Expr) -> exp.Expr | None:
            if not isinstance(part, exp.Window):
                return None
            if (key := structure(part)) not in known:
                for inner in part.iter_expressions():
                    syntax.require_plain(inner, "another", may_aggregate=True)
                known[key] = name = self._queries.make("window")
                calls[name] = part.copy()
            return column(known[key])

        found = [
            [trees.rewritten(tree, replace) if tree.find(exp.Window) else tree for tree in part]
            for part in later
        ]
        if calls:
            node, values = self._expressions.attached(self._node, list(calls.values()))
            self._node = nodes.Window(node, dict(zip(calls, values, strict=True)))
        return found

    def _finish(
        self, names: Sequence[str], both: Sequence[exp.Expr], directions: list[tuple[bool, bool]]
    ) -> Bound:
        """Applies DISTINCT, ORDER BY and LIMIT.

        `both` has the select list's values, and then those of ORDER BY.
        """
        make, unique = self._queries.make, {structure(tree): tree for tree in both}
        node, made = nodes.with_columns(self._node, list(unique.values()), make)
        by_key = dict(zip(unique, made, strict=True))
        columns = [by_key[structure(tree)] for tree in both]
        listed, ordered = columns[: len(names)], columns[len(names) :]
        if self._tree.args.get("distinct") and isinstance(self._tree, exp.Select):
            if not set(ordered) <= set(listed):
                raise UsageError("with SELECT DISTINCT, ORDER BY can use only the select list")
            node = nodes.Distinct(nodes.only(node, listed))
        if ordered:
            terms = [Term(name, *how) for name, how in zip(ordered, directions, strict=True)]
            node = nodes.Sort(node, terms)
        outputs = [Entry(None, name, make(name)) for name in without_repeats(names)]
        kept = {entry.column: name for entry, name in zip(outputs, listed, strict=True)}
        return Bound(nodes.Keep(self._limited(node), kept), outputs)

    def _limited(self, node: Node) -> Node:
        limit, offset = self._tree.args.get("limit"), self._tree.args.get("offset")
        syntax.require_only(limit, "expression", "count", "direction", "limit_options")
        syntax.require_only(limit and limit.args.get("limit_options"), "rows")
        syntax.require_only(offset, "expression")
        if isinstance(limit, exp.Fetch):
            count = self._count(limit.args.get("count") or exp.Literal.number(1), "FETCH")
        else:
            count = self._count(limit.expression, "LIMIT") if limit else None
        skipped = offset and self._count(offset.expression, "OFFSET")
        return node if count is None and not skipped else nodes.Limit(node, count, skipped or 0)

    def _count(self, tree: exp.Expr, place: str) -> int | None:
        if tree.find(exp.Query, exp.Column):
            raise syntax.unsupported(f"a {place} that is not a constant")
        return syntax.row_count(self._expressions.resolved(tree), place)


def _is_constant(tree: exp.Expr, expressions: Expressions) -> bool:
    """Whether a key is constant. Its other uses then stay constants, as `round`'s digits must."""
    return not (trees.names_in(tree) or expressions.has_subquery(tree))
