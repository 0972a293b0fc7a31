"""Stages, and the columns that a plan leaves out."""

import contextlib
import random

import duckdb
import pyarrow as pa
import pytest

import tailrace
from tailrace.kernels.columns.table import Table

ROWS = pa.table({"a": [1, 2, 3], "b": [10, 20, 30], "huge": [2**62] * 3})
OVERFLOWS = "huge * 4"


@pytest.fixture
def rows(backend):
    return tailrace.scan(ROWS, backend=backend, executor="local", partition_rows=2)


def test_each_reduction_ends_a_stage(rows):
    dataset = (
        rows.filter("a > 1").aggregate("a", s="sum(b)").aggregate(t="max(s)").derive(u="t + 1")
    )
    stages = dataset._prepare().plan.stages
    shapes = [([s.name for s in stage.steps], stage.reduction is not None) for stage in stages]
    assert shapes == [(["filter"], True), ([], True), (["derive"], False)]
    assert [stage.source for stage in stages[1:]] == stages[:-1]
    assert dataset.to_arrow().to_pylist() == [{"t": 30, "u": 31}]


@pytest.mark.parametrize(
    ("steps", "read", "query"),
    [
        (lambda d: d.derive(x=OVERFLOWS, y="a + 1").select("y"), ["a"], "a + 1 AS y"),
        (lambda d: d.derive(x="b", z=OVERFLOWS, y="X + 1").select("y"), ["b"], "b + 1 AS y"),
        (lambda d: d.derive(x=OVERFLOWS).derive(y="x + 1").select("b"), ["b"], "b"),
        (lambda d: d.derive(a="b", y="a").select("y"), ["a", "b"], "a AS y"),
        (lambda d: d.derive(a="b * 2", x=OVERFLOWS).select("a"), ["a", "b"], "b * 2 AS a"),
        (
            lambda d: d.derive(x=OVERFLOWS).select("x", "a").aggregate(n="count(*)"),
            [],
            "count(*) AS n",
        ),
        (
            lambda d: d.map(lambda t: t).derive(x=OVERFLOWS, y="a").aggregate(s="sum(y)"),
            ROWS.column_names,
            "sum(a)::BIGINT AS s",
        ),
    ],
)
def test_derived_columns_that_nothing_uses_are_not_computed(rows, steps, read, query):
    dataset = steps(rows)
    assert dataset._prepare().plan.selection.schema.names == read
    expected = duckdb.from_arrow(ROWS).query("t", f"SELECT {query} FROM t").to_arrow_table()
    assert dataset.to_arrow().to_pydict() == expected.to_pydict()


def test_an_unused_column_is_still_checked(rows):
    with pytest.raises(tailrace.TailraceError, match="no column 'c'"):
        rows.derive(x="c + 1")
    with pytest.raises(tailrace.TailraceError, match="overflows"):
        rows.derive(x=OVERFLOWS).to_arrow()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (lambda d: d.derive(d="a * 2", a="NULL").derive(c="a + 1").select("d", "c"), [None] * 3),
        (lambda d: d.derive(A="NULL").derive(c="A + 1").select("a", "c"), [None] * 3),
        (lambda d: d.derive(d="a * 2", a="NULL").aggregate(c="sum(a + d)"), [None]),
        (lambda d: d.derive(n="NULL").derive(c="CAST(n AS DOUBLE)").select("c"), [None] * 3),
        (lambda d: d.derive(d="a", a="NULL").filter("a + 1 > 0").aggregate(c="count(d)"), [0]),
    ],
)
def test_a_column_that_is_folded_away_still_counts_as_used(rows, steps, expected):
    assert steps(rows).to_arrow()["c"].to_pylist() == expected


def test_a_function_can_give_columns_of_no_type_for_no_rows(backend):
    def tenfold(table):
        values = table["a"].to_arrow().to_pylist()
        return pa.table({"a": values, "y": [10 * value for value in values]})

    rows = tailrace.scan(ROWS, backend=backend, executor="local", partition_rows=1)
    mapped = rows.filter("a <> 2").map(tenfold)
    assert mapped.filter("a > 0").aggregate(c="sum(y * 2)").to_arrow()["c"].to_pylist() == [80]
    doubled = mapped.select("a", "y").derive(c="y * 2").select("c")
    assert doubled.to_arrow()["c"].to_pylist() == [20, 60]


def random_step(rng, dataset, names):
    def term():
        name = rng.choice(names)
        return rng.choice([name, name, name.swapcase(), "NULL", "3"])

    def value():
        forms = ["{}", "{} + {}", "coalesce({}, {})", "CASE WHEN false THEN {} ELSE {} END"]
        return rng.choice([*forms, "CAST({} AS DOUBLE)"]).format(term(), term())

    new = rng.sample(["a", "A", "b", "c", "C", "d"], 2)
    return rng.choice(
        [
            *[lambda: dataset.derive({name: value() for name in new})] * 3,
            lambda: dataset.select(rng.sample(names, rng.randint(1, len(names)))),
            lambda: dataset.filter(f"coalesce({value()}, 5) > 1"),
            lambda: dataset.aggregate(values={name: f"max({value()})" for name in new}),
        ]
    )()


@pytest.mark.filterwarnings("ignore:.*there are now two columns")
@pytest.mark.parametrize("after_a_map", [False, True])
def test_dropping_columns_never_changes_a_result(after_a_map):
    table = pa.table({"a": [1, None, 3, 4], "b": [5, 0, 7, None], "C": [2, 2, 1, 9]})
    for seed in range(200):
        rng, dataset = random.Random(seed), tailrace.scan(table, backend="cpu", executor="local")
        start = dataset.map(lambda rows: rows) if after_a_map else dataset
        for _ in range(5):
            with contextlib.suppress(tailrace.TailraceError):  # a name that is absent or ambiguous
                dataset = random_step(rng, dataset, dataset.schema.names)
        expected = Table.from_arrow(None, table)
        for step in dataset._steps:  # each as it was written, with all its columns
            expected = step.apply(expected)
        for options in dataset._configured:
            start = start._then(**options.model_dump(exclude_none=True))
        assert start.to_arrow().to_pydict() == expected.to_arrow().to_pydict(), seed
