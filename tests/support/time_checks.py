"""Dates and times compared as counts, since Python's own types hold neither all years nor units."""

import pyarrow as pa
from support.sql import duck

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.binder import values_program
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.runtime.backends import device_for


def program_of(texts, table):
    return values_program(tuple((f"r{k}", text) for k, text in enumerate(texts)), table.schema)


def values(table, texts, backend):
    found = evaluate(program_of(texts, table), Table.from_arrow(device_for(backend), table))
    return [column.to_arrow() for column in found]


def counts(column):
    if column.type == pa.month_day_nano_interval():
        return [x and x.days * 86_400 * 10**6 + x.nanoseconds // 1000 for x in column.to_pylist()]
    if pa.types.is_temporal(column.type):
        column = column.cast(f"int{column.type.bit_width}")
    return column.to_pylist()


def assert_as_duckdb(table, texts, backend):
    named = ", ".join(f"{text} as r{k}" for k, text in enumerate(texts))
    expected = duck(f"select {named} from t", t=table).columns
    for text, ours, theirs in zip(texts, values(table, texts, backend), expected, strict=True):
        is_interval = theirs.type == pa.month_day_nano_interval()
        assert ours.type == (pa.duration("us") if is_interval else theirs.type), text
        assert counts(ours) == counts(theirs), text
