"""Bringing a file's table to the wider types that it shares with other files."""

from __future__ import annotations

import dataclasses

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.conform import conformed, conformed_arrow
from tailrace.kernels.columns.table import Fallback, Table
from tailrace.kernels.columns.widening import common_column
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.evaluate import evaluate, filter_rows
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.errors import DataError

_EXACT_IN_A_DOUBLE = 2**53


def widened(table: Table, schema: pa.Schema) -> Table:
    """Casts a table to the schema. A value that its new type cannot hold exactly is a DataError.

    On a device, a cast that has no kernel goes through the host, and is reported as a fallback.
    """
    fields, columns, fallbacks = [], [], []
    own = table.schema
    for field in schema if len(table) else ():
        stored = own.field(field.name)
        if stored.type == field.type or common_column(stored, field):
            continue
        one = table.select([field.name])
        if table.device and _has_kernel(stored.type, field.type):
            columns.append(_on_device(one, field))
        else:
            host = conformed_arrow(one.to_arrow(), pa.schema([field]))
            columns.append(Table.from_arrow(table.device, host).columns[0])
            if table.device:
                reason = f"another file makes it {field.type}"
                fallbacks.append(Fallback(field.name, str(stored.type), reason))
        fields.append(field)
    if fields:
        report = dataclasses.replace(table.report, fallbacks=[*table.report.fallbacks, *fallbacks])
        table = table.with_columns(fields, columns).with_report(report)
    return conformed(table, schema)


def _has_kernel(source: pa.DataType, target: pa.DataType) -> bool:
    is_cast = kinds.family(source) in (*kinds.COUNTED, Family.FLOAT) and source != pa.float16()
    return is_cast and kinds.family(target) is not Family.OTHER


def _on_device(table: Table, field: pa.Field) -> Column:
    b, source = Builder(), table.columns[0].type
    b.origin = f"column {field.name!r}"
    column = b.emit("column", detail=field.name, to=kinds.computed_type(source))
    if pa.types.is_integer(source) and source.bit_width == 64 and field.type == pa.float64():
        low, high = (b.literal(sign * _EXACT_IN_A_DOUBLE, pa.int64()) for sign in (-1, 1))
        is_outside = b.join("or", [b.compare("lt", column, low), b.compare("lt", high, column)])
        if len(filter_rows(b.finish([is_outside]), table, kept=[])):
            raise DataError(
                f"{b.origin} has an integer beyond 2^53, which {field.type} would round"
            )
    return evaluate(b.finish([b.cast(column, field.type)]), table)[0]
