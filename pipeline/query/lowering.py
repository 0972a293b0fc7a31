"""Turns relations into steps. Each step is checked against its input's schema as it is added."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.types import plain_type
from tailrace.kernels.columns.widening import common_column
from tailrace.kernels.compute.expressions import kinds, sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.expression import Expression
from tailrace.kernels.compute.rows.join import FILTERING
from tailrace.kernels.compute.rows.join_plan import JoinTerms
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.file import estimated_row_bytes
from tailrace.pipeline.plan import column_steps, order_steps, sql_steps
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.step import Step
from tailrace.pipeline.plan.window_step import Window
from tailrace.pipeline.query import nodes, trees
from tailrace.pipeline.query.estimates import Estimates
from tailrace.pipeline.query.nodes import NameMaker, Node

ONE_ROW = pa.table({"row": [0]})  # what a SELECT without FROM reads
_NO_LIMIT = 2**62
_TINY_ROWS, _MOST_KEPT_BYTES = 1 << 16, 3 << 30
_TEXT_BYTES = 8  # a guess at what a row's strings take in a file


@dataclass(frozen=True, eq=False)
class Branches:
    """The rows of some chains, end to end."""

    chains: Sequence[Chain]
    schema: pa.Schema
    rows: int  # an estimate


@dataclass(frozen=True, eq=False)
class Chain:
    """Steps that start from a table's name, from other chains, or from one row (None).

    A chain holds no open file, so it can be cached for a later query on tables like its own.
    """

    origin: str | Branches | None
    schema: pa.Schema  # the schema of its result
    steps: tuple[tuple[Step, Chain | None], ...] = ()  # a join comes with its other side

    def then(self, step: Step, other: Chain | None = None) -> Chain:
        step = dataclasses.replace(step, is_of_query=True)
        return Chain(self.origin, step.schema(self.schema), (*self.steps, (step, other)))

    def derive(self, values: Mapping[str, exp.Expr]) -> Chain:
        return self.then(sql_steps.Derive(_expressions(values))) if values else self

    def named(self, names: Mapping[str, str]) -> Chain:
        """Keeps only some columns. `names` maps each new name to the present one."""
        if list(names) == list(names.values()) == self.schema.names:
            return self
        step = column_steps.Project((), tuple((old, new) for new, old in names.items()))
        last = self.steps[-1][0] if self.steps else None
        if not isinstance(last, column_steps.Project):
            return self.then(step)
        earlier = {new: old for old, new in last.kept or ()}
        both = dataclasses.replace(
            last, kept=tuple((earlier[old], new) for new, old in names.items())
        )
        return Chain(self.origin, step.schema(self.schema), (*self.steps[:-1], (both, None)))

    def in_any_order(self, ordered_by: Collection[str] | None = None) -> Chain:
        """Tells the last aggregate not to sort its groups, for a reader that ignores their order.

        With `ordered_by`, order matters only among rows that have the same values in those columns.
        """
        names = None if ordered_by is None else set(ordered_by)
        for place, (step, _) in reversed(list(enumerate(self.steps))):
            if isinstance(step, sql_steps.Aggregate) and (names is None or names >= set(step.by)):
                unsorted = dataclasses.replace(step, is_sorted=False), None
                changed = (*self.steps[:place], unsorted, *self.steps[place + 1 :])
                return dataclasses.replace(self, steps=changed)
            if isinstance(step, column_steps.Project):
                names = names and {old for old, new in step.kept or () if new in names}
            elif isinstance(step, sql_steps.Derive):
                names = names and step.unchanged(names)
            elif not isinstance(step, sql_steps.Filter | Join):
                break
        return self


class Lowering:
    """Turns one query's relations into a `Chain`. `schema_of` gives a table's schema."""

    def __init__(
        self, schema_of: Callable[[str], pa.Schema], estimates: Estimates, make: NameMaker
    ) -> None:
        self._schema_of, self._estimates, self._make = schema_of, estimates, make
        self._wanted: dict[Node, set[str]] = defaultdict(set)  # the columns of each shared relation
        self.whole_tables: set[str] = set()  # the tables of which every column is read
        self._shared: dict[Node | str, Branches] = {}
        # For each table, this has the columns that each of its scans reads.
        self._scans: dict[str, dict[Node, set[str]]] = defaultdict(dict)
        # The relations that have a filter directly above them.
        self._filtered: set[Node] = set()

    def lowered(self, root: Node, names: Mapping[str, str]) -> Chain:
        """Returns the chain for `root`. `names` maps the result's columns to the relation's."""
        wanted = set(names.values())
        self._note(root, wanted)
        return self._chain(root, wanted).named(names)

    def _note(self, node: Node, wanted: set[str]) -> None:
        """Finds the columns of each shared relation that any of its uses wants."""
        if isinstance(node, nodes.Filter):
            self._filtered.add(node.child)
        if isinstance(node, nodes.Scan) and node.table:
            read = self._scans[node.table].setdefault(node, set())
            read.update(node.names[name] for name in wanted)
        if not isinstance(node, nodes.Use):
            for child in node.children:
                self._note(child, _needs(node, child, wanted))
            return
        is_first, known = node.shared not in self._wanted, self._wanted[node.shared]
        if (new := {node.names[name] for name in wanted} - known) or is_first:
            known |= new
            self._note(node.shared, set(known))

    def _chain(self, node: Node, wanted: set[str]) -> Chain:
        """Returns a chain whose result has the `wanted` columns, and perhaps others."""
        match node:
            case nodes.Scan() | nodes.Use():
                names = {new: old for new, old in node.names.items() if new in wanted}
                if isinstance(node, nodes.Scan) and node.table and len(names) == len(node.names):
                    self.whole_tables.add(node.table)
                return self._origin(node).named(names)
            case nodes.Union():
                branches = self._union(node, wanted)
                return Chain(branches, branches.schema)
            case nodes.Join():
                return self._join(node, wanted)
            case nodes.Filter(child=nodes.Union() as union):
                branches = self._union(union, _needs(node, union, wanted), node.conditions)
                return Chain(branches, branches.schema)
        assert isinstance(node, nodes.Unary)
        return _with_step(self._chain(node.child, _needs(node, node.child, wanted)), node, wanted)

    def _origin(self, node: nodes.Scan | nodes.Use) -> Chain:
        if isinstance(node, nodes.Scan):
            return self._table(node.table, node) if node.table else Chain(None, ONE_ROW.schema)
        if (shared := node.shared) not in self._shared:
            names = [name for name in shared.columns if name in self._wanted[shared]]
            chain = self._chain(shared, set(names)).named({name: name for name in names})
            rows = round(self._estimates.rows(shared))
            self._shared[shared] = Branches([chain], chain.schema, rows)
        return Chain(self._shared[shared], self._shared[shared].schema)

    def _table(self, table: str, scan: Node) -> Chain:
        """Starts a chain at a table. One that is scanned in several places may be read only once.

        The table must be small enough to keep. Sharing it also gives up pruning, so it must be
        tiny, or be read whole by one of the scans anyway.
        """
        whole, scans = Chain(table, self._schema_of(table)), self._scans[table]
        if len(scans) < 2:
            return whole
        if table not in self._shared:
            used, rows = set().union(*scans.values()), round(self._estimates.rows(scan))
            chain = whole.named({name: name for name in whole.schema.names if name in used})
            is_pruned = rows > _TINY_ROWS and self._filtered.issuperset(scans)
            if (
                is_pruned
                or rows * estimated_row_bytes(chain.schema, _TEXT_BYTES) > _MOST_KEPT_BYTES
            ):
                return whole
            self._shared[table] = Branches([chain], chain.schema, rows)
        return Chain(self._shared[table], self._shared[table].schema)

    def _union(
        self, node: nodes.Union, wanted: set[str], conditions: Sequence[exp.Expr] = ()
    ) -> Branches:
        """Lowers a union. Any `conditions` filter each branch, once it has the common types."""
        names = {name: name for name in node.columns if name in wanted}
        chains = [self._chain(branch, wanted).named(names) for branch in node.branches]
        schema = pa.schema(
            functools.reduce(_common_field, fields)
            for fields in zip(*(chain.schema for chain in chains), strict=True)
        )
        for place, chain in enumerate(chains):
            pairs = zip(chain.schema, schema, strict=True)
            if cast := tuple(new for old, new in pairs if _needs_cast(old, new)):
                chain = chain.then(column_steps.Retype(cast))
            chains[place] = _filter(chain, conditions) if conditions else chain
        return Branches(chains, schema, round(self._estimates.rows(node)))

    def _join(self, node: nodes.Join, wanted: set[str]) -> Chain:
        sides = [self._chain(child, _needs(node, child, wanted)) for child in node.children]
        keys, null_safe, others = list[tuple[exp.Expr, exp.Expr]](), set[int](), []
        for condition in node.conditions:
            if pair := trees.sides(condition, node.left.columns):
                null_safe |= (
                    {len(keys)} if isinstance(trees.bare(condition), exp.NullSafeEQ) else set()
                )
                keys.append(pair)
                # Checking here refuses unlike types in the user's words, not the plan's.
                _require_comparable(condition, sides)
            else:
                others.append(condition)
        on = []
        for place in (0, 1):
            named = [(trees.name_of(pair[place]), pair[place]) for pair in keys]
            on.append([name or self._make("key") for name, _ in named])
            added = zip(on[place], named, strict=True)
            sides[place] = sides[place].derive({k: t for k, (name, t) in added if not name})
        further = Expression(trees.all_of(others)) if others else None
        pairs = tuple(zip(*on, strict=True))
        terms = JoinTerms(pairs, node.how, further, frozenset(null_safe), node.mark)
        sides[1] = sides[1].in_any_order(None if node.how in FILTERING else on[1])
        assert set(sides[0].schema.names).isdisjoint(sides[1].schema.names)
        return sides[0].then(Join(terms, "_right", None, sides[1].schema), sides[1])


def _require_comparable(equality: exp.Expr, sides: Sequence[Chain]) -> None:
    names = trees.names_in(equality)
    binder = Binder(pa.schema(f for side in sides for f in side.schema if f.name in names))
    terms = [binder.bind(side) for side in trees.bare(equality).iter_expressions()]
    binder.builder.origin = f"`{sql.shown(equality)}`"
    binder.builder.common_type(terms)


def _needs(node: Node, child: Node, wanted: set[str]) -> set[str]:
    """Returns the child's columns that the relation needs to give the `wanted` ones."""
    if isinstance(node, nodes.Keep):
        return {node.names[name] for name in wanted}
    used: Iterable[str] = wanted | node.uses
    if isinstance(node, nodes.Computed):
        computed = (tree for name, tree in node.values.items() if name in wanted)
        kept = node.keys if isinstance(node, nodes.Aggregate) else wanted.difference(node.values)
        used = {*kept, *trees.names_in(*computed)}
    return set(child.columns).intersection(used)


