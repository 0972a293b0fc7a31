"""DISTINCT: keeping one row for each key."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import is_list, plain_type, storage_type
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.keys import Groups, has_order
from tailrace.kernels.compute.order import SortKey, argsort
from tailrace.kernels.compute.rows.gather import gathered
from tailrace.kernels.compute.rows.pieces import operations_on
from tailrace.kernels.compute.rows.unnest import members


def can_tell_apart(kind: pa.DataType) -> bool:
    kind = storage_type(plain_type(kind))
    if is_list(kind) or pa.types.is_map(kind) or pa.types.is_struct(kind):
        children = [kind.field(k).type for k in range(kind.num_fields)]
        return bool(children) and all(map(can_tell_apart, children))
    return has_order(kind)


def distinct_rows(table: Table, keys: Sequence[Column], order: Sequence[SortKey]) -> Table:
    """Keeps each key's first row by `order`, or the earliest of those that tie.

    The rows that are kept stay in the table's order. Two nulls count as equal.
    """
    if len(table) < 2:
        return table
    groups = _groups(keys)
    if groups.size == len(table):
        return table
    ordered = argsort(table.device, order, len(table)) if order else None
    return gathered(table, operations_on(table.device).firsts(groups, ordered))


def _groups(columns: Sequence[Column]) -> Groups:
    return keys_of(columns[0].device, list(map(_flat, columns)), len(columns[0])).group()


def _flat(column: Column) -> Column:
    """Replaces a nested column by a flat one, made of the group numbers of its parts."""
    kind, operations = storage_type(column.type), operations_on(column.device)
    if not kind.num_fields:
        return column
    if pa.types.is_struct(kind):
        return operations.numbers(_groups(list(members(column))), column)
    runs, items = operations.of_lists(column)
    return operations.numbers(_groups([items]), column, runs)
