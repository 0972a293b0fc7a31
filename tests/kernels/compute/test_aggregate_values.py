"""Statistics against exact fractions, and the cases in which arrival could show."""

import functools
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from support.aggregates import aggregated, only_row
from support.compare import assert_same
from support.sql import decimals, duck

import tailrace
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import phases
from tailrace.kernels.compute.aggregate.plan import plan_aggregation
from tailrace.kernels.runtime.backends import device_for

NAN, INF = math.nan, math.inf
SPREADS = [
    "var_pop(x)",
    "var_samp(y)",
    "stddev(x)",
    "covar_pop(x, y)",
    "covar_samp(y, x)",
    "corr(x, y)",
]


@pytest.fixture
def scan(backend):
    return functools.partial(tailrace.scan, backend=backend, executor="local")


def exact_spreads(table):
    x, y = ([Fraction(value) for value in table[name].to_pylist()] for name in "xy")
    n = len(x)
    xx, yy, xy = (
        sum(p * q for p, q in zip(a, b, strict=True)) - sum(a) * sum(b) / n
        for a, b in ((x, x), (y, y), (x, y))
    )
    correlation = math.copysign(math.sqrt(xy * xy / (xx * yy)), xy)
    return [xx / n, yy / (n - 1), math.sqrt(xx / (n - 1)), xy / n, xy / (n - 1), correlation]


def huge_means():
    rng = np.random.default_rng(0)
    noise, small = rng.normal(size=(2, 300)), rng.integers(0, 9, (2, 300))
    yield 1e9 + noise[0], noise[0] + noise[1] - 1e9
    yield 1e15 + small[0], 2**62 + small[0] - small[1]
    yield decimals([10**37 + int(k) for k in small[0]], 38, 4), (1e6 + small[1]).astype("f4")
    yield np.uint64(2**64 - 9) + small[0].astype("u8"), decimals(small[1] - 10**14, 15, 2)
    yield 1e150 * (1 + 1e-15 * small[0]), 1e-140 * (1 + 1e-15 * small[1])
    yield noise * 10 ** rng.uniform(-100, 100, (2, 300))


@pytest.mark.parametrize("case", range(6))
def test_spreads_are_exact_whatever_the_mean(backend, case):
    table = pa.table(list(list(huge_means())[case]), ["x", "y"])
    found, expected = only_row(table, SPREADS, backend, [1, 120]), exact_spreads(table)
    np.testing.assert_allclose(found, np.array(expected, "f8"), rtol=1e-15)
    assert found == only_row(table.sort_by("y"), SPREADS, "cpu", [7, 200, 299])


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([1, None], [2, 3], [0, 0.5, None, 0, None, NAN]),
        ([0.1, 0.1, 0.1], [1, 2, 3], [0, 1, 0, 0, 0, NAN]),
        ([1, 3], [4, 0], [1, 8, math.sqrt(2), -2, -4, -1]),
        ([1, INF], [1, 3], [NAN, 2, NAN, NAN, NAN, NAN]),
        ([NAN], [1], [0, None, None, NAN, None, NAN]),
        (
            [2.0**1000, -(2.0**1000)],
            [1, 3],
            [INF, 2, math.sqrt(2) * 2.0**1000, -(2.0**1000), -(2.0**1001), -1],
        ),
    ],
)
def test_spreads_at_their_limits(backend, x, y, expected):
    found = only_row({"x": pa.array(x, "f8"), "y": y}, SPREADS, backend, [1])
    assert list(map(repr, found)) == [repr(v if v is None else float(v)) for v in expected]


