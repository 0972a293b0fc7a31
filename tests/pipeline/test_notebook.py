"""What a data set offers in a notebook, compared with DuckDB, PyArrow and pandas."""

import datetime
import decimal
import html.parser
import math
import sys
import uuid

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import tailrace
from tailrace.pipeline import executors
from tailrace.pipeline.cluster import launch
from tailrace.pipeline.notebook import arrow_stream, describing
from tailrace.pipeline.plan import order_steps

ROWS = 3000
RANDOM = np.random.default_rng(0)
SALES = pa.table(
    {
        "id": np.arange(ROWS),
        "shop": RANDOM.integers(0, 7, ROWS),
        "price": pa.array(RANDOM.normal(10, 3, ROWS), mask=RANDOM.random(ROWS) < 0.1),
    }
)
SHOPS = pa.table({"shop": [0, 1, 1, 2], "town": ["Ely", "Rye", "Hay", None]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    found = tmp_path_factory.mktemp("sales")
    for number in range(3):
        pq.write_table(SALES.slice(number * 1000, 1000), found / f"{number}.parquet")
    return found


@pytest.fixture
def no_cluster(monkeypatch):
    """No cluster is running, whatever earlier tests did, and starting one fails."""
    monkeypatch.setattr(launch, "_shared", {})
    monkeypatch.setattr(launch, "local_client", lambda *_, **__: pytest.fail("a cluster started"))


@pytest.fixture
def no_run(monkeypatch):
    monkeypatch.setattr(executors, "for_scan", lambda *_: pytest.fail("something ran"))


def duck(query):
    connection = duckdb.connect()
    connection.register("sales", SALES)
    connection.register("shops", SHOPS)
    return pa.table(connection.sql(query))


def even_ids(table):
    rows = table.to_arrow()
    return rows.filter(np.asarray(rows["id"]) % 2 == 0)


def query(text):
    return lambda rows: tailrace.sql(text, {"sales": rows, "shops": SHOPS})


def same(text):
    return query(text), text


# Each is a way to build a data set from the sales, and DuckDB's query for its rows.
FROM_METADATA = {
    "plain": (lambda rows: rows, "FROM sales"),
    "columns": (
        lambda rows: rows.derive(n="id + 1").drop("price").rename(id="k").sort("k DESC"),
        "SELECT id AS k, shop, id + 1 AS n FROM sales ORDER BY k DESC",
    ),
    "limit": (lambda rows: rows.limit(50, 2980), "FROM sales LIMIT 50 OFFSET 2980"),
    "past the end": (lambda rows: rows.limit(5, 4000), "FROM sales LIMIT 0"),
    "total": (lambda rows: rows.filter("id < 0").aggregate(n="count(*)"), "SELECT 0 AS n"),
    "window": same("SELECT id, rank() OVER (ORDER BY shop) AS r FROM sales ORDER BY id"),
    "union": same("SELECT shop FROM sales UNION ALL SELECT shop FROM shops ORDER BY shop"),
}
FROM_A_RUN = {
    "filter": (
        lambda rows: rows.filter("price > 12").sort("price").select("id"),
        "SELECT id FROM sales WHERE price > 12 ORDER BY price",
    ),
    "nothing": (lambda rows: rows.filter("id < 0"), "FROM sales LIMIT 0"),
    "filter, limit": (lambda rows: rows.filter("id > 2990").limit(20), "FROM sales OFFSET 2991"),
    "map": (lambda rows: rows.map(even_ids), "FROM sales WHERE id % 2 = 0"),
    "join": (
        lambda rows: rows.join(SHOPS, "shop").sort("id", "town"),
        "FROM sales JOIN shops USING (shop) ORDER BY id, town",
    ),
    "groups": (
        lambda rows: rows.aggregate("shop", rows="count(price)"),
        "SELECT shop, count(price) AS rows FROM sales GROUP BY shop ORDER BY shop",
    ),
    "distinct": same("SELECT DISTINCT shop FROM sales ORDER BY shop DESC"),
    "query": same("SELECT id, town FROM sales JOIN shops USING (shop) WHERE id > 9 ORDER BY 1, 2"),
    "qualify": same(
        "FROM sales QUALIFY row_number() OVER (PARTITION BY shop ORDER BY id) < 3 ORDER BY id"
    ),
}
CASES = FROM_METADATA | FROM_A_RUN


@pytest.mark.parametrize("case", CASES)
def test_head_count_and_columns_agree_with_duckdb_and_start_no_cluster(folder, no_cluster, case):
    build, text = CASES[case]
    rows, expected = build(tailrace.scan(folder, backend="cpu")), duck(text)
    assert rows.count() == len(expected)
    assert rows.head().to_pydict() == expected[:5].to_pydict()
    assert rows.head(0).column_names == expected.column_names
    assert rows.columns == (None if case == "map" else expected.column_names)


@pytest.mark.parametrize("case", FROM_METADATA)
def test_a_count_that_metadata_gives_runs_nothing(folder, no_run, case):
    build, text = FROM_METADATA[case]
    assert build(tailrace.scan(folder)).count() == len(duck(text))


def test_a_count_sorts_nothing(folder, scan_on_cpu, monkeypatch):
    monkeypatch.setattr(order_steps.Sort, "partial", lambda *_: pytest.fail("it sorted"))
    text = "FROM sales WHERE id >= 5 ORDER BY price"
    for rows in (
        scan_on_cpu(folder, filter="id >= 5").sort("price"),
        query(text)(scan_on_cpu(folder)),
    ):
        assert rows.count() == ROWS - 5


def test_head_reads_only_the_first_file_and_checks_its_argument(folder, scan_on_cpu):
    rows = scan_on_cpu(folder)
    assert rows.head(np.int64(3)) == SALES[:3]
    assert rows.report["input_rows"] == 1000
    assert rows.head(sys.maxsize) == SALES
    for bad in (-1, 2.0, "3", None):
        with pytest.raises(tailrace.TailraceError, match="n must be an integer of at least 0"):
            rows.head(bad)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_persisted_rows_and_a_given_client(folder, backend, executor, executor_client):
    rows = tailrace.scan(folder, client=executor_client, backend=backend, executor=executor)
    expected = SALES.filter(pc.field("id") >= 990)
    late = rows.filter("id >= 990")
    for each in late, late.persist():
        assert each.count() == len(expected)
        assert each.head(20) == expected[:20]
        assert pa.table(each) == expected
    assert late.persist().filter("id < 1000").count() == 10


def test_describe_agrees_with_duckdb(folder, scan_here):
    found = scan_here(folder).describe().to_pylist()
    for row, name in zip(found, SALES.column_names, strict=True):
        text = "count(#), count(*) - count(#), avg(#), stddev(#), min(#), max(#)".replace("#", name)
        count, nulls, mean, std, low, high = (
            duck(f"SELECT {text} FROM sales").to_pylist()[0].values()
        )
        assert (row["column"], row["count"], row["null_count"]) == (name, count, nulls)
        assert (row["mean"], row["std"]) == pytest.approx((mean, std), rel=1e-12)
        assert (float(row["min"]), float(row["max"])) == (low, high)


def test_describe_takes_every_type_and_name(scan_on_cpu):
    tenth, day, name = decimal.Decimal("0.1"), datetime.date(2026, 1, 31), uuid.UUID(int=7)
    root, nan, most = math.sqrt(2), math.nan, 2**64 - 1
    # Each has its values, and then its count, nan_count, mean, std, min and max.
    cases = {
        'a "b"; --': (pa.array([1.0, nan, 3.0]), 3, 1, 2.0, root, "1", "3"),
        "": (pa.array([nan, nan, None]), 2, 2, None, None, None, None),
        "c0": (pa.array([1, None, 3], pa.float16()), 2, 0, 2.0, root, "1", "3"),
        "total": (pa.array([most] * 3, pa.uint64()), 3, None, 2.0**64, 0.0, str(most), str(most)),
        "select": (pa.array([tenth, None, None]), 1, None, 0.1, None, "0.1", "0.1"),
        "wide": (pa.array([tenth, 1, None], pa.decimal256(50, 1)), 2, *[None] * 3, "0.1", "1.0"),
        "a.b": (pa.array([True, False, None]), 2, None, 0.5, None, "false", "true"),
        "text": (pa.array(["é", "", None]).dictionary_encode(), 2, *[None] * 3, "", "é"),
        "TEXT": (pa.array([b"\xff", b"a", None]), 2, *[None] * 3, "a", "\\xff"),
        "day": (pa.array([day, None, None]), 1, *[None] * 3, "2026-01-31", "2026-01-31"),
        "wait": (pa.array([5, 6, 7], pa.duration("ms")), 3, *[None] * 3, "5 ms", "7 ms"),
        "time": (pa.array([1] * 3, pa.time64("ns")), 3, *[None] * 3, *["00:00:00.000000001"] * 2),
        "uuid": (pa.array([name.bytes] * 3, pa.uuid()), 3, *[None] * 3, str(name), str(name)),
        "list": (pa.array([[1], [], None]), 2, *[None] * 5),
        "struct": (pa.array([{"a": None}, {"a": 1}, None]), 2, *[None] * 5),
        "map": (pa.array([[(1, 2)], None, None], pa.map_(pa.int8(), pa.int8())), 1, *[None] * 5),
        "no values": (pa.nulls(3, pa.int32()), 0, *[None] * 5),
        "no type": (pa.nulls(3), 0, *[None] * 5),
    }  # fmt: skip
    rows = scan_on_cpu({name: values for name, (values, *_) in cases.items()})
    found = rows.describe()
    assert found["column"].to_pylist() == list(cases)
    assert found["type"].to_pylist() == list(map(str, rows.schema.types))
    for row, (values, *expected) in zip(found.to_pylist(), cases.values(), strict=True):
        assert [row[k] for k in ("count", "nan_count", "mean", "std", "min", "max")] == expected
        assert row["null_count"] == values.null_count
    assert rows.report["input_rows"] == 3
    empty = rows.limit(0).describe()
    assert empty["count"].to_pylist() == empty["null_count"].to_pylist() == [0] * len(cases)
    assert empty["mean"].null_count == empty["min"].null_count == len(cases)


def test_describe_spells_decimals_without_exponents(scan_on_cpu):
    values = pa.array([0, 2], pa.int8()).cast(pa.decimal128(20, 8))
    (row,) = scan_on_cpu({"x": values}).describe().to_pylist()
    assert (row["min"], row["max"]) == ("0.00000000", "2.00000000")


def test_describe_takes_a_wide_table_in_groups_of_columns(scan_on_cpu, monkeypatch):
    monkeypatch.setattr(describing, "_COLUMNS_AT_ONCE", 2)
    found = scan_on_cpu({f"c{4 - k}": [k, k + 2] for k in range(5)}).describe()
    assert found["mean"].to_pylist() == [1, 2, 3, 4, 5]


def untyped_at_first(table):
    return {"late": [k if k >= 2000 else None for k in table["id"].to_arrow().to_pylist()]}


def test_a_function_whose_first_results_have_no_type(folder, scan_on_cpu, monkeypatch):
    rows = scan_on_cpu(folder).map(untyped_at_first)
    (found,) = rows.describe().to_pylist()
    assert [found[k] for k in ("type", "count", "mean", "max")] == ["int64", 1000, 2499.5, "2999"]
    assert pa.table(rows)["late"].to_pylist() == [None] * 2000 + list(range(2000, 3000))
    monkeypatch.setattr(arrow_stream, "_LOOKAHEAD_BYTES", 0)
    with pytest.raises(Exception, match="'late' had only nulls of no type"):
        pa.table(rows)


def test_to_pandas_keeps_every_value(scan_on_cpu):
    big = 2**62 + 1
    rows = scan_on_cpu(
        {
            "id": [big, None],
            "small": pa.array([None, 255], pa.uint8()),
            "whole": [big, 1],
            "list": [[big, None], None],
            "struct": [{"a": big}, {"a": None}],
            "time": pa.array([1, 2], pa.time64("ns")),
        }
    )
    for frame in rows.to_pandas(), rows.gather().to_pandas():
        assert list(map(str, frame.dtypes[:3])) == ["Int64", "UInt8", "int64"]
        assert frame["id"].tolist() == [big, pd.NA]
        assert list(frame["list"][0]) == [big, None]
        assert frame["struct"].tolist() == [{"a": big}, {"a": None}]
        assert pa.array(frame["time"]) == pa.array([1, 2], pa.time64("ns"))
        frame.loc[0, "whole"] = 5
    pd.testing.assert_frame_equal(scan_on_cpu(SALES).to_pandas(), SALES.to_pandas())


def test_other_libraries_read_a_data_set_again_and_again(folder, scan_on_cpu):
    rows, expected = scan_on_cpu(folder, filter="id >= 1500"), SALES[1500:]
    assert pa.table(rows) == expected
    assert rows.report["rows"] == 1500
    assert pl.DataFrame(rows).equals(pl.from_arrow(expected))
    assert pd.DataFrame.from_arrow(rows).equals(expected.to_pandas())
    assert pa.table(duckdb.sql("FROM rows")).to_pydict() == expected.to_pydict()
    paired = duckdb.sql("SELECT count(*) FROM rows a JOIN rows b ON a.id = b.id + 1")
    assert paired.fetchall() == paired.fetchall() == [(1499,)]
    assert duckdb.sql("SELECT id FROM rows LIMIT 1").fetchall() == [(1500,)]
    assert pa.table(rows.filter("id < 0")) == SALES[:0]
    assert pa.table(rows.map(even_ids)) == expected.take(list(range(0, 1500, 2)))
    wanted = pa.schema({"id": pa.int32()})
    assert pa.RecordBatchReader.from_stream(rows.select("id"), wanted).read_all().schema == wanted


def test_a_stream_computes_partitions_as_they_are_read_and_keeps_none(scan_on_cpu, tmp_path):
    megabyte = 1 << 20

    def widened(table):
        first = table["id"].to_arrow()[0]
        (tmp_path / str(first)).touch()
        return {"first": pa.repeat(first, megabyte // 8)}

    rows = scan_on_cpu(SALES, partition_rows=100).map(widened)
    before = pa.total_allocated_bytes()
    for number, batch in enumerate(pa.RecordBatchReader.from_stream(rows)):
        assert batch["first"][0].as_py() == number * 100
        assert len(list(tmp_path.iterdir())) <= number + 2
        assert pa.total_allocated_bytes() - before < 5 * megabyte
    assert number == 29


@pytest.mark.parametrize(
    "read", [pa.table, pl.DataFrame, lambda r: duckdb.from_arrow(r).fetchall()]
)
def test_a_stream_passes_on_a_late_error(folder, scan_on_cpu, read):
    with pytest.raises(Exception, match=r"100 // \(id - 2500\)"):
        read(scan_on_cpu(folder).derive(bad="100 // (id - 2500)"))


def test_a_stream_from_a_cluster_uses_no_device_here(folder, cluster_clients, monkeypatch):
    from tailrace.kernels.runtime import backends

    rows = tailrace.scan(folder, client=cluster_clients(False), backend="emulate")
    monkeypatch.setattr(backends, "_devices", {})
    assert pa.table(duckdb.from_arrow(rows)).to_pydict() == SALES.to_pydict()
    assert not backends._devices


def test_a_data_set_stays_lazy_as_an_input(folder, scan_on_cpu, monkeypatch):
    rows = scan_on_cpu(folder)
    with monkeypatch.context() as patched:
        patched.setattr(executors, "for_scan", lambda *_: pytest.fail("something ran"))
        again = tailrace.scan(rows, ["id"], "id < 3")
        joined = scan_on_cpu(SHOPS).join(rows, "shop", "semi")
        queried = tailrace.sql("SELECT max(id) AS last FROM t", {"t": rows})
        for given in ({"backend": "emulate"}, {"partition_rows": 5}):
            with pytest.raises(tailrace.TailraceError, match=f"cannot change `{min(given)}`"):
                tailrace.scan(rows, **given)
    assert again.to_arrow().to_pydict() == {"id": [0, 1, 2]}
    assert joined.to_arrow() == SHOPS
    assert queried.to_arrow().to_pydict() == {"last": [ROWS - 1]}


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.Series, np.asarray])
def test_pandas_and_numpy_are_told_what_to_call(scan_here, convert):
    rows = scan_here(SHOPS)
    table = rows.gather()
    for given in rows, table:
        with pytest.raises(tailrace.TailraceError, match=r"to_pandas\(\)"):
            convert(given)
    assert list(table) == list({**table}) == ["shop", "town"]
    assert pl.DataFrame(table).equals(pl.from_arrow(SHOPS))


def test_pandas_takes_a_column_for_its_values(scan_on_cpu):
    table = scan_on_cpu(SHOPS).gather()
    assert pd.Series(table["shop"]).tolist() == list(table["shop"]) == [0, 1, 1, 2]
    with pytest.raises(tailrace.TailraceError, match="string is no tensor"):
        pd.DataFrame({**table})


def test_a_count_notices_a_changed_file(tmp_path):
    pq.write_table(SHOPS, path := tmp_path / "shops.parquet")
    rows = tailrace.scan(path)
    pq.write_table(SHOPS[:1], path)
    with pytest.raises(tailrace.TailraceError, match="has changed since it was opened"):
        rows.count()


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda _: pl.LazyFrame(SHOPS), r"Polars LazyFrame.*collect\(\)"),
        # This one has the shape of an array of cells.
        (lambda _: dask.dataframe.from_pandas(pd.DataFrame(np.eye(6))), r"Dask.*compute\(\)"),
        (pyarrow.dataset.dataset, r"PyArrow Dataset.*to_table\(\)"),
        (lambda folder: folder.glob("*"), r"got generator.*sorted\(paths\)"),
        (lambda folder: [folder, None], "list of paths"),
        (lambda _: [{"a": 1}], "from_pylist"),
        (lambda _: [SHOPS, SHOPS], "Concatenate"),
        (lambda _: np.zeros((3, 2)), r"Name its columns.*\[3, 2\]"),
        (lambda _: None, "data must be paths.*got NoneType$"),
        (lambda _: object(), "data must be paths.*got object$"),
    ],
)
def test_data_that_scan_does_not_take_gets_advice(folder, scan_on_cpu, make, advice):
    for take in (
        tailrace.scan,
        lambda given: scan_on_cpu(SHOPS).join(given, "shop"),
        lambda given: tailrace.sql("FROM t", {"t": given}),
    ):
        with pytest.raises(tailrace.TailraceError, match=advice):
            take(make(folder))


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_reprs_run_nothing_and_keep_names_as_text(tmp_path, no_run):
    path, name = tmp_path / "<i>.parquet", "<b>&amp;"
    pq.write_table(pa.table({name: [{"<u>": 1}], "a\nb": [2]}), path)
    rows = tailrace.scan(path)
    path.unlink()
    assert repr(rows).splitlines() == [
        "<tailrace Dataset: 1 row, 2 columns",
        f"  scan {path}",
        "  <b>&amp;  struct<<u>: int64>",
        "  a\\nb      int64>",
    ]
    page = Page(rows._repr_html_())
    assert {name, "struct<<u>: int64>", f"scan {path}"} <= set(page.texts)
    assert not page.tags & {"b", "i", "u"}
    hidden = rows.map(even_ids)
    wide = tailrace.scan({f"c{k}": [k] for k in range(60)})
    for show in repr, lambda each: each._repr_html_():
        assert "rows not counted yet, columns known once it runs" in show(hidden)
        assert "and 10 more" in show(wide)
        assert "4 rows, 1 column" in show(tailrace.sql("SELECT town FROM t", {"t": SHOPS}))
