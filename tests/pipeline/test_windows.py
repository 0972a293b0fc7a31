"""Window functions, against DuckDB."""

import dataclasses
import datetime
import decimal
import math
import random

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from support.compare import assert_same
from support.nvrtc import assert_compiles

import tailrace
from tailrace.kernels.compute import order
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.windows import launch, layout
from tailrace.kernels.errors import DataError, UsageError
from tailrace.pipeline.plan.window_step import Window

RANKS = "rank()", "dense_rank()", "percent_rank()", "cume_dist()"
RANGES = (
    "",
    "RANGE UNBOUNDED PRECEDING",
    "RANGE CURRENT ROW",
    "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
)
ROWS = (
    "ROWS CURRENT ROW",
    "ROWS 2 PRECEDING EXCLUDE NO OTHERS",
    "ROWS 15 PRECEDING",
    "ROWS 16 PRECEDING",
    "ROWS UNBOUNDED PRECEDING",
    "ROWS BETWEEN 3 PRECEDING AND 5 PRECEDING",
    "ROWS BETWEEN 70 PRECEDING AND 9 PRECEDING",
    "ROWS BETWEEN 5 * 4 PRECEDING AND 11 FOLLOWING",
    "ROWS BETWEEN 2 FOLLOWING AND 40 FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 3 PRECEDING",
    "ROWS BETWEEN 4 PRECEDING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN 5000 PRECEDING AND 9000000000 FOLLOWING",
)
FOLDS = (
    *("count(*)", "count(s)", "sum(i)", "sum(d)", "sum(x)", "avg(i)", "avg(d)", "min(s)", "max(x)"),
    *("min(d)", "bool_and(b)", "bool_or(b)", "count_if(b)", "sum(i) FILTER (b)"),
)
PICKS = "first_value(s)", "last_value(i)", "nth_value(d, 3)", "nth_value(day, k)"


