"""`unnest`: turning lists into rows, and structs into columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn
from tailrace.kernels.columns.conform import repeated
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import is_list, storage_type
from tailrace.kernels.compute.rows.gather import gathered, gathered_column, row_bytes
from tailrace.kernels.compute.rows.pieces import Piece, Pieces, in_pieces, operations_on
from tailrace.kernels.compute.rows.runs import Expansion, Runs
from tailrace.kernels.errors import UsageError


def unnested_schema(given: pa.Schema, names: Sequence[str]) -> pa.Schema:
    known, chosen = Names(given.names), set(names)
    for name in names:
        kind = given.field(known.index(name, "its input")).type
        stored = storage_type(kind)
        if not (is_list(stored) or pa.types.is_struct(stored) or kind == pa.null()):
            raise UsageError(f"column {name!r} is {kind}, which is neither a list nor a struct")
    fields = [new for old in given for new in (_fields(old) if old.name in chosen else [old])]
    places = Names([field.name for field in fields]).places
    if repeated := [field.name for k, field in enumerate(fields) if places[field.name] != k]:
        raise UsageError(f"there would be two columns called {repeated[0]!r}; rename one first")
    return pa.schema(fields)


def unnest(table: Table, names: Sequence[str], max_bytes: int) -> Pieces:
    """Unnests the named columns. Several lists go side by side, and shorter ones end in nulls."""
    # A column that has no value, and so no type, is taken for one of lists.
    for name in (name for name in names if table[name].type == pa.null()):
        nulls = repeated(table.device, pa.nulls(1, pa.list_(pa.null())), len(table))
        table = table.with_columns([pa.field(name, nulls.type)], [nulls])
    fields, operations = list(unnested_schema(table.schema, names)), operations_on(table.device)
    lists = {
        name: operations.of_lists(table[name])
        for name in names
        if is_list(storage_type(table[name].type))
    }
    rest = table.select([name for name in table if name not in lists])

    def flattened(rows: Table, items: dict[str, Column]) -> Table:
        columns: list[Column] = []
        for name in table:
            is_struct = name in names and name not in lists
            columns += (
                members(rows[name]) if is_struct else [(items if name in lists else rows)[name]]
            )
        return Table(table.device, fields, columns, len(rows), table.report)

    def make(rows: Table, runs: Sequence[Runs], expansion: Expansion) -> Table:
        owners = operations.owners(expansion)
        items = {
            name: gathered_column(child, operations.items(expansion, owners, own), len(runs) > 1)
            for (name, (_, child)), own in zip(lists.items(), runs, strict=True)
        }
        return flattened(rows if owners is None else gathered(rows, owners), items)

    if not lists:
        return [Piece(lambda: flattened(rest, {}))]
    item_bytes = sum(child.nbytes / max(len(child), 1) for _, child in lists.values())
    runs = [own for own, _ in lists.values()]
    return in_pieces(rest, runs, False, make, row_bytes(rest) + item_bytes, max_bytes)


def members(column: Column) -> Iterator[Column]:
    """Yields the fields of a column of structs, which are null wherever the struct is."""
    if not isinstance(column, DeviceColumn):
        array = column.to_arrow()
        for member in getattr(array, "storage", array).flatten():
            yield HostColumn(pa.chunked_array([member]))
        return
    column.wait()
    for child in column.children:
        child.wait()
        yield child.with_validity(
            bitmaps.intersect(column.device, len(column), child.validity, column.validity, 1)
        )


def _fields(field: pa.Field) -> list[pa.Field]:
    kind = storage_type(field.type)
    if is_list(kind) or kind == pa.null():
        return [pa.field(field.name, getattr(kind, "value_type", kind))]
    return [pa.field(member.name, member.type) for member in kind]
