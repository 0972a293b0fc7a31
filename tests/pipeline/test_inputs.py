import datetime
import functools
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same, outside_file, read_with_vortex
from support.files import WRITERS, saved

import tailrace
from tailrace.pipeline.cli.convert import convert
from tailrace.pipeline.cli.example_data import subject_cells
from tailrace.pipeline.inputs import text_file
from tailrace.pipeline.job import config

ROWS = 2000
TABLE = pa.table(
    {
        "n": np.arange(ROWS),
        "x": [None if k % 7 == 0 else k / 3 for k in range(ROWS)],
        "text": [f'line {k},\n"quoted"\té' if k % 5 else "plain" for k in range(ROWS)],
        "day": pa.array(np.arange(ROWS, dtype="i4")).cast(pa.date32()),
    }
)


# JSON has no dates.
SUFFIXES = [suffix for suffix in WRITERS if suffix != "jsonl"]


@pytest.fixture
def scan(client, backend):
    return functools.partial(tailrace.scan, client=client, backend=backend)


@pytest.fixture
def on_cpu(cluster_clients):
    return functools.partial(tailrace.scan, client=cluster_clients(False), backend="cpu")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_format(scan, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 9000)
    saved(TABLE[:1100], tmp_path / f"2.{suffix}")
    saved(TABLE[:0], tmp_path / f"3.{suffix}")
    saved(TABLE[1100:].select([3, 2, 1, 0]), tmp_path / f"10.{suffix}")
    (tmp_path / "_notes.csv").write_text("not data")
    dataset = scan(tmp_path, partition_rows=450)
    assert_same(dataset.to_arrow(), TABLE)
    assert max(partition["rows"] for partition in dataset.report["partitions"]) <= 450
    assert dataset.aggregate(rows="count(*)").to_arrow()["rows"].to_pylist() == [ROWS]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_convert(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 9000)
    settings, out = (
        config.Input(path=saved(TABLE, tmp_path / f"in.{suffix}")),
        tmp_path / "a/out.vortex",
    )
    assert convert(settings, tmp_path, out) == ROWS
    assert_same(read_with_vortex(out), TABLE)
    with pytest.raises(tailrace.TailraceError, match="--overwrite"):
        convert(settings, tmp_path, out)


def test_a_failed_conversion_keeps_the_earlier_file(tmp_path):
    path, out = saved(TABLE, tmp_path / "in.parquet"), saved(TABLE[:5], tmp_path / "out.vortex")
    data, middle = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(4).column(0)
    data[middle.dictionary_page_offset : middle.dictionary_page_offset + 20] = b"\xff" * 20
    path.write_bytes(data)
    with pytest.raises(tailrace.TailraceError, match=r"in\.parquet: "):
        convert(config.Input(path=path), tmp_path, out, overwrite=True)
    assert (len(read_with_vortex(out)), len(list(tmp_path.iterdir()))) == (5, 2)


def test_formats_nullability_and_layouts_mix(scan, tmp_path):
    required = pa.field("v", pa.int64(), nullable=False)
    strict = pa.schema(
        [pa.field("a", pa.struct([required]), False), ("s", pa.string()), ("l", pa.list_(required))]
    )
    rows = [{"a": {"v": 1}, "s": "x", "l": [1]}, {"a": {"v": None}, "s": None, "l": [None]}]
    loose = pa.Table.from_pylist(rows)
    saved(pa.Table.from_pylist(rows[:1], strict), tmp_path / "1.vortex")
    saved(loose.set_column(1, "s", loose["s"].dictionary_encode()), tmp_path / "2.parquet")
    views = pa.array([[1], [None]], pa.list_view(pa.int64()))
    saved(
        pa.table({"l": views, "s": loose["s"].cast(pa.large_string()), "a": loose["a"]}),
        tmp_path / "3.arrow",
    )
    saved(loose[1:].set_column(1, "s", pa.nulls(1)), tmp_path / "4.vortex")
    for found in (scan(tmp_path / "*").to_arrow(), scan(tmp_path / "*").gather().to_arrow()):
        found.validate(full=True)
        assert found.to_pylist() == [rows[0], *rows, *rows, rows[1]]
        assert found.schema.types == loose.schema.types


