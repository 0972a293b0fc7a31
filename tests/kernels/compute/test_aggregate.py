import math
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from support.aggregates import aggregated, only_row
from support.compare import assert_same
from support.sql import assert_like_duckdb, decimals, duck, mixed_table

import tailrace

NAN, INF = math.nan, math.inf
VALUES = (
    *("count(*)", "count(s)", "sum(i)", "sum(price * rate)", "sum(vast)", "sum(flag::int)"),
    *("min(s)", "max(s)", "min(price)", "max(vast)", "min(day)", "max(x)", "min(y)", "max(flag)"),
    *("min(tiny)", "max(small)", "avg(i)", "avg(price)", "sum(x)", "avg(y)"),
)


KEYS = [[], ["flag"], ["s", "day"], ["tiny", "two words", "at"], ["big"], ["price", "small"]]


@pytest.mark.parametrize("by", KEYS, ids=str)
def test_the_cpu_backend_agrees_with_duckdb(by):
    keys = ", ".join(f'"{name}"' for name in by)
    grouping = f"group by {keys} order by {keys}" if by else ""
    query = f"select {keys + ',' if by else ''} {', '.join(VALUES)} from t {grouping}"
    found = aggregated(mixed_table(3000), by, VALUES, "cpu", [0, 700, 2001])
    assert_like_duckdb(found, duck(query, t=mixed_table(3000)))


@pytest.mark.parametrize("by", KEYS, ids=str)
def test_kernels_give_the_bits_of_the_cpu_backend(kernel_backend, by):
    expected = aggregated(mixed_table(3000), by, VALUES, "cpu")
    assert_same(aggregated(mixed_table(3000), by, VALUES, kernel_backend, [5, 5, 1999]), expected)


def test_many_groups(backend):
    groups = 10_000_000 if backend == "cuda" else 20_000
    keys = np.random.default_rng(0).permutation(2 * groups) % groups
    table = {"k": keys * 7919 - 10**9, "v": np.arange(2.0 * groups)}
    found = aggregated(table, ["k"], ["count(*)", "sum(v)", "max(v)"], backend, [groups // 3])
    rows = np.argsort(keys, kind="stable").reshape(groups, 2)
    expected = [np.arange(groups) * 7919 - 10**9, np.full(groups, 2), rows.sum(1), rows[:, 1]]
    for column, values in zip(found.columns, expected, strict=True):
        np.testing.assert_array_equal(column, values)


def test_float32_sums_in_float64(backend):
    x = np.array([16_777_216, *[1] * 1000], "f4")
    assert only_row({"x": x}, ["sum(x)"], backend) == [16_778_216]


@pytest.mark.parametrize("spread", [0, 12, 300])
def test_float_sums_are_the_same_in_any_order_and_parts(backend, spread):
    rng = np.random.default_rng(spread)
    x = rng.normal(size=3000) * 10 ** rng.uniform(-spread, spread, 3000)
    cancelling = np.r_[x, -x[:-1]]
    for values in (x, cancelling):
        found = only_row({"x": values}, ["sum(x)", "avg(x)"], backend)
        assert found == only_row({"x": np.sort(values)}, ["sum(x)", "avg(x)"], "cpu", [9, 2500])
        assert found == only_row(
            {"x": rng.permutation(values)}, ["sum(x)", "avg(x)"], backend, [1, 77]
        )
        lost = len(values) * 2.0**-104 * abs(values).max()
        assert abs(found[0] - math.fsum(values)) <= lost + math.ulp(found[0]) * (spread > 0)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], [None, None, None, None, 0]),
        ([None], [None, None, None, None, 0]),
        ([1, NAN, -2], [NAN, NAN, -2, 1, 3]),
        ([NAN, NAN], [NAN, NAN, NAN, NAN, 2]),
        ([INF, 1], [INF, INF, 1, INF, 2]),
        ([INF, -INF], [NAN, NAN, -INF, INF, 2]),
        ([0.0, -0.0], [0.0, 0.0, -0.0, 0.0, 2]),
        ([5e-324, 1e-323], [1.5e-323, 1e-323, 5e-324, 1e-323, 2]),
        ([-1.5e308, -1.5e308], [-INF, -1.5e308, -1.5e308, -1.5e308, 2]),
        ([1, 2.0**-53, 2.0**-100], [1 + 2.0**-52, (1 + 2.0**-52) / 3, 2.0**-100, 1, 3]),
    ],
)
def test_floats_at_their_limits(backend, values, expected):
    texts = [f"{function}(x)" for function in ("sum", "avg", "min", "max", "count")]
    found = only_row({"x": pa.array(values, pa.float64())}, texts, backend, [1][: len(values)])
    assert list(map(repr, found[:4])) == [repr(x if x is None else float(x)) for x in expected[:4]]
    assert found[4] == expected[4]


