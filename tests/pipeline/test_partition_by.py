"""Outputs in Hive's `key=value` folders, as DuckDB, PyArrow and we read them back."""

import datetime
import os

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from support import watch
from support.outputs import Output, numbered

import tailrace
from tailrace.kernels.compute.keys import split
from tailrace.kernels.errors import DeviceMemoryError
from tailrace.pipeline.outputs import key_folders

TEXTS = [
    *(None, "", "a/b", "..", ".", "NULL", "null", "007", "7", "a=b", "50%", "%2F", " x ", "a\nb"),
    *("a\\b", "*?[", "a::b", "\0", "_x", "é", "e\u0301", "Ж", "ж", "🙂", "x" * 253, "語/" * 40),
]
DAYS = [datetime.date(1, 1, 1), None, datetime.date(2024, 2, 29), datetime.date(9999, 12, 31)]


def with_numbers(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({**columns, "n": np.arange(rows)})


def rows_of(table):
    return table.sort_by("n").to_pylist()


def in_duckdb(folder):
    return duckdb.sql(f"SELECT * FROM '{folder}/**/*.parquet'").to_arrow_table()


def in_pyarrow(folder, schema=None):
    return ds.dataset(folder, partitioning=ds.partitioning(schema, flavor="hive")).to_table()


def test_any_text_is_read_back(scan_here, scan_on_cpu, tmp_path):
    table = with_numbers(k=TEXTS * 2)
    result = scan_here(table).write(tmp_path, partition_by="k")
    assert len(os.listdir(tmp_path)) == len(TEXTS) + 1
    assert result.to_arrow().sort_by("n") == table
    for found in in_duckdb(tmp_path), in_pyarrow(tmp_path), scan_on_cpu(tmp_path).to_arrow():
        assert rows_of(found) == table.to_pylist()


@pytest.mark.filterwarnings("ignore:output.partition_by")
def test_text_that_looks_like_another_value_stays_as_it_is(scan_on_cpu, tmp_path):
    """Each is alone in its output, so that no other value keeps a reader from guessing a type."""
    texts = ["NULL", "inf", "-Infinity", "epoch", "0x10", "0b11", "-0", "-007", "007", "2024-1-1"]
    for k, text in enumerate([*texts, "1-2-3", "0000-01-01", "2024-01-01", "7", "true"]):
        scan_on_cpu(with_numbers(k=[text])).write(tmp_path / str(k), partition_by="k")
        assert [str(v) for v in in_duckdb(tmp_path / str(k))["k"].to_pylist()] == [text]
        assert scan_on_cpu(tmp_path / str(k)).to_arrow()["k"].to_pylist() == [text]


def test_text_that_pyarrow_takes_for_numbers_gets_a_warning(scan_on_cpu, tmp_path):
    table = with_numbers(k=["007", "10"])
    with pytest.warns(UserWarning, match="column 'k' is text, but PyArrow reads '007' as 7"):
        scan_on_cpu(table).write(tmp_path, partition_by="k")
    assert sorted(os.listdir(tmp_path)) == ["_report.json", "k=007", "k=10"]
    assert rows_of(in_pyarrow(tmp_path, table.select(["k"]).schema)) == table.to_pylist()


@pytest.mark.parametrize("kind", ["parquet", "vortex", "csv"])
def test_keys_of_every_type_come_back_in_it(scan_on_cpu, tmp_path, kind):
    keys = {
        "day": pa.array(DAYS),
        "größe 1": pa.array([-128, 0, None, 127], pa.int8()),
        "wide": pa.array([2**64 - 1, 0, 1, None], pa.uint64()),
        "flag": pa.array([True, False, None, True]),
        "long_day": pa.array(DAYS, pa.date64()),
        "none": pa.array([None] * 4, pa.int32()),
    }
    table = with_numbers(**keys)
    result = scan_on_cpu(table).write(tmp_path, kind, partition_by=[*reversed(keys)])
    assert result.to_arrow().sort_by("n") == table
    assert scan_on_cpu(tmp_path).select(table.column_names).to_arrow().sort_by("n") == table
    if kind == "parquet":
        schema = table.select([*keys]).schema
        assert rows_of(in_pyarrow(tmp_path, schema)) == table.to_pylist()
        known = ["n", "day", "größe 1"]
        assert rows_of(in_duckdb(tmp_path).select(known)) == table.select(known).to_pylist()


def test_rows_keep_their_order_within_a_key(tmp_path, backend, executor, executor_client):
    random, rows = np.random.default_rng(0), 2500
    a = pa.array(random.integers(0, 3, rows), mask=random.random(rows) < 0.1)
    b = pa.array(random.choice(["x", "y"], rows))
    table = with_numbers(a=a, text=[str(n) * (n % 3) for n in range(rows)], b=b)
    options = {"client": executor_client, "executor": executor, "backend": backend}
    scan = tailrace.scan(table, partition_rows=1300, **options)
    report = scan.write(tmp_path, partition_by=["a", "b"]).report
    for key in [0, 1, 2, None]:
        for letter in "xy":
            folder = (
                tmp_path / f"a={'__HIVE_DEFAULT_PARTITION__' if key is None else key}/b={letter}"
            )
            assert sorted(os.listdir(folder)) == ["part-00000.parquet", "part-00001.parquet"]
            rows = (row for row in table.to_pylist() if (row["a"], row["b"]) == (key, letter))
            expected = [{"text": row["text"], "n": row["n"]} for row in rows]
            assert pq.read_table(folder).to_pylist() == expected
    assert [name for item in report["partitions"] for name in item["parts"]] == report["parts"]
    assert report["bytes_written"] == sum(path.stat().st_size for path in tmp_path.rglob("part-*"))
    assert backend == "cpu" or "find_group_starts" in {item["name"] for item in report["kernels"]}


def test_a_device_without_room_leaves_the_other_keys_to_the_host(
    tmp_path, kernel_backend, monkeypatch
):
    take_rows, taken = split.take_rows, []

    def once(table, rows):
        taken.append(rows)
        if len(taken) > 1:
            raise DeviceMemoryError("out of memory")
        return take_rows(table, rows)

    monkeypatch.setattr(split, "take_rows", once)
    table = with_numbers(k=[3, 1, 2, 1, 3])
    rows = tailrace.scan(table, backend=kernel_backend, executor="local")
    with pytest.warns(RuntimeWarning, match="too little memory"):
        assert len(rows.write(tmp_path, partition_by="k").report["parts"]) == 3
    assert rows_of(in_duckdb(tmp_path)) == table.to_pylist()


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({"k": [1.5]}, "k", "column 'k' is double"),
        ({"k": [b"x"]}, "k", "column 'k' is binary"),
        ({"k": [[1]]}, "k", "column 'k' is list"),
        ({"k": [datetime.datetime(2024, 1, 1)]}, "k", "column 'k' is timestamp"),
        ({"day": [1]}, "dya", "partition_by: the result has no column 'dya'"),
        ({"k": [1]}, ["k", "n"], "leaves none for the parts"),
        ({"k": [1]}, ["k", "k"], "'k' is listed twice"),
        ({"k": [1], "K": [1]}, "k", "would take 'k' for the column 'K'"),
        *(({key: [1]}, key, "readers would not find") for key in ("_k", "..", "a/b", "a=b", "%41")),
        ({"k": ["a", "x" * 254]}, "k", r"'x{40}'\.\.\. of column 'k' .* at most 255 bytes"),
        ({"k": ["語" * 85]}, "k", "at most 255 bytes"),
        ({"k": ["__HIVE_DEFAULT_PARTITION__"]}, "k", "readers take that text for a null"),
        ({"k": pa.array([3_000_000], pa.date32())}, "k", "its year is not 1 to 9999"),
        ({"k": pa.array([1, 2]).view(pa.date64())}, "k", "'1970-01-01' .* with a time of day"),
        ({"k": np.arange(10_001)}, "k", "k would take at least 10,001 folders.* at most 10,000"),
    ],
)
def test_what_could_not_be_read_back_is_refused(scan_on_cpu, tmp_path, columns, keys, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        scan_on_cpu(with_numbers(**columns)).write(tmp_path / "out", partition_by=keys)
    assert not (tmp_path / "out").exists()


def test_the_limit_on_folders_holds_across_partitions(scan_on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(key_folders, "MAX_FOLDERS", 5)
    with pytest.raises(tailrace.TailraceError, match="at least 6 folders"):
        scan_on_cpu(with_numbers(k=range(8)), partition_rows=2).write(tmp_path, partition_by="k")
    assert os.listdir(tmp_path) == ["_resume"]


def test_resuming_and_replacing_folders(scan_on_cpu, tmp_path):
    out = Output(tmp_path / "out")
    watch.reset()
    rows = scan_on_cpu(numbered(tmp_path / "in.parquet", 0, 8), partition_rows=2).map(watch.STEP)
    watch.failing.add(4)
    with pytest.raises(tailrace.TailraceError, match="a bad value"):
        rows.write(out.path, partition_by="k")
    watch.failing.clear()
    with pytest.raises(tailrace.TailraceError, match=r"output\.partition_by has changed"):
        rows.write(out.path, resume=True)
    watch.seen()
    rows.write(out.path, partition_by="k", resume=True)
    assert (watch.seen(), out.numbers_in_duckdb()) == ([4, 6], list(range(8)))
    rows.filter("k = 'odd'").write(out.path, partition_by="k", overwrite=True)
    assert sorted(os.listdir(out.path)) == ["_report.json", "k=odd"]
    totals = rows.aggregate("k", n="sum(n)").write(out.path, partition_by="k", overwrite=True)
    assert totals.to_arrow().to_pydict() == {"k": ["even", "odd"], "n": [12, 16]}
    empty = rows.filter("false").write(out.path, partition_by="k", overwrite=True).to_arrow()
    assert (os.listdir(out.path), empty.to_pydict()) == (["_report.json"], {"n": [], "k": []})


def test_outputs_in_key_folders_are_not_taken_for_parts(scan_on_cpu, tmp_path):
    rows = scan_on_cpu(with_numbers(k=[1]))
    rows.write(tmp_path / "k=1")
    with pytest.raises(tailrace.TailraceError, match=r"did not write .*k=1/part-00000"):
        rows.write(tmp_path, partition_by="k", overwrite=True)
    with pytest.raises(tailrace.TailraceError, match="already holds an output"):
        rows.write(tmp_path, partition_by="n")
    rows.write(tmp_path)
    rows.write(tmp_path, overwrite=True)
    assert (tmp_path / "k=1/part-00000.parquet").exists()


def test_a_glob_that_would_reach_the_folders_is_refused(scan_on_cpu, tmp_path):
    numbered(tmp_path / "in/a.parquet", 0, 2)
    with pytest.raises(tailrace.TailraceError, match="the next run would read it"):
        scan_on_cpu(tmp_path / "*/*.parquet").write(tmp_path, partition_by="k")
