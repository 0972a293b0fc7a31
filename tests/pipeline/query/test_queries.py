"""Each clause and trap of a query against DuckDB, and what is refused."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from support.sql import duck

import tailrace
from tailrace.kernels.errors import DataError, UsageError

TABLES = {
    "a": pa.table(
        {
            "k": [1, 1, 2, 3, None, 5, None],
            "x": [10, 20, None, 40, 50, 60, None],
            "Two Words": ["p", "q", "p", None, "é", "", "p"],
        }
    ),
    "b": pa.table({"k": pa.array([1, 1, 3, 4, None], pa.int32()), "y": [10, None, 45, 7, 50]}),
    "n": pa.table({"k": [1, 4], "s": [{"f": 1, "g": [2]}, None]}),
}
# Those that a device runs differently from any job of steps.
ON_EVERY_BACKEND = [
    "select * from a full join b using (k)",
    "select k, k in (select k from b), exists (from b where b.k = a.k and y > x) from a",
    "select x, (select count(*) from b where b.k < a.k or a.k is null) from a",
    "select k, (select y from b where b.k = a.k and y > 8) from a",
    "select count(*) from a, b, (select 1)",
    "select k from b union all select x / 8 from a union select null",
    "select x, y from a join b on a.k is not distinct from b.k and \"two words\" <> 'q'",
    "select a.k, s from a full join n on a.k = n.k union all select 9, null",
]
CLAUSES = [
    "select 1 + 1, 'x'",
    "from a",
    "select a.* exclude (k) replace (x + 1 as x), b.*, K from a natural join b",
    "select * from a right join b using (k) left join n using (k)",
    "select * from a, b right join n on b.k = n.k",
    "select * from a left join (b join n using (k)) on a.k = b.k",
    "select * from a left join b on a.k = b.k and x > 10 and y > 10 where y is null",
    "select * from a left join b on a.k = b.k and y in (select x from a)",
    "select * from a full join b on x < y and a.k = 1",
    "select * from a semi join b using (k) anti join n on a.k = n.k",
    "select * from a join b on a.k + 1 = b.k or x = y",
    "select * from a, b where (a.k = b.k and x = 10) or (a.k = b.k and y = 45)",
    "select x + 1 as z, z * 2 as w from a where w > 30",
    "select k % 2 as odd, sum(x) as x from a group by odd having x > 60 or min(x) is null",
    'select "Two Words", count(*), 1 from a group by all',
    "select k + 1, (k + 1) * 2, max(x) - min(x) from a group by 1",
    "select count(*), sum(x) from a where false",
    "select 1 from a having count(*) > 99",
    "select distinct k, x > 30 from a",
    "select s.f, n.s.g[1] from n",
    "select * from (select k, k from a) t(one) where one > 1",
    "select * from (select k, sum(x) as t from a group by k) where k = 1 or t > 50",
    "select * from (select * from a order by x limit 3) where k = 1",
    "select * from (select count(*) as c from a) where false",
    "with t(u) as (select k from a), v as (select u + 1 as u from t) from t join v using (u)",
    "with a as (select k + 1 as k from a) from a select (with a as (from b) select max(k) from a)",
    "select * from (select k from a union all select y from b) where k // 2 = 5",
    "select k from a where k not in (select k from b)",
    "select k from a where k not in (select k from b where k > 0)",
    "select k from a where k not in (select k from b where false)",
    "select x from a where x not in (select y from b where b.k = a.k)",
    "select x from a where (k, x) in (select k, y from b) and k = any (select k from n)",
    "select x from a where not exists (from b where b.k = a.k) or x = 10",
    "select k, (select count(*) + 1 from b where b.k = a.k) from a",
    "select k, (select count(y) from b where b.k = a.k having count(*) < 2) from a",
    "select k, (select count(*) from b where b.k = a.k group by b.k) from a",
    "select k from a where exists (select max(y) from b where b.k = a.k)",
    "select k, 0 in (select count(*) from b where b.k = a.k and x > 10) from a",
    "select k, (select y + x from b where b.k >= a.k order by y limit 1 offset 1) from a",
    "select k, (select count(*) from (select y from b where y > x union select a.k)) from a",
    "select k from a where exists (from b where exists (from n where n.k = b.k and x > y))",
    "select k, (select sum(y) from b left join n on n.k = b.k and n.k = a.k) from a",
    "select k, sum(x) from a group by k having sum(x) > (select min(y) from b where b.k = a.k)",
    "select sum((select max(y) from b where b.k = a.k)), (select 7) from a",
    "select (select k from b) from a where false",
    "select k, rank() over (order by sum(x) desc), sum(count(*)) over () from a group by k",
    "select k, x from a window w as (partition by k) qualify row_number() over (w order by x) = 1",
    "select * from (select k, x, lag(x) over (partition by k order by x) from a) where x > 10",
]
ORDERED = [
    "select x as k, k as x from a order by k desc nulls first, 2",
    "select k from a order by -x, k limit 3 offset 1",
    "select k, x from a order by all desc offset 4",
    "select k from a group by k order by count(*), 1 fetch first 2 rows only",
    "(select k from a order by k limit 2) union all select y from b order by k limit all",
]


def run(text, backend="cpu", **options):
    return tailrace.sql(text, TABLES, backend=backend, executor="local", **options)


def rows(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def assert_duckdbs_rows(text, backend):
    query = run(text, backend)
    found, expected = query.to_arrow(), duck(text, **TABLES)
    assert found.schema.types == query.schema.types
    expected = expected.rename_columns(found.column_names).cast(
        pa.schema(f.with_nullable(True) for f in found.schema)
    )
    assert sorted(rows(found), key=repr) == sorted(rows(expected), key=repr)


@pytest.mark.parametrize("text", ON_EVERY_BACKEND)
def test_a_query_gives_duckdbs_rows_on_every_backend(text, backend):
    assert_duckdbs_rows(text, backend)


@pytest.mark.parametrize("text", CLAUSES)
def test_a_query_gives_duckdbs_rows(text):
    assert_duckdbs_rows(text, "cpu")


@pytest.mark.parametrize("text", ORDERED)
def test_a_query_gives_duckdbs_order(text):
    assert rows(run(text).to_arrow()) == rows(duck(text, **TABLES))


def test_columns_are_named_as_they_are_written():
    query = run('select K, a.k, "TWO WORDS", x + 1, x as "a b", s.f from a join n using (k)')
    assert query.schema.names == ["k", "k_1", "Two Words", "x + 1", "a b", "f"]


def test_a_scalar_subquery_with_two_rows_is_an_error(backend):
    for text in (
        "select (select k from b) from a",
        "select (select y from b where k = a.k) from a",
    ):
        with pytest.raises(DataError, match=r"^sql: a subquery .* gave more than one row"):
            run(text, backend).to_arrow()


@pytest.mark.parametrize(
    "value",
    [
        *("'; DROP TABLE a; --\\", "$v", "", None, True, -(2**63), 0.1, -np.inf, np.int8(3)),
        *(decimal.Decimal("-1.50"), datetime.date(1969, 1, 2), datetime.time(1, 2, 3, 4)),
        *(datetime.datetime(1969, 1, 2, 3, 4, 5, 6), datetime.timedelta(days=-1, microseconds=5)),
        datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=2))),
    ],
)
def test_a_parameter_is_a_value(value):
    found = run("select $v, '$v' from a limit $n", params={"v": value, "n": 1}).to_arrow()
    assert rows(found) == [(value, "$v")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select from a where", "is not a SQL query"),
        ("select 1; select 2", "is not one SQL query"),
        ("delete from a", "DELETE is not supported"),
        ("from a intersect from a", "INTERSECT is not supported"),
        ("from a union all by name from b", "UNION BY NAME is not supported"),
        ("with recursive t as (select 1) from t", "WITH RECURSIVE is not supported"),
        ("select distinct on (k) k from a", "DISTINCT ON is not supported"),
        ("select k from a group by rollup (k)", "ROLLUP is not supported"),
        ("from a using sample 1", "SAMPLE is not supported"),
        ("from a limit 10%", "LIMIT with a percentage is not supported"),
        ("from a asof join b using (k)", "ASOF JOIN is not supported"),
        ("from a, lateral (select x)", "LATERAL in FROM is not supported"),
        ("from a, (select x)", "uses a table beside it"),
        ("from a join b on x::text = y", "in `x::text = y`, .* do not mix"),
        ("from (values (1))", "VALUES.* is not supported"),
        ("from read_parquet('a')", "a function in FROM"),
        ("from a where x > all (select y from b)", "ALL, other than"),
        ("select md5(x) from a", r"in `md5\(x\)`, MD5 is not supported"),
        ("select (select sum(x) from b) from a", "an aggregate of an outer query's columns"),
        ("from c", "there is no table 'c'; `tables` has a, b, n"),
        ("from 'nowhere/*.parquet'", "nowhere"),
        ("select xx from a", "FROM has no column 'xx'; did you mean 'x'"),
        ("select b.x from a, b", "b has no column 'x'"),
        ("select k from a, b", "'k' is ambiguous: it could be a.k or b.k"),
        ("select x from a group by k", "column 'x' must be in GROUP BY"),
        ("from a where sum(x) > 1", "an aggregate cannot be in WHERE"),
        ("from a where rank() over () > 1", "a window function cannot be in WHERE"),
        ("from a order by 4", "a constant in ORDER BY must be from 1 to 3"),
        ("from a union from b", "the sides of a UNION have 3 and 2 columns"),
        ("select 'x' union select 1", "a column of a UNION is string on one side"),
        ("select (from b)", "a subquery gives 2 columns where 1 is needed"),
        ("select $v", r"no value for \$v"),
        ("from a" + ", a" * 100, "at most 100 places"),
        (
            "select x as a0, "
            + ", ".join(f"a{k} + a{k} as a{k + 1}" for k in range(40))
            + " from a",
            "an expression may have 50,000 parts",
        ),
    ],
)
def test_anything_else_is_refused_by_name(text, message):
    with pytest.raises(UsageError, match=f"^sql: .*{message}"):
        run(text)
