"""What a query's plan reads and in what order, and the ways to run one."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from support.jobs import finished, started

import tailrace
from tailrace.kernels.errors import UsageError
from tailrace.pipeline import executors
from tailrace.pipeline.cli.commands import commands
from tailrace.pipeline.execute.local import LocalExecutor
from tailrace.pipeline.plan import pushdown
from tailrace.pipeline.query import lowering

ROWS = 4000
ON_CPU = {"backend": "cpu", "executor": "local"}


@pytest.fixture
def tables(tmp_path):
    n = np.arange(ROWS)
    given = {
        "sales": {"id": n, "day": n // 40, "shop": n % 50, "cost": n / 4},
        "days": {"day": n[:100], "week": n[:100] // 7},
        "shops": {"shop": n[:50], "town": [f"t{k % 5}" for k in range(50)]},
    }
    for name, columns in given.items():
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet", row_group_size=500)
    return {name: tmp_path / f"{name}.parquet" for name in given}


def plan_of(text, tables):
    lines = tailrace.sql(text, tables, **ON_CPU).explain().splitlines()
    return [
        line.replace(f"{tables['sales'].parent}/", "") for line in lines if "rename" not in line
    ]


def test_filters_and_columns_reach_the_files_and_the_largest_table_is_streamed(tables):
    text = """select sum(cost) from days d, shops p, (select * from sales) s
        where s.day = d.day and p.shop = s.shop and town = 't1' and id >= 3000"""
    first, *others = plan_of(text, tables)
    assert first.startswith("read 1,000 rows of sales.parquet [id, day, shop, cost]; statistics")
    assert others == [
        "filter id >= 3000",
        "inner join on shop_4 = shop",
        "    read 50 rows of shops.parquet [shop, town]",
        "    filter town = 't1'",
        "inner join on day_4 = day",
        "    read 100 rows of days.parquet [day]",
        "aggregate: sum = SUM(cost_3)",
    ]


def test_a_condition_within_every_option_avoids_a_cross_product(tables):
    text = """select id from sales s, days d
        where (s.day = d.day and week = 1 and id < 5) or (d.day = s.day and week = 2 and id=600)"""
    plan = plan_of(text, tables)
    assert plan[0].startswith("read 1,000 rows")
    assert plan[2].startswith("inner join on day = day_2 AND (")


@pytest.mark.parametrize(
    "text",
    [
        "with t as (select shop, sum(cost) as c from sales group by 1) "
        "select shop from t where c = (select max(c) from t)",
        "select shop from shops where shop in (select max(shop) from sales) "
        "and shop + 0 >= (select max(shop) from sales)",
    ],
)
def test_a_shared_subquery_is_computed_once(tables, executor, cluster_clients, text):
    client = cluster_clients(False) if executor == "dask" else None
    query = tailrace.sql(text, tables, backend="cpu", executor=executor, client=client)
    assert query.explain().count("sales.parquet") == 1
    assert query.to_arrow()[0].to_pylist() == [49]
    assert ROWS <= query.report["input_rows"] <= ROWS + 50


@pytest.mark.parametrize(("condition", "reads"), [("", 1), ("and b.id > 3000", 2)])
def test_a_table_is_read_once_unless_each_scan_is_pruned(tables, monkeypatch, condition, reads):
    monkeypatch.setattr(lowering, "_TINY_ROWS", 100)
    text = f"select count(*) from sales a, sales b where a.id = b.id and a.id > 3989 {condition}"
    query = tailrace.sql(text, tables, **ON_CPU)
    assert query.explain().count("sales.parquet") == reads
    assert query.to_arrow()[0].to_pylist() == [10]


def test_a_chain_of_shared_subqueries_is_planned_in_linear_time(tables):
    chain = (f"t{k + 1} as (select a.day from t{k} a join t{k} b using (day))" for k in range(24))
    text = f"with t0 as (from days), {', '.join(chain)} select count(*) from t24"
    assert tailrace.sql(text, tables, **ON_CPU).to_arrow()[0].to_pylist() == [100]


@pytest.mark.parametrize(
    ("weeks", "read", "count"), [("= 2", 1000, 280), ("< 0", 0, 0), ("> -1", ROWS, ROWS)]
)
def test_the_small_sides_keys_prune_the_large_one(tables, monkeypatch, backend, weeks, read, count):
    monkeypatch.setattr(pushdown, "LEAST_NARROWED_ROWS", 1000)
    text = f"select count(*) from days join sales using (day) where week {weeks}"
    query = tailrace.sql(text, tables, backend=backend, executor="local")
    assert query.to_arrow()[0].to_pylist() == [count]
    assert query.report["input_rows"] - 100 * bool(count) <= read
    assert (query.report["bytes_skipped"] > 0) == (read < ROWS)


def test_an_outer_joins_keys_prune_nothing(tables, monkeypatch):
    monkeypatch.setattr(pushdown, "LEAST_NARROWED_ROWS", 1000)
    text = "select count(*) from sales s left join days d on s.day = d.day and week = 2"
    assert tailrace.sql(text, tables, **ON_CPU).to_arrow()[0].to_pylist() == [ROWS]


def test_a_query_is_planned_again_for_other_columns(tmp_path):
    for columns in ({"a": [1]}, {"b": ["x"]}):
        pq.write_table(pa.table(columns), tmp_path / "t.parquet")
        found = tailrace.sql(f"from '{tmp_path}/*.parquet'", **ON_CPU).to_arrow()
        assert found.to_pydict() == columns


def test_a_star_never_hides_a_column_that_only_later_files_have(tmp_path):
    pq.write_table(pa.table({"k": [1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"k": [1], "b": [2]}), tmp_path / "2.parquet")
    assert (
        len(tailrace.sql("select k, count(*) over () from t", {"t": tmp_path}, **ON_CPU).to_arrow())
        == 2
    )
    with pytest.raises(tailrace.TailraceError, match="'b'"):
        tailrace.sql("select count(*) from (select distinct * from t)", {"t": tmp_path})
    with pytest.raises(tailrace.TailraceError, match="'b'"):
        tailrace.scan(tmp_path, **ON_CPU).distinct().aggregate(n="count(*)").to_arrow()


def test_data_sets_are_tables_and_queries_are_data_sets(tables, cluster_clients):
    sales = tailrace.scan(tables["sales"], client=cluster_clients(False), backend="cpu")
    held = sales.filter("id < 100").persist()
    few = tailrace.sql(
        "select count(*) as n from t, (select 1 from u limit 3)", {"t": held, "u": sales}
    )
    again = tailrace.sql("select n + 1 as n from q", {"q": few}).derive(m="n * 2")
    assert again.join({"n": [301], "z": [0]}, "n").to_arrow().to_pylist() == [
        {"n": 301, "m": 602, "z": 0}
    ]
    assert again._client is cluster_clients(False)
    with pytest.raises(UsageError, match="a map step hides the columns of 't'"):
        tailrace.sql("from t", {"t": sales.map(lambda table: table)})
    with pytest.raises(UsageError, match="sql: a table was persisted with another"):
        tailrace.sql("from t", {"t": held}, executor="local")


def test_a_job_may_have_a_query_in_place_of_an_input(tmp_path, tables, monkeypatch, capsys):
    monkeypatch.setattr("tailrace.pipeline.cluster.launch.has_shared", lambda: False)
    monkeypatch.setattr(executors, "_announced", [])
    job = {
        "tables": {"sales": "sales.parquet", "shops": {"path": "shops.parquet"}},
        "sql": "select town, count(*) as n from sales join shops using (shop) group by 1",
        "steps": [{"filter": "town < 't2'"}],
        "output": {"path": "out", "partition_by": "town"},
        "cluster": {"backend": "cpu"},
    }
    (path := tmp_path / "job.yaml").write_text(json.dumps(job))
    result = tailrace.run(path)
    assert "so it runs in this process" in capsys.readouterr().err
    assert result.to_arrow().to_pydict() == {"town": ["t0", "t1"], "n": [800, 800]}
    assert result.report["config"]["sql"] == job["sql"]
    assert tailrace.run(path, resume=True).report == result.report
    for overrides, flag, message in [
        ({"sql": job["sql"] + " "}, "resume", "sql or its parameters have changed"),
        ({}, "incremental", "needs a job with `input`"),
        ({"tables.shops": "out", "sql": "from sales, shops"}, "overwrite", "inside the input"),
        ({"input.path": "x"}, "overwrite", "either `input` or `sql`"),
        ({"tables.shops.pth": "x"}, "overwrite", "did you mean path"),
    ]:
        with pytest.raises(UsageError, match=message):
            tailrace.run(path, overrides=overrides, **{flag: True})
    tables["shops"].touch()
    with pytest.raises(UsageError, match=r"shops.parquet has changed"):
        tailrace.run(path, resume=True)


def test_the_command_prints_a_table(tables):
    text = f"select day, $since as d, $code as c from '{tables['days']}' where week = $w limit 2"
    given = ["--param", "w=3", "--param", "since=2026-01-31", "--param", "code=007"]
    with started("-m", "tailrace", "sql", text, *given, "--set", "cluster.backend=cpu") as process:
        result = finished(process)
    assert result.stdout.split() == [
        "day",
        "d",
        "c",
        "21",
        "2026-01-31",
        "007",
        "22",
        "2026-01-31",
        "007",
    ]
    assert "no cluster is running, so it runs in this process" in result.stderr


def test_the_command_writes_an_output_and_prints_a_plan(tables, tmp_path):
    given = ["sql", "-t", f"d={tables['days']}", "--param", "x=2026-01-31", "-o", tmp_path / "out"]
    text = "select max(week) as w, $x as x from d"
    shown = CliRunner().invoke(commands, [*map(str, given), "--dry-run", "-"], "\ufeff" + text)
    assert "aggregate: max = MAX(week)\n" in shown.stdout
    assert f"write parquet to {tmp_path}/out" in shown.stdout
    with started("-m", "tailrace", *given, text) as process:
        assert finished(process).returncode == 0
    assert pq.read_table(tmp_path / "out").to_pylist() == [
        {"w": 14, "x": datetime.date(2026, 1, 31)}
    ]


def test_a_side_that_is_built_again_counts_once_in_the_report(tables, monkeypatch):
    def counts():
        text = "SELECT town, cost FROM sales JOIN shops USING (shop)"
        query = tailrace.sql(text, tables, **ON_CPU)
        assert len(query.to_arrow()) == ROWS
        return query.report["input_rows"], query.report["bytes_read"], query.report["tasks"]

    _, bytes_read, tasks = counts()
    losses = iter([True])
    monkeypatch.setattr(LocalExecutor, "is_lost", lambda *_: next(losses, False))
    assert counts() == (ROWS + 50, bytes_read, tasks + 1)