def test_a_conflict_names_both_files_and_the_column(on_cpu, tmp_path):
    saved(pa.table({"a": [1], "b": [1]}), tmp_path / "1.parquet")
    saved(pa.table({"a": [2], "b": ["x"]}), tmp_path / "2.parquet")
    saved(pa.table({"a": [3], "b": [1], "c": [1]}), tmp_path / "3.parquet")
    with pytest.raises(
        tailrace.TailraceError, match=r"'b' is int64 in .*1.parquet but string in .*2.parquet"
    ):
        on_cpu(tmp_path, ["a", "b"]).to_arrow()
    with pytest.raises(
        tailrace.TailraceError, match=r"'c' is absent in .*1.parquet but int64 in .*3.parquet"
    ):
        on_cpu(tmp_path).to_arrow()
    assert on_cpu(tmp_path).select("a").to_arrow()["a"].to_pylist() == [1, 2, 3]


def test_parquet_row_groups_are_pruned(scan, tmp_path):
    table = TABLE.append_column("nan", [[np.nan if k == 1500 else 1.0 for k in range(ROWS)]])
    table = table.append_column("price", [[Decimal(k).scaleb(-2) for k in range(ROWS)]])
    path = saved(table, tmp_path / "t.parquet")
    for condition, rows, skips in [
        ("n < 2 or day = '1975-06-23'", [0, 1, 1999], True),
        ("price between 3.01 and 3.02 and text < 'm'", [301, 302], True),
        ("nan <> 1", [1500], False),
    ]:
        dataset = scan(path, filter=condition)
        assert_same(dataset.to_arrow(), table.take(rows))
        assert (dataset.report["bytes_skipped"] > dataset.report["bytes_read"]) == skips


def test_hive_folders_become_columns(scan, tmp_path):
    root = tmp_path / "run=7/data"
    names = [
        "year=2020/city=New%20York/zip=007",
        "year=2021/city=__HIVE_DEFAULT_PARTITION__/zip=10",
    ]
    for number, name in enumerate(names):
        saved(pa.table({"n": [number] * 2}), root / name / "part.vortex")
    first = {"n": 0, "year": 2020, "city": "New York", "zip": "007"}
    second = {"n": 1, "year": 2021, "city": None, "zip": "10"}
    for path in (root, root / "*/*/*/*.vortex", [root / name / "part.vortex" for name in names]):
        assert scan(path).to_arrow().to_pylist() == [first, first, second, second]
    late = scan(root, filter="city is null")
    assert late.to_arrow().to_pylist() == [second, second]
    assert (len(late.report["partitions"]), late.report["bytes_skipped"] > 0) == (1, True)
    assert scan(root).aggregate("year", rows="count(*)").to_arrow()["rows"].to_pylist() == [2, 2]
    assert scan(root, hive=False).schema.names == ["n"]


def test_a_folders_key_gives_way_to_the_columns_of_a_moments_step(cluster_clients, tmp_path):
    saved(subject_cells(1), tmp_path / "status=new/cells.vortex")
    job = {"input": {"path": tmp_path}, "steps": ["moments"], "cluster": {"backend": "cpu"}}
    assert set(tailrace.run(job, cluster_clients(False)).to_arrow()["status"].to_pylist()) == {0}


def test_a_repeated_name_matters_only_if_it_is_read(on_cpu, tmp_path):
    path = saved(pa.table([[1], [2], [3]], names=["a", "a", "b"]), tmp_path / "t.arrow")
    assert on_cpu(path).select("b").to_arrow().to_pydict() == {"b": [3]}
    with pytest.raises(tailrace.TailraceError, match="several columns are called 'a'"):
        on_cpu(path).to_arrow()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow"])
