"""Sort, limit, distinct, unnest, drop and rename, and random jobs of all steps, against DuckDB."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.queries import Twin
from support.sql import mixed_table

import tailrace
from tailrace.kernels.errors import DataError, UsageError
from tailrace.pipeline.execute.layout import RunOptions
from tailrace.pipeline.plan.order_steps import Sort

TABLE = mixed_table().select(["tiny", "s", "i", "x", "flag", "day"])
NESTED = pa.table(
    {
        "id": range(8),
        "tags": [["a", None], [], None, ["é"], ["a", None], [], None, ["a"]],
        "pair": pa.array([[1, 2], None, [3, 4], [1, 2]] * 2, pa.list_(pa.int8(), 2)),
        "point": [{"x": 1, "y": [0.0]}, None, {"x": None, "y": None}, {"x": 1, "y": [-0.0]}] * 2,
        "deep": pa.array(
            [[[1], []], [[], [1]], None, [None]] * 2, pa.large_list(pa.list_(pa.int8()))
        ),
        "pairs": pa.array([[("a", 1)], [], None, [("a", 2)]] * 2, pa.map_(pa.string(), pa.int8())),
    }
)


def test_a_sort_is_stable_and_puts_nulls_last_unless_told(scan_here):
    rows = Twin.of(scan_here, TABLE, partition_rows=110)
    rows.sort("tiny").check()
    rows.sort("flag DESC", "s nulls first").select(["i"]).check()
    rows.sort("i % 3 desc NULLS FIRST", "x asc").check()
    rows.filter("false").sort("s").check()
    rows.filter("flag").limit(70, offset=3).check()
    assert scan_here({"a desc": [2, 1]}).sort("a desc").to_arrow()[0].to_pylist() == [1, 2]


@pytest.mark.parametrize("step", ["top", "distinct", "sort", "limit"])
def test_ties_go_by_the_inputs_order_whatever_task_ends_first(cluster_clients, step):
    rows = Twin.of(
        tailrace.scan, TABLE, client=cluster_clients(False), backend="cpu", partition_rows=15
    )
    chosen = {
        "top": lambda: rows.sort("flag").limit(40, offset=3),
        "distinct": lambda: rows.distinct(["s", "tiny"], ["flag desc"]),
        "sort": lambda: rows.sort("flag"),
        "limit": lambda: rows.filter("flag").limit(50, offset=7),
    }
    chosen[step]().check()


def test_many_partial_tables_are_merged_in_order(scan_on_cpu):
    Twin.of(scan_on_cpu, TABLE, partition_rows=4).distinct(["s", "tiny"], ["flag"]).check()


def test_a_sort_before_a_limit_never_gathers_its_input(scan_here, monkeypatch):
    sizes, result = [], Sort.result
    monkeypatch.setattr(Sort, "result", lambda *a: sizes.extend(map(len, a[2])) or result(*a))
    rows = Twin.of(scan_here, TABLE, partition_rows=100)
    rows.sort("s desc", "flag").derive("j", "i + 1").select(["j"]).limit(4, offset=2).check()
    assert sizes == [6, 6, 6]
    rows.sort("s").filter("flag").limit(4).check()


@pytest.mark.parametrize("partition_rows", [None, 20_000])
def test_a_limit_stops_reading(cluster_clients, write, executor, partition_rows):
    path, chosen = write({"n": np.arange(600_000)}), {"executor": executor, "backend": "cpu"}
    client = cluster_clients(False) if executor == "dask" else None
    rows = tailrace.scan(path, client=client, partition_rows=partition_rows, **chosen)
    rows = rows.derive(m="n % (n - 300000)")  # which fails in one row
    first = rows.filter("n % 1000 = 0").limit(25, offset=5)
    assert first.to_arrow()["n"].to_pylist() == list(range(5000, 30_000, 1000))
    assert 30_000 <= first.report["input_rows"] <= 100_000
    assert rows.limit(0).to_arrow().shape == (0, 2)
    assert len(rows.select("n").limit(10**9, offset=1).to_arrow()) == 599_999
    assert rows.limit(7).aggregate(n="count(*)").to_arrow()[0].to_pylist() == [7]
    with pytest.raises(DataError, match="derive"):
        rows.limit(300_001).to_arrow()


def test_distinct_keeps_each_keys_first_row(scan_here):
    rows = Twin.of(scan_here, TABLE, partition_rows=110)
    rows.distinct(["s"], ["day desc"]).check()
    rows.distinct(["i % 5", "flag"], ["x nulls first", "s"]).select(["tiny"]).check()
    rows.select(["s", "flag"]).distinct().select(["s"]).check()
    rows.filter("false").distinct().check()
    floats = pa.table({"x": [-0.0, np.nan, 0.0, -np.nan, None, None], "n": range(6)})
    Twin.of(scan_here, floats).distinct(["x"]).select(["n"]).check()


@pytest.mark.parametrize("name", NESTED.column_names[1:])
def test_nested_values_can_be_distinct(scan_here, name):
    Twin.of(scan_here, NESTED, partition_rows=5).distinct([name]).select(["id"]).check()


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_unnest_is_duckdbs(scan_here, monkeypatch, piece_bytes):
    monkeypatch.setattr(RunOptions, "piece_bytes", lambda *_: piece_bytes)
    rows = Twin.of(scan_here, NESTED.drop_columns("pairs"))
    for names in (["tags"], ["pair"], ["point"], ["deep", "tags", "point", "pair"]):
        listed = (f"unnest({n}) as {n}" if n in names else n for n in rows.expected.column_names)
        query = f"select {', '.join(listed)} from t"
        rows.then(rows.dataset.unnest(names), query).check()


def test_a_column_without_values_unnests_to_no_rows(scan_here):
    assert scan_here(pa.table({"n": [1], "tags": pa.nulls(1)})).unnest("tags").to_arrow().shape == (
        0,
        2,
    )


def test_a_filter_that_prunes_all_rows_keeps_a_tensor_column(tmp_path, scan_on_cpu):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 2)))
    pq.write_table(pa.table({"n": [1], "t": tensors}), tmp_path / "t.parquet")
    assert scan_on_cpu(tmp_path / "t.parquet").filter("n < 0").to_arrow().shape == (0, 2)


def test_drop_and_rename(scan_here):
    rows = scan_here({"a": [1], "b": [2], "c": [3]})
    assert rows.drop("b").to_arrow().to_pydict() == {"a": [1], "c": [3]}
    assert rows.rename(a="b", b="a").to_arrow().to_pydict() == {"b": [1], "a": [2], "c": [3]}
    moved = rows.filter("b > 0").derive(d="b").rename({"a": "b", "b": "e"}).select("b", "d")
    assert moved.to_arrow().to_pydict() == {"b": [1], "d": [2]}


def test_a_filter_after_a_rename_prunes_by_no_wrong_column(scan_on_cpu, write):
    rows = scan_on_cpu(write({"a": [1, 2], "b": [8, 9]}))
    assert len(rows.rename(a="b", b="a").filter("a > 5").to_arrow()) == 2
    assert len(rows.drop("a").rename(b="a").filter("a > 5").to_arrow()) == 2
    assert len(rows.drop("a").join({"b": [8], "a": [7]}, "b").filter("a > 5").to_arrow()) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda d: d.sort("tags"),
            "steps.0.sort: `tags` is list<item: string>, which has no order",
        ),
        (lambda d: d.sort("1 DESC"), "`1` is the same in every row"),
        (lambda d: d.sort("id DESC, tags"), "has several terms; give them as a list"),
        (lambda d: d.sort("idd"), "no column 'idd'; did you mean 'id'"),
        (lambda d: d.limit(-1), "limit.count: it should be greater than or equal to 0"),
        (lambda d: d.distinct(order="id"), "it needs `by`"),
        (lambda d: d.unnest("id"), "'id' is int64, which is neither a list nor a struct"),
        (lambda d: d.derive(x="1").unnest("point"), "two columns called 'x'; rename one first"),
        (lambda d: d.drop("nothing"), "steps.0.drop: its input has no column 'nothing'"),
        (lambda d: d.drop(NESTED.column_names), "it would leave no column"),
        (lambda d: d.rename(tags="id"), "two columns called 'id'"),
    ],
)
def test_a_wrong_step_is_refused_at_once(scan_on_cpu, make, message):
    with pytest.raises(UsageError, match=message):
        make(scan_on_cpu(NESTED))


def random_job(scan, rng, depth=0):
    """Its expressions are few, so that its kernels are."""

    def some(choices, most):
        return rng.choice(choices, rng.integers(1, most + 1), replace=False).tolist()

    def terms(names):
        return [
            f"{name} {rng.choice(['', 'desc', 'nulls first', 'desc nulls first'])}"
            for name in names
        ]

    table = mixed_table(
        int(rng.choice([0, 9, 60, 60, 300] if not depth else [0, 9, 20, 30])), depth
    )
    table = table.select(["tiny", "s", "flag", "x", "price", "day", "whole"])
    job = Twin.of(scan, table, partition_rows=int(rng.choice([25, 110, 1000])))
    for number in range(rng.integers(0, 3) if depth else rng.integers(2, 6)):
        names = job.expected.column_names
        keys, kind = some(names, min(2, len(names))), rng.integers(8)
        if kind < 3 and depth < 2 and len(job.expected) < 1000:
            other, suffix = random_job(scan, rng, depth + 1), f"_{depth}{number}"
            shared = [n for n in names if n in other.expected.column_names and n[-1].isalpha()]
            if shared:
                on = {name: name for name in some(shared, min(2, len(shared)))}
                has_condition = "whole" in shared and "whole" not in on and rng.random() < 0.5
                condition = f"whole <= whole{suffix}" if has_condition else None
                how = rng.choice(["inner", "left", "semi", "anti"]).item()
                job = job.join(other, on, how, condition, f"{suffix}")
        elif kind == 3:
            job = job.sort(*terms(keys))
        elif kind == 4:
            job = job.sort(*terms(keys)) if rng.random() < 0.5 else job
            job = job.limit(int(rng.integers(60)), int(rng.choice([0, 3])))
        elif kind == 5:
            job = (
                job.distinct(keys, terms(some(names, 1))) if rng.random() < 0.7 else job.distinct()
            )
        elif kind == 6:
            value, stem = some(names, 1)[0], f"{depth}{number}"
            calls = {"n": "count(*)", "d": f"count(distinct {value})", "m": f"max({value})"}
            calls |= {"t": "sum(price)"} if "price" in names else {}
            job = job.aggregate(keys, **{f"{name}{stem}": text for name, text in calls.items()})
        else:
            job = job.select(some(names, len(names)))
    return job


@pytest.mark.parametrize("seed", range(4))
def test_random_jobs_agree_with_duckdb(scan_here, seed):
    rng = np.random.default_rng(seed)
    for _ in range(6):
        random_job(scan_here, rng).check()