def sample(rows, seed=0):
    """`n` numbers the rows. The floats are such that DuckDB's sums of them are exact too."""
    rng = np.random.default_rng(seed)

    def column(choices, kind=None):
        picked = pa.array(rng.integers(0, len(choices), rows), mask=rng.random(rows) < 0.15)
        return pa.array(choices, kind).take(picked)

    return pa.table(
        {
            "n": pa.array(np.arange(rows)),
            "k": column([-1, 0, 2], pa.int8()),
            "many": column(range(rows // 3 + 1), pa.int64()),
            "i": column(range(-50, 50), pa.int32()),
            "d": column([decimal.Decimal(v) / 100 for v in range(-999, 999)], pa.decimal128(9, 2)),
            "x": column([v / 8 for v in range(-40, 40)]),
            "odd": column([0.0, -0.0, 1.5, -2.0, math.nan, math.inf, -math.inf]),
            "s": column(["", "a", "ab", "b", "é", "a long text, " * 3]),
            "b": column([True, True, True, False]),
            "day": column([datetime.date(2020 + v % 3, 1, 1 + v) for v in range(9)]),
            "items": column([[], [1], [2, None, 3]]),
            "pair": column([{"a": 1, "b": "x"}, {"a": None, "b": "yy"}]),
        }
    )


def with_windows(dataset, texts):
    step = Window(tuple((f"w{k}", text) for k, text in enumerate(texts)))
    return dataclasses.replace(dataset, _steps=(*dataset._steps, step))


def computed(scan, table, texts, **options):
    found = with_windows(scan(table, **options), texts)
    result = found.to_arrow()
    assert result.schema.types == found.schema.types
    assert_same(result.select(table.column_names), table)
    return result.columns[table.num_columns :]


def check(scan, table, calls, **options):
    """A call is its function, PARTITION BY, ORDER BY and frame. DuckDB is told how ties go."""

    def text(function, by, terms, frame, breaks_ties=False):
        is_by_peers = not frame.startswith("ROWS") and function.startswith(
            ("count", "sum", "avg", "min", "max", "bool")
        )
        if breaks_ties and not (
            is_by_peers or function in RANKS or (not terms and "RANGE" in frame)
        ):
            terms = f"{terms}, n" if terms else "n"
        clauses = f"PARTITION BY {by}" * bool(by), f"ORDER BY {terms}" * bool(terms), frame
        return f"{function} OVER ({' '.join(clauses)})"

    compare(scan, table, [text(*c) for c in calls], [text(*c, True) for c in calls], **options)


def compare(scan, table, ours, theirs=None, **options):
    listed = ", ".join(f"{text} AS w{k}" for k, text in enumerate(theirs or ours))
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("t", table)
        relation = connection.sql(f"SELECT {listed} FROM t ORDER BY n")
        types, expected = relation.types, pa.table(relation).columns
    found = computed(scan, table, ours, **options)
    for text, got, wanted, kind in zip(ours, found, expected, types, strict=True):
        wanted = wanted.cast(pa.int64()) if str(kind) == "HUGEINT" else wanted
        assert got.type == wanted.type, text
        if pa.types.is_floating(wanted.type):
            assert got.is_null() == wanted.is_null(), text
            # DuckDB rounds an average or a spread more than once.
            error = 1e-12 * text.startswith(("avg", "stddev", "corr"))
            np.testing.assert_allclose(got.to_numpy(), wanted.to_numpy(), error, err_msg=text)
        else:
            assert got.equals(wanted), text


def test_rows_are_numbered_and_ranked(scan_here):
    windows = [
        *[("", ""), ("k", ""), ("", "i"), ("s", "odd DESC"), ("odd", "s NULLS FIRST, b DESC")],
        *[("k, year(day)", "d DESC NULLS FIRST"), ("many", "i % 3"), ("(b, k)", "x"), ("1", "2")],
    ]
    functions = "row_number()", *RANKS, "ntile(1)", "ntile(7)", "ntile(9000000000)"
    calls = [(function, *window, "") for function in functions for window in windows]
    check(scan_here, sample(300), calls, partition_rows=70)


def test_lag_and_lead_take_any_value_offset_and_default(scan_here):
    functions = (
        *(f"lag({name})" for name in ("i", "d", "odd", "s", "b", "day", "items", "pair")),
        *("lead(i, 2)", "lag(i, 0)", "lag(i, -3, 7)", "lead(i, 9000000000, 2.7)", "lag(i, k, n)"),
        *("lead(s, 1, 'none')", "lag(s, 2, 0)", "lag(d, 1, 0)", "lag(day, 1, '2000-01-01')"),
        *("lag(items, 2, items)", "lead(pair, 1, NULL)", "lag(i, NULL, 7)", "lead(i + 1)"),
    )
    windows = ("k", "i DESC"), ("", "")
    check(scan_here, sample(200), [(f, *w, "") for f in functions for w in windows])


def test_a_default_goes_with_a_column_of_any_storage(scan_here):
    columns = {
        "large": pa.array(["a", None, "c"], pa.large_string()),
        "coded": pa.array(["a", None, "c"]).dictionary_encode(),
        "half": pa.array(np.array([1, 2, 3], np.float16)),
    }
    texts = "lag(large, 1, 'z') OVER ()", "lag(coded, 1, large) OVER ()", "lead(half, 1, 9) OVER ()"
    found = with_windows(scan_here(pa.table(columns)), texts).to_arrow().columns[3:]
    assert [c.to_pylist() for c in found] == [["z", "a", None], ["a", "a", None], [2, 3, 9]]


def test_every_kind_of_aggregate_covers_a_whole_partition(scan_here):
    functions = (
        *FOLDS,
        *("count(DISTINCT s)", "sum(DISTINCT i)", "median(i)", "quantile_disc(d, [0.25, 0.5])"),
        *("stddev(x)", "corr(x, i)", "arg_max(s, n)", "max(odd)", "min(odd)", "count(items)"),
    )
    windows = "", "PARTITION BY k", "PARTITION BY s, b ORDER BY i " + RANGES[-1]
    texts = [f"{function} OVER ({window})" for function in functions for window in windows]
    compare(scan_here, sample(300), texts, partition_rows=110)


def test_aggregates_follow_every_frame(scan_here):
    functions = (*FOLDS, "sum(odd)", "min(odd)", "max(odd)", "count(items)")
    calls = [(f, "k", "day DESC", frame) for f in functions for frame in RANGES + ROWS]
    check(scan_here, sample(600), calls, partition_rows=250)


def test_values_are_picked_from_every_frame(scan_here):
    calls = [(function, "b", "i, n", frame) for function in PICKS for frame in RANGES + ROWS]
    check(scan_here, sample(200), calls)
    # The last of a row's peers is the last of them in the input.
    table = pa.table({"k": [1, 0, 1, 0], "v": list("abcd")})
    (found,) = computed(scan_here, table, ["last_value(v) OVER (ORDER BY k)"])
    assert found.to_pylist() == list("cdcd")


def test_a_filter_keeps_faults_from_the_rows_that_it_drops(scan_here):
    table = pa.table({"n": range(4), "s": ["1", "no", "3", None]})
    function = "sum(s::INT) FILTER (s <> 'no')"
    found = computed(scan_here, table, [f"{function} OVER (ORDER BY n)", f"{function} OVER ()"])
    assert [column.to_pylist() for column in found] == [[1, 1, 4, 4], [4] * 4]


def test_constants_and_untyped_nulls_are_values_too(scan_here):
    functions = "sum(1)", "count(NULL)", "sum(NULL)", "max(NULL)", "lag(NULL)", "lag(5)", "min('a')"
    texts = [f"{function} OVER (PARTITION BY NULL ORDER BY NULL, n)" for function in functions]
    found = computed(scan_here, pa.table({"n": range(2)}), texts)
    expected = [[1, 2], [0, 0], *[[None, None]] * 3, [None, 5], ["a", "a"]]
    assert [column.to_pylist() for column in found] == expected


@pytest.mark.parametrize("rows", [0, 1, 8, 9, 33, 64, 65, 256, 257, 513, 2049, 4097])
def test_sizes_around_the_edges_of_chunks_and_blocks(scan_here, rows, monkeypatch):
    monkeypatch.setattr(layout, "STATES_AT_ONCE", 1000)
    frames = "", RANGES[3], "ROWS BETWEEN 600 PRECEDING AND 17 FOLLOWING"
    calls = [(f, "", "i", frame) for f in ("sum(x)", "max(d)", "count(b)") for frame in frames]
    calls += [(f, "many", "i", "") for f in ("row_number()", "dense_rank()", "lead(s)", "sum(i)")]
    check(scan_here, sample(rows, rows), [*calls, ("sum(d)", "k", "", "")])


def random_call(rng):
    by = ", ".join(rng.sample(["k", "many", "s", "b", "odd", "day"], rng.choice([0, 1, 1, 2])))
    terms = ", ".join(
        name + rng.choice(["", " DESC"]) + rng.choice(["", " NULLS FIRST", " NULLS LAST"])
        for name in rng.sample(["k", "i", "d", "odd", "s", "b", "day"], rng.randrange(3))
    )
    offsets = sorted(rng.randint(-reach, reach) for reach in rng.choices([3, 30, 300], k=2))
    start, end = (f"{abs(k)} {'PRECEDING' if k < 0 else 'FOLLOWING'}" for k in offsets)
    start, end = (
        rng.choice([start, start, "UNBOUNDED PRECEDING"]),
        rng.choice([end, end, "UNBOUNDED FOLLOWING"]),
    )
    rows = f"ROWS BETWEEN {start} AND {end}"
    choices = (
        (rng.choice(FOLDS), rng.choice([rows, rng.choice(RANGES)])),
        (rng.choice(FOLDS + PICKS), rows),
        (rng.choice([*RANKS, "row_number()", "ntile(5)", "lag(s, 2)", "lead(i, k, n)"]), ""),
    )
    function, frame = rng.choice(choices)
    return function, by, terms, frame


@pytest.mark.parametrize("seed", range(2))
def test_random_calls(scan_here, seed):
    rng = random.Random(seed)
    table, calls = sample(rng.randrange(1500), seed), [random_call(rng) for _ in range(40)]
    check(scan_here, table, calls, partition_rows=400)


def test_sums_of_floats_are_rounded_once(scan_here):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400) * 2.0 ** rng.integers(-10, 10, 400)
    x[[50, 200]] = 1e300, -1e200  # a difference of running sums would lose all that follows
    texts = [f"sum(x) OVER (ROWS {width} PRECEDING)" for width in (3, 40)]
    for width, found in zip((3, 40), computed(scan_here, pa.table({"x": x}), texts), strict=True):
        assert found.to_pylist() == [math.fsum(x[max(k - width, 0) : k + 1]) for k in range(400)]


def test_backends_give_the_same_bits_where_a_sum_drops_digits(kernel_backend, scan_on_cpu):
    rng = np.random.default_rng(1)
    x = rng.normal(size=300) * 2.0 ** rng.integers(-200, 200, 300) * (rng.random(300) < 0.9)
    table = pa.table({"x": np.concatenate([x, -x[::-1]])})
    texts = [f"{f}(x) OVER ({frame})" for f in ("sum", "avg") for frame in ROWS]
    ours = with_windows(tailrace.scan(table, backend=kernel_backend, executor="local"), texts)
    assert_same(ours.to_arrow(), with_windows(scan_on_cpu(table), texts).to_arrow())


@pytest.mark.parametrize("kind", [pa.int64(), pa.decimal128(38)])
def test_only_a_frame_whose_sum_does_not_fit_is_an_error(scan_here, kind):
    most = 2**63 - 1 if kind == pa.int64() else 10**38 - 1
    table = pa.table({"v": pa.array([most, 0] * 40, kind)})
    (found,) = computed(scan_here, table, ["sum(v) OVER (ROWS 1 PRECEDING)"])
    assert found.to_pylist() == [most] * 80
    for window in ("ROWS 2 PRECEDING", "ROWS UNBOUNDED PRECEDING", ""):
        with pytest.raises(DataError, match=r"sum\(v\).* overflows"):
            computed(scan_here, table, [f"sum(v) OVER ({window})"])


def test_calls_share_a_sort_and_unwanted_ones_are_not_computed(scan_on_cpu, monkeypatch):
    sorts, argsort = [], order.argsort
    monkeypatch.setattr(order, "argsort", lambda *given: sorts.append(1) or argsort(*given))
    texts = (
        "rank() OVER (PARTITION BY k ORDER BY i + 1)",
        "sum(x) OVER (partition by K order by (i+1) asc nulls last ROWS 3 PRECEDING)",
        "lag(s::INT) OVER (ORDER BY d)",
    )
    found = with_windows(scan_on_cpu(sample(50)), texts).select("w1", "w0").to_arrow()
    assert (found.column_names, len(found), len(sorts)) == (["w1", "w0"], 50, 1)
    assert len(with_windows(scan_on_cpu(sample(50)), texts).select("n").to_arrow()) == 50
    assert len(sorts) == 1


def test_no_column_of_the_input_is_needed(scan_here):
    texts = "row_number() OVER ()", "count(*) OVER ()"
    found = with_windows(scan_here(sample(5), partition_rows=2), texts).select("w0", "w1")
    assert found.to_arrow().to_pydict() == {"w0": [1, 2, 3, 4, 5], "w1": [5] * 5}


def test_a_ready_tree_travels_to_the_workers(cluster_clients):
    texts = ["sum(i) FILTER (b) OVER (PARTITION BY k ORDER BY n)", "max(s) OVER (PARTITION BY k)"]
    trees = [sql.Expression(sql.parse(text)) for text in texts]

    def scan(table):
        return tailrace.scan(table, client=cluster_clients(False), backend="cpu", partition_rows=9)

    compare(scan, sample(100), trees, texts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum(i)", "one call with OVER"),
        ("sum(i) OVER w", "no window called 'w'"),
        ("abs(i) OVER ()", r"`abs\(i\)` cannot take OVER"),
        ("string_agg(s) OVER ()", "string_agg is not supported"),
        ("any_value(s) OVER ()", "any_value is not supported"),
        ("sum(i IGNORE NULLS) OVER ()", "sum cannot take .*IGNORE NULLS"),
        ("rank() OVER (ORDER BY i WITH FILL)", "WITH FILL is not supported"),
        ("sum(rank() OVER ()) OVER ()", "cannot be in another"),
        ("sum(s) OVER ()", "sum cannot take values of string"),
        ("rank() OVER (ORDER BY nope)", "nope"),
        ("rank() OVER (ORDER BY items)", "ORDER BY cannot take values of list"),
        ("rank() OVER (PARTITION BY pair)", "PARTITION BY cannot take values of struct"),
        ("rank(i) OVER ()", "rank cannot take 1 argument"),
        ("rank(ORDER BY i) OVER ()", "ORDER BY among its arguments"),
        ("ntile(0) OVER ()", "greater than 0"),
        ("ntile(k) OVER ()", "takes a constant"),
        ("lag(i IGNORE NULLS) OVER ()", "IGNORE NULLS is not supported"),
        ("lag(i) FILTER (b) OVER ()", "lag cannot take FILTER"),
        ("lag(i, 1.5) OVER ()", "must be an integer"),
        ("lag(items, 1, 0) OVER ()", "cannot be cast"),
        ("median(i) OVER (ORDER BY n)", "median is supported only over a whole partition"),
        ("count(DISTINCT i) OVER (ORDER BY n)", "count with DISTINCT is supported only"),
        ("sum(i) OVER (ORDER BY n RANGE 2 PRECEDING)", "RANGE with an offset"),
        ("sum(i) OVER (ORDER BY n GROUPS 2 PRECEDING)", "GROUPS is not supported"),
        ("sum(i) OVER (ROWS 2 PRECEDING EXCLUDE TIES)", "EXCLUDE TIES is not supported"),
        ("sum(i) OVER (ROWS k PRECEDING)", "must be a constant"),
        ("sum(i) OVER (ROWS -1 PRECEDING)", "not negative"),
        ("sum(i) OVER (ROWS 1 FOLLOWING)", "from 1 FOLLOWING back to CURRENT ROW"),
        ("sum(i) OVER (ROWS 1)", "ends in PRECEDING or FOLLOWING"),
        ("sum(i) OVER (ROWS UNBOUNDED FOLLOWING)", "cannot start after every row"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(text, message):
    with pytest.raises(UsageError, match=f"^w: .*{message}"):
        Window((("w", text),)).schema(sample(0).schema)


def test_a_new_column_cannot_replace_another():
    with pytest.raises(UsageError, match="'i' names two columns"):
        Window((("i", "rank() OVER ()"),)).schema(sample(0).schema)


@pytest.mark.parametrize("file", ["positions", "frames"])
def test_the_kernels_compile(file):
    assert_compiles(*launch.program(file))


@pytest.mark.gpu
def test_a_million_rows_in_one_partition_and_in_tiny_ones():
    def scan(table):
        return tailrace.scan(table, backend="cuda", executor="local", partition_rows=300_000)

    table = sample(1_000_003).drop_columns(["items", "pair", "s"])
    calls = [
        *(("row_number()", ""), ("rank()", ""), ("lag(d, 2, 0)", ""), ("sum(d)", "")),
        ("sum(x)", "ROWS BETWEEN 100000 PRECEDING AND 7 FOLLOWING"),
        ("min(i)", "ROWS BETWEEN 30 PRECEDING AND 2 PRECEDING"),
        ("count(b)", RANGES[3]),
        ("avg(i)", RANGES[4]),
    ]
    check(scan, table, [(f, by, "day, i", frame) for f, frame in calls for by in ("", "many")])