def _with_step(chain: Chain, node: nodes.Unary, wanted: set[str]) -> Chain:
    computed = node.values if isinstance(node, nodes.Computed) else {}
    values = {name: tree for name, tree in computed.items() if name in wanted}
    match node:
        case nodes.Filter():
            return _filter(chain, node.conditions)
        case nodes.Keep():
            return chain.named({new: old for new, old in node.names.items() if new in wanted})
        case nodes.Aggregate():
            chain = chain.in_any_order()
            if values or node.keys:
                return chain.then(sql_steps.Aggregate(tuple(node.keys), _expressions(values)))
            return chain.then(sql_steps.Aggregate((), (("rows", "count(*)"),))).named({})
        case nodes.Window():
            return chain.then(Window(_expressions(values))) if values else chain
        case nodes.Distinct():
            return chain.then(order_steps.Distinct(node.columns, ()))
        case nodes.Sort():
            return chain.in_any_order(node.uses).then(
                order_steps.Sort(tuple(map(_term, node.terms)))
            )
        case nodes.Limit():
            count = _NO_LIMIT if node.count is None else node.count
            return chain.then(order_steps.Limit(count, node.offset))
    return chain.derive(values)


def _filter(chain: Chain, conditions: Sequence[exp.Expr]) -> Chain:
    return chain.then(sql_steps.Filter(Expression(trees.all_of(conditions))))


def _expressions(values: Mapping[str, exp.Expr]) -> tuple[tuple[str, str], ...]:
    return tuple((name, Expression(trees.bare(tree).copy())) for name, tree in values.items())


def _term(term: nodes.Term) -> str:
    return term.name + " DESC" * term.is_descending + " NULLS FIRST" * term.has_nulls_first


def _common_field(a: pa.Field, b: pa.Field) -> pa.Field:
    if found := common_column(a, b):
        return found
    kind = kinds.common_type(*(kinds.computed_type(plain_type(field.type)) for field in (a, b)))
    if kind is None:
        raise UsageError(f"a column of a UNION is {a.type} on one side and {b.type} on the other")
    return pa.field(a.name, kind)


def _needs_cast(old: pa.Field, new: pa.Field) -> bool:
    """Whether a branch's column needs a cast. Loading already conforms nested columns and nulls."""
    if old.type == pa.null():
        return kinds.family(new.type) not in (kinds.Family.NULL, kinds.Family.OTHER)
    return common_column(old, new) is None