def test_a_file_that_changed_since_the_scan_is_refused(on_cpu, tmp_path, suffix):
    dataset = on_cpu(saved(pa.table({"a": [1, 2]}), tmp_path / f"t.{suffix}"))
    saved(pa.table({"a": [5, 6789, 7]}), tmp_path / f"t.{suffix}")
    with pytest.raises(tailrace.TailraceError, match="has changed since it was opened"):
        dataset.to_arrow()


def test_a_local_url_is_the_same_file(on_cpu, tmp_path):
    path = saved(pa.table({"a": [1]}), tmp_path / "a b[1]/what?.csv")
    assert on_cpu([path.as_uri(), f"file://{path}", path]).to_arrow().to_pydict() == {"a": [1]}


DAY = datetime.date(2020, 1, 2)
CSV_CASES = [
    (b"\xef\xbb\xbfa,b\r\n1,2020-01-02\r\n\r\n", {}, {"a": [1], "b": [DAY]}),
    (b"a;b\r1;x,y", {}, {"a": [1], "b": ["x,y"]}),
    (b"a\n1\n\n2\n", {}, {"a": [1, None, 2]}),
    (b"\n\na\n1\n", {}, {"a": [1]}),
    (b"a;b, EUR\n1;2,5\n", {"decimal_point": ","}, {"a": [1], "b, EUR": [2.5]}),
    (b"a;b, EUR\n1;2,5\n", {}, {"a": [1], "b, EUR": ["2,5"]}),
    (b'"title\na,b\n1,x;y\n', {"skip_rows": 1}, {"a": [1], "b": ["x;y"]}),
    (b"a,b", {}, {"a": [], "b": []}),
    (
        b"a,b\n" + b'1,5" pipe\n' * 9 + b"1.5,\n",
        {},
        {"a": [1] * 9 + [1.5], "b": ['5" pipe'] * 9 + [None]},
    ),
    (b"a,b\n" + b"01,\n" * 20 + b"x,3\n", {}, {"a": ["01"] * 20 + ["x"], "b": [None] * 20 + [3]}),
    (b'a,b\nNA,1\n"NA",NA\n', {"null_values": ["NA"]}, {"a": [None, "NA"], "b": [1, None]}),
    (
        b"007|1,50\n",
        {
            "delimiter": "|",
            "decimal_point": ",",
            "column_names": ["a", "b"],
            "types": {"a": "varchar", "b": "decimal(3, 2)"},
        },
        {"a": ["007"], "b": [Decimal("1.50")]},
    ),
    (
        "title\né,b\né,1\n".encode("utf-16"),
        {"encoding": "utf-16", "skip_rows": 1},
        {"é": ["é"], "b": [1]},
    ),
]