def test_spreads_of_billions_of_rows(backend):
    table = pa.table({"x": [1e15, 1e15 + 1, 1e15 + 5], "y": [-(2**63), 2**63 - 1, 7]})
    plan = plan_aggregation((), tuple((text, text) for text in SPREADS), table.schema)
    merged = phases.partial(plan, Table.from_arrow(device_for(backend), table))
    for _ in range(35):
        merged = phases.merge(plan, [merged, merged])
    found, expected = phases.result(plan, merged).to_arrow(), exact_spreads(table)
    for k in (0, 3, 5):  # repeating all rows changes none of these
        assert found[k][0].as_py() == pytest.approx(float(expected[k]), rel=1e-15)
    with pytest.raises(tailrace.TailraceError, match="a group of over 137,438,953,471 values"):
        phases.result(plan, phases.merge(plan, [merged, merged]))


def test_ties_go_to_the_least_value_in_any_order(backend):
    rows = [("é", 0.0), ("b", -0.0), (None, -1.0), ("z", NAN), ("y", -NAN), ("a", None), ("a", INF)]
    for turn in range(len(rows)):
        table = pa.table(list(zip(*rows[turn:], *rows[:turn], strict=True)), ["s", "x"])
        assert only_row(table, ["arg_min(s, x)", "arg_max(s, x)"], backend, [2, 4]) == ["b", "y"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_equal_floats_are_one_key_and_one_value(backend, dtype):
    x = np.array([-0.0, -NAN, 0, INF, NAN, -1, 5], dtype)
    table = pa.table({"x": pa.array(x, mask=x == 5)})
    keys = pa.array(np.array([-1, 0, INF, NAN, 5], dtype), mask=np.arange(5) == 4)
    for rows in (table, table[::-1]):
        found = aggregated(rows, ["x"], ["count(*)"], backend, [2])
        assert_same(found, pa.table({"x": keys, "v0": [1, 2, 1, 2, 1]}))
        texts = ["count(distinct x)", "quantile_cont(x, [0.2, 0.6, 1])", "median(x)"]
        assert repr(only_row(rows, texts, backend, [2])) == "[4, [0.0, inf, nan], inf]"


def test_quantiles_of_extreme_values(backend):
    most = 10**38 - 1
    table = {
        "wide": decimals([-most, most], 38, 0),
        "narrow": decimals([10**17 + 1, 10**17 + 5], 18, 0),
        "at": pa.array([-(2**63) + 1, 2**63 - 1], pa.timestamp("ns")),
        "x": [0.1, 0.1],
    }
    texts = [f"quantile_cont({name}, [0, 0.5, 1])" for name in table]
    wide, narrow, at, x = aggregated(table, [], texts, backend).columns
    low, middle, high = wide[0].as_py()
    assert (low, high) == (Decimal(-most), Decimal(most))
    assert abs(middle) < most * 2.0**-52
    assert narrow[0].as_py() == [10**17 + 1, 10**17 + 3, 10**17 + 5]
    assert at[0].values.view("i8").to_pylist() == [-(2**63) + 1, 1, 2**63 - 1]
    assert x[0].as_py() == [0.1] * 3


def test_a_fraction_that_floats_would_round_picks_duckdbs_row(backend):
    table = pa.table({"x": np.arange(300)})
    fractions = [*(f"{k / 100}{form}" for k in (7, 14, 28, 55) for form in ("", "e0")), "5 / 6"]
    texts = [f"quantile_disc(x, {fraction})" for fraction in fractions]
    expected = duck(f"select {', '.join(texts)} from t", t=table)
    assert only_row(table, texts, backend) == [column[0].as_py() for column in expected.columns]


def test_rows_that_a_filter_drops_raise_no_fault(backend):
    table = {"s": ["1", "none", "4"]}
    calls = ["sum(s::int)", "median(s::int)", "arg_max(s, s::int)"]
    assert only_row(table, [f"{c} filter (where s <> 'none')" for c in calls], backend) == [
        5,
        2.5,
        "4",
    ]
    with pytest.raises(tailrace.TailraceError, match="s::int"):
        only_row(table, [f"{c} filter (where s <> '1')" for c in calls], backend)


def test_dictionaries_and_types_that_expressions_lack(backend):
    ids = [b"b" * 16, None, b"a" * 16, b"b" * 16]
    table = {
        "d": pa.DictionaryArray.from_arrays([2, 0, 1, None], ["b", "a", "b"]),
        "id": pa.array(ids, pa.uuid()),
        "wide": decimals([10**50, -1, 5, 10**50], 60, 0),
        "list": [[1], None, [], [2]],
    }
    texts = ["count(distinct d)", "count(distinct id)", "quantile(wide, 1)", "arg_max(id, wide)"]
    texts += ["count(list) filter (where d = 'b')", "min(d)"]
    found = only_row(table, texts, backend, [1])
    assert found == [2, 2, 10**50, table["id"][0].as_py(), 1, "a"]
    counted = aggregated(table, ["d"], ["count(*)"], backend, [1])
    assert counted.to_pydict() == {"d": ["a", "b", None], "v0": [1, 2, 1]}
    with pytest.raises(tailrace.TailraceError, match=r"'list' is list<.*cannot be a key"):
        aggregated(table, ["list"], ["count(*)"], backend)


def test_keys_are_named_by_alias_or_text_and_values_can_use_names(scan):
    table = {"a + b": [1, 1, 2], "a": [1, 2, 3], "b": [1, 0, 1], "Up": [0, 0, 0]}
    by = ["a + b", "(a + b) * 2", 'b >= 0 AS "is ""ok"""', "cast(b > 5 as int) as n", "up"]
    found = scan(table).aggregate(by, total="sum(a)", mean="total / count(*) + n").to_arrow()
    assert found.to_pydict() == {
        "a + b": [1, 2],
        "(a + b) * 2": [4, 8],
        'is "ok"': [True, True],
        "n": [0, 0],
        "Up": [0, 0],
        "total": [3, 3],
        "mean": [1.5, 3.0],
    }


def test_a_partition_whose_column_has_no_type_merges(scan):
    def untyped(table):
        x = table["x"].to_arrow()
        return pa.table({"k": table["k"].to_arrow(), "x": pa.nulls(2) if x.null_count else x})

    table = {"k": [1, 2, 1, 1], "x": [None, None, 3, 5]}
    texts = [
        "count(distinct x)",
        "sum(distinct x)",
        "quantile(x, [1])",
        "arg_max(k, x)",
        "var_pop(x)",
    ]
    values = {text: text for text in texts}
    found = scan(table, partition_rows=2).map(untyped).aggregate("k", values).to_arrow()
    assert found.to_pydict() == dict(
        zip(
            found.column_names,
            [[1, 2], [2, 0], [8, None], [[5], None], [1, None], [1, None]],
            strict=True,
        )
    )
    found = scan(pa.table(table)[:2]).map(untyped).aggregate("k", values).to_arrow()
    assert [column.to_pylist() for column in found.columns[1:]] == [[0, 0], *[[None, None]] * 4]


@pytest.mark.parametrize("groups", [1, 3, 2000])
def test_one_huge_group_and_many_small_ones(backend, groups):
    scale = {"cuda": 1000, "cpu": 40, "emulate": 1}[backend]
    groups, rng = groups * scale if groups > 3 else groups, np.random.default_rng(groups)
    x = rng.integers(0, 900 * scale, (groups, 6000 * scale // groups))
    table = pa.table({"k": np.repeat(np.arange(groups), x.shape[1]), "x": x.ravel()})
    texts = ["count(distinct x)", "count(distinct x * 1000003)", "median(x)", "var_pop(x)"]
    found = aggregated(table.take(rng.permutation(x.size)), ["k"], texts, backend, [x.size // 3])
    distinct = 1 + np.count_nonzero(np.diff(np.sort(x)), axis=1)
    for column, expected in zip(
        found.columns[1:], [distinct, distinct, np.median(x, 1)], strict=False
    ):
        np.testing.assert_array_equal(column, expected)
    np.testing.assert_allclose(found["v3"], x.var(1), rtol=1e-12, atol=1e-12)
