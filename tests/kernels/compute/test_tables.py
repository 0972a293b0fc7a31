"""Every row of the table of operations, against DuckDB."""

import functools

import numpy as np
import pyarrow as pa
import pytest
from support import nested_cases, text_cases, time_cases
from support.nvrtc import assert_compiles
from support.sql import duck, mixed_table

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute import views
from tailrace.kernels.compute.expressions import codegen
from tailrace.kernels.compute.expressions.binder import condition_program, values_program
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.expressions.operations import OPERATIONS
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.runtime.backends import device_for

# SQL that uses each operation. A new row of the table fails here until it has some.
VALUES = {
    "literal": ["7", "'é'", "2.50", "date '1969-12-31'"],
    "and": ["flag and i > 0"],
    "or": ["flag or i > 0"],
    "not": ["not flag"],
    "is_null": ["s is null", "price is not null"],
    "if": ["case when flag then s else 'no' end", "coalesce(price, rate)"],
    "lt": ["i < big", "price < rate", "x < y", "s < 'b'", 'day < "at"'],
    "le": ["tiny <= small", 's <= "two words"', "x <= 1"],
    "eq": ["tiny = whole", "s = ''", "x = y"],
    "in": ["tiny in (1, -2)", "s in ('', '日本')", "x in (0.5, 1)", "vast in (7, 1)"],
    "starts_with": ["s like 'a%'"],
    "add": ["i + big", "price + rate", "x + y", "day + tiny"],
    "sub": ["i - big", "vast - price", "x - y", "day - date '1997-01-01'"],
    "mul": ["i * big", "price * rate", "price * tiny", "x * y"],
    "div": ["i / 7", "x / 3"],
    "mod": ["big % 7", "price % 1.5", "x % 2"],
    "math": ["sqrt(abs(x))", "floor(x)"],
    "scale": ["price::int", "i::decimal(12, 3)", '"at"::date'],
    "to_float": ["big::double", "price::double", "y::double"],
    "from_float": ["x::int", "y::decimal(9, 2)"],
    "from_text": ["(case when flag then '02' when i > 0 then ' -1.55' end)::decimal(4, 1)"],
    "count_text": ["big::text", "rate::text", "vast::text", "(rate / 9)::decimal(3, 3)::text"],
    "float_text": ["x::text", "y::text"],
    "float_from_text": ["x::text::double", "price::text::float"],
    "truth_from_text": ["flag::text::boolean", "flag::int::text::boolean"],
    "or_null": [
        "try_cast(i as tinyint)",
        "try_cast(s as int)",
        "try_cast(x * 99 as decimal(3, 1))",
    ],
    "quotient": ["i // 7", "big // nullif(tiny, 0)", "price // 3", "y // -2"],
    "hash": ["hash(big)", "hash(s)", 'hash(x, flag, price, "two words", day)'],
}
# Operations on nested values, text and times have tables of data of their own.
CASES = {name: (mixed_table, texts) for name, texts in VALUES.items()}
CASES |= {
    name: (module.table, texts)
    for module in (nested_cases, text_cases, time_cases)
    for name, texts in module.VALUES.items()
}
BATCH_TEXTS = 30
# Conditions on a column n that holds 0 to 99, in zones of ten.
CONDITIONS = {
    "literal": "false",
    "and": "n > 20 and n < 45",
    "or": "n < 5 or n > 94",
    "not": "not n > 30",
    "is_null": "n is null",
    "lt": "n < 30",
    "le": "n <= 30",
    "eq": "n = 55",
    "in": "n in (3, 77)",
    "starts_with": "digits like '4%'",
    "scale": "n::decimal(9, 2) > 80.5",
    "to_float": "n::double > 80.5e0",
    "from_text": "tens::int >= 8",
    "float_from_text": "tens::double >= 7.5e0",
    "truth_from_text": "try_cast(late as boolean)",
    "or_null": "try_cast(n as decimal(3, 1)) > 80.5",
    **text_cases.CONDITIONS,
    **time_cases.CONDITIONS,
}


def operations_of(program):
    return {instruction.operation for instruction in program.instructions}


def batches():
    """Each operation with its neighbours, whose SQL shares a kernel to save compiling time."""
    found, names, size = {}, [], 0
    for name, (make_table, texts) in CASES.items():
        if names and (CASES[names[0]][0] is not make_table or size + len(texts) > BATCH_TEXTS):
            names, size = [], 0
        names.append(name)
        size += len(texts)
        found[name] = names
    return {name: tuple(names) for name, names in found.items()}


@functools.cache
def computed(names, backend, is_empty):
    table = CASES[names[0]][0]()
    texts = list(dict.fromkeys(text for name in names for text in CASES[name][1]))
    program = values_program(tuple((f"result {k}", t) for k, t in enumerate(texts)), table.schema)
    given = Table.from_arrow(device_for(backend), table.slice(0, 0) if is_empty else table)
    return {t: c.to_arrow() for t, c in zip(texts, evaluate(program, given), strict=True)}


@functools.cache
def duckdbs(names):
    texts = list(dict.fromkeys(text for name in names for text in CASES[name][1]))
    expected = duck(f"select {', '.join(texts)} from t", t=CASES[names[0]][0]())
    return dict(zip(texts, expected.columns, strict=True))


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gives_duckdbs_values_and_takes_an_empty_table(name, backend):
    (make_table, texts), names = CASES[name], batches()[name]
    found, empty = (computed(names, backend, is_empty) for is_empty in (False, True))
    for text in texts:
        assert name in operations_of(values_program((("r", text),), make_table().schema)), text
        found[text].validate(full=True)
        assert found[text].to_pylist() == duckdbs(names)[text].to_pylist(), text
        assert empty[text].equals(found[text][:0]), text


@pytest.mark.parametrize("cases", [VALUES, nested_cases.VALUES], ids=["flat", "nested"])
def test_nvrtc_compiles_the_operations_on_numbers_and_nested_values(cases):
    schema = CASES[next(iter(cases))][0]().schema
    # A kernel gives only the position of a result that is nested, so each is tested for null.
    tested = "{}" if cases is VALUES else "({}) is null"
    texts = [tested.format(texts[-1]) for texts in cases.values()]
    program = values_program(tuple((f"result {k}", t) for k, t in enumerate(texts)), schema)
    source = codegen.source(program, [schema.field(name).type for name in program.columns])
    assert_compiles(source, views.OPTIONS)


@pytest.mark.parametrize("name", [name for name, row in OPERATIONS.items() if row.range_rule])
def test_a_range_rule_leaves_just_the_zones_in_which_duckdb_finds_rows(name):
    table = pa.table({"n": np.arange(100), "digits": [f"{n:02}" for n in range(100)]})
    table = table.append_column("tens", [[f"{n // 10:02}" for n in range(100)]])
    table = table.append_column("late", [["no"] * 70 + ["yes"] * 30])
    starts, no, yes = np.arange(0, 100, 10), np.zeros(10, bool), np.ones(10, bool)
    statistics = {
        key: Statistics(starts, column.take(starts), column.take(starts + 9), no, yes, no)
        for key, column in zip(table.column_names, table.columns, strict=True)
    }
    program = condition_program(CONDITIONS[name], table.schema)
    assert name in operations_of(program)
    _, is_possible = possible_zones([program], statistics)
    zones = duck(f"select distinct n // 10 from t where {CONDITIONS[name]}", t=table)[0]
    assert set(np.flatnonzero(is_possible)) == set(zones.to_pylist())