@pytest.mark.parametrize(("data", "options", "expected"), CSV_CASES, ids=range(len(CSV_CASES)))
def test_csv_as_people_save_it(on_cpu, tmp_path, monkeypatch, data, options, expected):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 24)
    (tmp_path / "t.csv").write_bytes(data)
    assert on_cpu(tmp_path / "t.csv", csv=options).to_arrow().to_pydict() == expected


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", b"a,b\n1,2\n3\n", "Row #3: Expected 2 columns, got 1"),
        ("t.csv", b'a,b\n1,"open\n2,3\n', "ends inside a quoted value"),
        ("t.csv", b"a,a\n1,2\n", "several columns are called 'a'"),
        ("t.csv", b"a,b\n\xe9,1\n", "column 'a' is not utf-8; set input.csv.encoding"),
        ("t.csv", b"", "Empty CSV"),
        ("t.parquet", b"PAR1 and no more", "magic bytes not found"),
        ("t.arrow", b"ARROW1\0\0", "too small"),
        ("t.dat", b"a,b\n", "set input.format"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(tailrace.TailraceError, match=f"{name}: .*{message}"):
        tailrace.scan(tmp_path / name)


@pytest.fixture(scope="module")
def s3():
    """The options of a local S3 server with a bucket."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    options = {"key": "dummy", "secret": "dummy-secret", "endpoint_url": endpoint}
    options["client_kwargs"] = {"region_name": "us-east-1"}
    store = pytest.importorskip("s3fs").S3FileSystem(**options)
    store.call_s3("create_bucket", Bucket="bucket")
    yield store, options
    server.stop()


@pytest.mark.parametrize("suffix", ["vortex", "parquet", "arrow", "csv.gz"])
def test_urls(s3, client, backend, tmp_path, suffix):
    store, options = s3
    for part, rows in enumerate((TABLE[:900], TABLE[900:])):
        store.put_file(
            str(saved(rows, tmp_path / f"t.{suffix}")), f"bucket/{suffix}/part={part}/t.{suffix}"
        )
    for url in (f"s3://bucket/{suffix}", f"s3://bucket/{suffix}/*/t.*"):
        job = {
            "input": {"path": url, "storage_options": options},
            "steps": [{"filter": "part = 1 or n < 5"}],
            "output": {"path": tmp_path / "out"},
            "cluster": {"backend": backend},
        }
        found = tailrace.run(job, client, overwrite=True).to_arrow()
        assert_same(found.drop_columns("part"), pa.concat_tables([TABLE[:5], TABLE[900:]]))
    report = (tmp_path / "out/_report.json").read_text()
    assert "dummy" not in report
    assert json.loads(report)["partitions"][0]["path"] == f"s3://bucket/{suffix}/part=0/t.{suffix}"


def test_reading_a_url_fetches_only_what_it_needs(s3, backend, tmp_path, monkeypatch):
    (store, options), rng = s3, np.random.default_rng(0)
    table = pa.table(
        {"n": np.arange(600_000) * 3, "a": rng.random(600_000), "b": rng.random(600_000)}
    )
    path = saved(table, tmp_path / "t.vortex")
    store.put_file(str(path), "bucket/big.vortex")
    fetched, write = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *given: fetched.append(len(given[1])) or write(*given))
    read = functools.partial(tailrace.read, backend=backend, storage_options=options)
    found = read("s3://bucket/big.vortex", ["a"], "n < 100")
    assert_same(found, table.filter(pc.field("n") < 100).select(["a"]))
    assert 0 < sum(fetched) < path.stat().st_size / 4
    with pytest.raises(tailrace.TailraceError, match=r"s3://bucket/absent\.vortex: No such file"):
        read("s3://bucket/absent.vortex")


def pytest_generate_tests(metafunc):
    if "parquet_file" in metafunc.fixturenames:
        folder = metafunc.config.getoption("--parquet")
        files = sorted(Path(folder).glob("*.parquet")) if folder else []
        metafunc.parametrize("parquet_file", files, ids=[path.stem for path in files])


def test_other_writers_parquet_reads_as_pyarrow_reads_it(scan, parquet_file):
    expected = outside_file(parquet_file)
    assert_same(scan(parquet_file).gather(), expected)
    assert_same(scan(parquet_file, partition_rows=len(expected) // 3 + 1).to_arrow(), expected)


def test_an_arrow_files_batches_are_shared_among_threads(scan_on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace.pipeline.inputs.arrow.PIECE_BYTES", 100)
    monkeypatch.setattr("tailrace.pipeline.inputs.arrow.usable_cores", lambda: 3)
    table = pa.table({"s": list(map(str, range(1000))), "n": np.arange(1000)})
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write_table(table, 70)
    assert_same(scan_on_cpu(tmp_path / "t.arrow", partition_rows=333).to_arrow(), table)
    rows = slice(75, 901)
    assert_same(tailrace.read(tmp_path / "t.arrow", rows=rows, backend="cpu"), table[rows])
