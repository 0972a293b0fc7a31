"""Filters and derived columns inside an aggregate's kernel give what the steps give one by one."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same
from support.sql import assert_like_duckdb, decimals, duck, mixed_table

import tailrace
from tailrace.kernels.compute.aggregate.one_pass import launch
from tailrace.kernels.errors import DataError

NAN, INF = math.nan, math.inf


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Lets small tables take one pass, and notes whether each attempt gave a partial table."""
    outcomes, partial = [], launch.PassKernel.partial

    def noting(self, table):
        made = partial(self, table)
        outcomes.append(made is not None)
        return made

    monkeypatch.setattr(launch, "LEAST_ROWS", 1)
    monkeypatch.setattr(launch.PassKernel, "partial", noting)
    return outcomes


def scan(table, backend, **options):
    return tailrace.scan(pa.table(table), backend=backend, executor="local", **options)


def summary(data, by, texts):
    return data.aggregate(by, {f"v{k}": text for k, text in enumerate(texts)}).to_arrow()


def assert_bits_of_the_cpu(table, backend, job, **options):
    assert_same(found := job(scan(table, backend, **options)), job(scan(table, "cpu")))
    return found


@pytest.mark.parametrize("by", [[], ["s", "k"]], ids=str)
def test_a_chain_of_steps_agrees_with_duckdb(kernel_backend, passes, by):
    table = mixed_table(6000)
    texts = ["count(*)", "count(s)", "sum(net)", "avg(i)", "sum(vast)", "sum(x)", "max(net)"]
    texts += ["min(s)", "sum(big) filter (where tiny > 0)", "min(y) filter (where whole = 9)"]

    def job(data):
        data = data.filter("i > -900").derive(net="price * (1 - rate)", whole="whole % 2")
        data = data.rename({"whole": "k", "small": "whole"}).filter("net <> 0 or s like 'a%'")
        return summary(data, by, texts)

    keys = ", ".join(by)
    expected = duck(
        f"""select {keys + "," if by else ""} {", ".join(texts)} from (
            select * exclude (whole, small), price * (1 - rate) as net, whole % 2 as k,
                small as whole from t where i > -900)
        where net <> 0 or s like 'a%' {f"group by {keys} order by {keys}" if by else ""}""",
        t=table,
    )
    found = assert_bits_of_the_cpu(table, kernel_backend, job, partition_rows=4500)
    assert_like_duckdb(found, expected)
    assert passes == [True, True]


def test_a_query_reads_its_rows_in_one_launch(kernel_backend, tmp_path):
    query = "select s, sum(i * whole) from t where tiny < 3 group by s order by s"
    pq.write_table(mixed_table(3000), path := tmp_path / "t.parquet")
    steps = [{"filter": "tiny < 3"}, {"derive": {"z": "i * whole"}}]
    steps.append({"aggregate": {"by": ["s"], "values": {"total": "sum(z)"}}})
    cluster = {"backend": kernel_backend, "executor": "local"}
    jobs = (
        {"input": {"path": str(path)}, "steps": steps},
        {"sql": query, "tables": {"t": str(path)}},
    )
    for job in jobs:
        result = tailrace.run({**job, "cluster": cluster})
        assert_like_duckdb(result.to_arrow(), duck(query, t=mixed_table(3000)))
        stages = {kernel["stage"] for kernel in result.report["kernels"]}
        names = {kernel["name"] for kernel in result.report["kernels"]}
        assert "filter" in result.report["stage_seconds"].keys() - stages
        assert names & {"accumulate", "evaluate", "add_terms", "find_leaders"} == {"accumulate"}


def test_floats_of_every_size_and_kind(kernel_backend, passes):
    rng, rows = np.random.default_rng(0), 9000
    keys = rng.choice([0.0, -0.0, NAN, -NAN, 1.5, 2, 3, 4, 5, INF], rows)
    x = rng.normal(size=rows) * 10 ** rng.uniform(-30, 30, rows)
    odd = {1.5: [5e-324, -1e-310], 2: [INF, 1e308], 3: [NAN, -NAN], 4: [0.0, -0.0], 5: [NAN, 7, -8]}
    for key, values in odd.items():
        x[keys == key] = rng.choice(values, (keys == key).sum())
    x[np.flatnonzero(keys == INF)[[0, -1]]] = 1e70, -1e70  # so the other blocks' tops are lower
    texts = ["sum(x)", "avg(x)", "min(x)", "max(x)"]
    assert_bits_of_the_cpu({"k": keys, "x": x}, kernel_backend, lambda d: summary(d, "k", texts))
    assert passes == [True]


