"""Stages, and the columns that a plan leaves out."""

import duckdb
import pyarrow as pa
import pytest

import tailrace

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