def test_only_the_whole_sum_can_overflow(backend):
    most, top = 10**38 - 1, 2**63 - 1
    table = {
        "i": [top, top, -top, -top - 1],
        "u": pa.array([2**64 - 2, 1, 0, 0], pa.uint64()),
        "d": decimals([most, most, -most, -5], 38, 0),
    }
    texts = ["sum(i)", "sum(u)", "sum(d)", "avg(abs(d))", "min(u)", "max(u)", "min(d)"]
    average = float(Fraction(3 * most + 5, 4))
    assert only_row(table, texts, backend, [2]) == [
        -1,
        2**64 - 1,
        most - 5,
        average,
        0,
        2**64 - 2,
        -most,
    ]
    for text in ("sum(greatest(i, 0))", "sum(u + 1)", "sum(abs(d))", "sum(least(d, 0))"):
        with pytest.raises(tailrace.TailraceError, match=r"`sum.* overflows"):
            only_row(table, [text], backend)


def test_other_keys_and_no_rows(backend):
    table = pa.table(
        {
            "id": pa.array([b"b" * 16, None, b"a" * 16, b"b" * 16], pa.uuid()),
            "wide": decimals([10**50, -1, -(10**50), 10**50], 60, 0),
            "nothing": pa.nulls(4),
        }
    )
    for name in ("id", "wide"):
        found = aggregated(table, ["nothing", name], ["count(*)", "max(wide)"], backend, [2])
        order = [2, 0, 1] if name == "id" else [2, 1, 0]
        assert found[name].equals(table[name].take(order))
        assert found["v0"].to_pylist() == [1 + (row == 0) for row in order]
        assert found["v1"].equals(table["wide"].take(order))
        assert (
            aggregated(table[:0], ["nothing", name], ["count(*)", "max(wide)"], backend)
            == found[:0]
        )
    assert only_row(table, ["sum(nothing)", "min(nothing)", "count(nothing)"], backend) == [
        None,
        None,
        0,
    ]


@pytest.mark.parametrize(
    ("by", "text", "message"),
    [
        ([], "sum(s)", "sum cannot take values of string"),
        ([], "1 + Variance(s)", "Variance cannot take values of string"),
        ([], "1 + Mean(s) filter (where flag)", "Mean cannot take values of string"),
        ([], "count(*) filter (where flag) over ()", "count cannot take OVER"),
        ([], "bool_or(i)", "bool_or cannot take values of int32"),
        ([], "quantile_cont(s, 0.5)", "quantile_cont cannot take values of string"),
        ([], "min(i, 2)", "min takes one argument"),
        ([], "max_by(i, x, 2)", "max_by takes two arguments"),
        ([], "corr(i, x, y)", "corr takes two arguments"),
        ([], "count(distinct i, x)", "count takes one argument"),
        ([], "count_star(i)", "count_star takes no argument"),
        ([], "count(* exclude (i))", r"only count\(\*\) stands for every row"),
        ([], "sum(*)", r"sum cannot take that \*"),
        ([], "sum(i ignore nulls)", "sum cannot take .* IGNORE NULLS"),
        ([], "sum(i order by x)", "sum cannot take ORDER BY"),
        ([], "sum(i) over ()", "window functions are not supported"),
        ([], "sum(mean(i))", "an aggregate cannot be in another"),
        ([], "count(*) filter (where i > avg(i))", "an aggregate cannot be in another"),
        ([], "count(*) filter (where i)", "a condition is needed, not int32"),
        ([], "string_agg(s, ',')", "string_agg is not supported; the aggregates are count, "),
        ([], "arg_max_null(i, x)", "arg_max_null is not supported"),
        ([], "quantile(i, 0.25, 0.75)", "quantile takes several fractions as a list"),
        ([], "quantile(i, 1.5)", "a constant from 0 to 1"),
        ([], "quantile(i, [0.5, null])", "a constant from 0 to 1"),
        ([], "any_value(i)", "any_value is not supported"),
        ([], "quantile(i, x)", "a constant from 0 to 1"),
        ([], "quantile(i, [-0.5, 0.5])", "a negative fraction cannot go with"),
        ([], "quantile(i, [])", "from 1 to 1,000 fractions"),
        (["i % 2"], "i + sum(x)", "`i` must be in `by`, or inside an aggregate"),
        ([], "prize + sum(x)", "did you mean 'price'"),
        (["sum(i)"], "count(*)", "an aggregate cannot be in a key"),
        (["i", "x AS i"], "count(*)", "'i' names two keys"),
        (["i AS v0"], "count(*)", "'v0' names both a key and a value"),
        (["1"], "count(*)", "no column '1'"),
        (["flg"], "count(*)", "did you mean 'flag'"),
        (["two wrds"], "count(*)", "did you mean 'two words'"),
    ],
)
def test_what_is_refused_is_named(by, text, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        aggregated(mixed_table(), by, [text], "cpu")