def test_sums_carry_between_halves_and_digits(kernel_backend, passes):
    signs = np.random.default_rng(0).choice([1, 1, -1], 20_000)
    table = {
        "low": np.full(len(signs), 1 - 2**26),
        "high": np.full(len(signs), 2**26 - 1, "u8"),
        "wide": decimals([int(sign) * (10**33 - 1) for sign in signs], 38, 0),
    }
    found = summary(scan(table, kernel_backend), [], [f"sum({name})" for name in table])
    totals = [sum(map(int, column.to_pylist())) for column in pa.table(table).columns]
    assert [int(column[0].as_py()) for column in found.columns] == totals
    assert passes == [True]


def test_dictionaries_and_computed_keys(kernel_backend, passes):
    table = mixed_table(2000)
    table = table.append_column("coded", table["s"].dictionary_encode())
    by, texts = ["coded", "price > 0 as gain"], ["max(coded)", "bool_or(flag)", "count_if(i > 0)"]
    assert_bits_of_the_cpu(table, kernel_backend, lambda data: summary(data, by, texts))
    assert passes == [True]


@pytest.mark.parametrize("by", [[], ["s"]], ids=str)
@pytest.mark.parametrize("least", [2999, 3000])
def test_a_filter_that_keeps_one_row_or_none(kernel_backend, passes, by, least):
    def job(data):
        return summary(data.filter(f"n >= {least}"), by, ["count(*)", "sum(n)", "max(s)"])

    table = {"n": np.arange(3000), "s": ["a", "b", "c"] * 1000}
    assert_bits_of_the_cpu(table, kernel_backend, job, partition_rows=2000)
    assert passes == [True, True]


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("groups", [500, 1000, 9000])
def test_many_groups_take_the_steps_one_by_one(kernel_backend, passes, groups, is_sorted):
    """A computed key is not sampled, so the kernel itself has to notice."""
    n = np.arange(9000) * groups // 9000 if is_sorted else np.arange(9000) % groups
    for key in ("n", "n + 0 as k"):
        found = summary(scan({"n": n}, kernel_backend), key, ["sum(n)"])
        assert found["v0"].to_pylist() == (np.bincount(n) * np.arange(groups)).tolist()
    assert passes == [groups == 500] * 2


def test_only_rows_that_reach_a_step_raise_its_error(kernel_backend, passes):
    table = {"n": [1, 2, 0, 300], "s": ["1", "2", "3", "x"]}

    def job(backend, first, second):
        data = scan(table, backend).filter(first).derive(q="6 // n").filter(second)
        return summary(data, [], ["sum(q)", "sum(s::int)"]).to_pylist()

    assert job(kernel_backend, "n <> 0", "n <> 300") == [{"v0": 9, "v1": 3}]
    for filters, key in [
        (("n <> 300", "n <> 0"), "1.derive"),
        (("n <> 0", "n <> 1"), "3.aggregate"),
    ]:
        with pytest.raises(DataError, match=f"steps.{key}") as expected:
            job("cpu", *filters)
        with pytest.raises(DataError) as found:
            job(kernel_backend, *filters)
        assert str(found.value) == str(expected.value)
    assert passes == [True, False, False]


def test_a_step_that_builds_text_runs_before_the_pass(kernel_backend, passes):
    def job(data):
        return summary(data.derive(u="upper(s)").filter("i > 0"), "u", ["sum(i)"])

    assert_bits_of_the_cpu(mixed_table(), kernel_backend, job)
    assert passes == [True]


def test_a_quantile_is_left_alone(kernel_backend, passes):
    def job(data):
        return summary(data.filter("i > 0"), "flag", ["sum(i)", "median(i)"])

    assert_bits_of_the_cpu(mixed_table(), kernel_backend, job)
    assert not passes
