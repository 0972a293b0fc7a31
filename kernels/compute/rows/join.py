"""Joining a table to another, which is built into an index once and then looked up many times."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.keys import KeyIndex
from tailrace.kernels.compute.rows.gather import gathered, row_bytes
from tailrace.kernels.compute.rows.pieces import Piece, Pieces, in_pieces, operations_on
from tailrace.kernels.compute.rows.runs import Expansion, Runs
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.forks import freed_by_fork

# Only a query's plan has the last two. A mark join adds a column that says whether a row has a
# match. A single join is a left one in which a second match is an error.
How: TypeAlias = Literal["inner", "left", "semi", "anti", "mark", "single"]
FILTERING = "semi", "anti", "mark"  # these add no column of the right table


class JoinPlan(NamedTuple):
    """A join of a left table to a right one, checked against their schemas."""

    how: How
    left_keys: Program
    right_keys: Program  # its results have the same types as the left keys
    added: tuple[tuple[str, str], ...]  # the right's columns, each with its name in the result
    condition: Program | None  # it can use the left's columns and the added ones
    schema: pa.Schema  # the result's columns, chosen from those two sets


class _Index(NamedTuple):
    keys: KeyIndex
    rows: Runs  # the right table's rows for each key


# An index lasts for as long as a worker holds its table.
_indexes = weakref.WeakKeyDictionary[Table, dict[tuple[Program, bool], _Index]]()
_building = freed_by_fork(threading.Lock())


def join(plan: JoinPlan, left: Table, right: Table, max_bytes: int) -> Pieces:
    """Joins two tables. The left's rows keep their order, and each one's matches the right's."""
    needs_all = plan.how not in FILTERING or plan.condition is not None
    operations, index = operations_on(left.device), _index(plan.right_keys, right, needs_all)
    found = index.keys.probe(keys_of(left.device, evaluate(plan.left_keys, left), len(left)))
    matches = operations.looked_up(index.rows, found)
    beside = _renamed(right, plan.added)
    if plan.how in (*FILTERING, "single") and not plan.condition:
        return [Piece(lambda: _result(plan, left, beside, matches, None))]

    def make(rows: Table, runs: Sequence[Runs], expansion: Expansion) -> Table:
        if not plan.condition:
            return _result(plan, rows, beside, runs[0], expansion)
        owners = operations.owners(expansion)
        items = operations.items(expansion, owners, runs[0])
        pairs = _paired(plan.condition.named, rows, owners, beside, items, False)
        kept = operations.where(expansion, items, *evaluate(plan.condition, pairs))
        return _result(plan, rows, beside, kept._replace(are_short=runs[0].are_short), None)

    keeps_empty = plan.how == "left" and not plan.condition
    size = row_bytes(left) + row_bytes(beside)
    return in_pieces(left, [matches], keeps_empty, make, size, max_bytes)


def _index(keys: Program, table: Table, needs_all: bool) -> _Index:
    with _building:
        known = _indexes.setdefault(table, {})
        if (keys, needs_all) not in known:
            index = keys_of(table.device, evaluate(keys, table), len(table)).build()
            rows = operations_on(table.device).of_groups(index.groups, needs_all)
            known[keys, needs_all] = _Index(index, rows)
            if table.device:
                table.device.synchronize()  # its next user may be on another stream
        return known[keys, needs_all]


def _result(
    plan: JoinPlan, left: Table, right: Table, matches: Runs, expansion: Expansion | None
) -> Table:
    operations, names = operations_on(left.device), plan.schema.names
    if plan.how == "mark":
        is_found = operations.has_any(matches)
        found = [left[name] if name in left.column_names else is_found for name in names]
        return Table(left.device, list(plan.schema), found, len(left), left.report)
    if plan.how in FILTERING:
        rows, kept = operations.rows_with(matches, plan.how == "semi"), left.select(names)
        return kept if len(rows) == len(left) else gathered(kept, rows)
    is_outer = plan.how != "inner"
    expansion = expansion or operations.expand([matches], keeps_empty=is_outer)
    if plan.how == "single" and not expansion.is_one_to_one:
        raise DataError("a subquery that stands for one value gave more than one row")
    owners = operations.owners(expansion)
    items = operations.items(expansion, owners, matches)
    columns = _paired(names, left, owners, right, items, is_outer).columns
    return Table(left.device, list(plan.schema), columns, expansion.total, left.report)


def _paired(
    names: Sequence[str], left: Table, owners: object, right: Table, items: object, is_outer: bool
) -> Table:
    """Gathers the named columns of both tables, for the rows that `owners` and `items` pair."""
    on_right = set(right.column_names)
    ours = left.select([name for name in names if name not in on_right])
    theirs = gathered(right.select([name for name in names if name in on_right]), items, is_outer)
    ours = ours if owners is None else gathered(ours, owners)
    return ours.with_columns(list(theirs.schema), theirs.columns).select(names)


def _renamed(table: Table, names: Sequence[tuple[str, str]]) -> Table:
    columns: list[Column] = [table[old] for old, _ in names]
    fields = [pa.field(new, column.type) for (_, new), column in zip(names, columns, strict=True)]
    return Table(table.device, fields, columns, len(table))
