"""Folders as other programs write them, and what they leave in them."""

import datetime
import json
import os
from decimal import Decimal

import duckdb
import polars
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from support.files import converted, saved
from support.sql import duck

import tailrace

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = 60
CITIES = ["New York", "a/b=c", "São Paulo", "100%", None, "x+y"]
TABLE = pa.table(
    {
        "n": range(ROWS),
        "text": [('é,"', "", None)[k % 3] for k in range(ROWS)],
        "price": pa.array([Decimal(k - 30) / 4 for k in range(ROWS)], pa.decimal128(24, 2)),
        "at": [datetime.datetime(2024, 1, 1, 0, k) for k in range(ROWS)],
        "items": [[k] * (k % 3) for k in range(ROWS)],
        "year": [2019 + k % 2 for k in range(ROWS)],
        "city": [CITIES[k // 10] for k in range(ROWS)],
        "day": [datetime.date(2024, 2, 28 + k % 4 // 2) for k in range(ROWS)],
    }
)
KEYS = ["year", "city", "day"]


def write_with_duckdb(folder):
    with duckdb.connect() as connection:
        connection.register("t", TABLE)
        connection.execute(f"copy t to '{folder}' (format parquet, partition_by (year, city, day))")


WRITERS = {
    "pyarrow": lambda folder: pq.write_to_dataset(TABLE, folder, KEYS),
    "pyarrow.dataset": lambda folder: pyarrow.dataset.write_dataset(
        TABLE, folder, format="parquet", partitioning=KEYS, partitioning_flavor="hive"
    ),
    "polars": lambda folder: polars.from_arrow(TABLE).write_parquet(folder, partition_by=KEYS),
    "pandas": lambda folder: TABLE.to_pandas().to_parquet(folder, partition_cols=KEYS, index=False),
    "duckdb": write_with_duckdb,
}


def in_order(table):
    return sorted(table.to_pylist(), key=lambda row: row["n"])


def numbers(dataset):
    return dataset.to_arrow()["n"].to_pylist()


def write_numbers(folder, *names):
    """Each file has one row, its number. A name without a suffix gets Parquet."""
    for n, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        suffix = "vortex" if ".vortex" in name else "csv" if ".csv" in name else "parquet"
        saved(pa.table({"n": [n]}), folder / f"draft.{suffix}").rename(folder / name)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_partitioned_folder_reads_as_duckdb_reads_it(scan_here, tmp_path, writer):
    WRITERS[writer](folder := tmp_path / "table")
    files = f"read_parquet('{folder}/**/*.parquet', hive_partitioning = true)"
    assert (
        in_order(scan_here(folder).to_arrow()) == in_order(duck(f"from {files}")) == in_order(TABLE)
    )
    assert in_order(converted(folder, tmp_path)) == in_order(TABLE)
    for condition in ("city is null", "city = 'a/b=c' and year = 2020", "day > '2024-02-28'"):
        dataset = scan_here(folder, filter=condition)
        assert in_order(dataset.to_arrow()) == in_order(duck(f"from {files} where {condition}"))
        assert dataset.report["bytes_skipped"]


def test_parts_without_a_suffix_are_known_by_their_bytes(scan_here, tmp_path):
    write_numbers(tmp_path, "000000_0", "20240101_query", "part-0.parquet", "part-1.parquet.gzip")
    (tmp_path / "README").write_text("not data")
    (tmp_path / "000001_0").touch()  # Hive leaves an empty file for an empty bucket
    assert (
        numbers(scan_here(tmp_path))
        == converted(tmp_path, tmp_path)["n"].to_pylist()
        == [0, 1, 2, 3]
    )


def test_data_in_another_format_is_named_and_can_be_read(scan_here, tmp_path):
    write_numbers(tmp_path, "day=1/a.vortex", "day=1/a.parquet", "day=2/a.parquet")
    with pytest.warns(UserWarning, match="day=2/a.parquet is left out: .*input.format: parquet"):
        dataset = scan_here(tmp_path)
    assert numbers(dataset) == [0]
    assert [entry["path"] for entry in dataset.report["left_out"]] == [
        f"{tmp_path}/day=2/a.parquet"
    ]
    with pytest.warns(UserWarning, match="day=2/a.parquet is left out"):
        converted(tmp_path, tmp_path)
    assert numbers(scan_here(tmp_path, format="parquet")) == [1, 2]
    assert numbers(scan_here([tmp_path, tmp_path / "day=2"])) == [0, 2]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("b.orc", "does not read its format"), ("000000_0", "if it is text, set input.format")],
)
def test_data_that_cannot_be_read_is_named(scan_on_cpu, tmp_path, name, cause):
    write_numbers(tmp_path, "a.parquet")
    (tmp_path / name).write_text("n\n1\n")
    with pytest.warns(UserWarning, match=f"{name} is left out: .*{cause}"):
        assert numbers(scan_on_cpu(tmp_path)) == [0]


@pytest.mark.parametrize("suffix", ["vortex", "parquet", "csv"])
def test_markers_and_drafts_count_only_if_named_outright(scan_on_cpu, tmp_path, suffix):
    drafts = [f"{place}/a.{suffix}" for place in ("_temporary/0", "k/_tmp.x", ".spark-staging-1")]
    write_numbers(tmp_path, f"a.{suffix}", *drafts, "_metadata", "_common_metadata")
    for name in ("_SUCCESS", "_committed_12", "_started_12", f".a.{suffix}.crc", "k_$folder$"):
        (tmp_path / name).write_text("{}")
    for pattern in ("", "*", "**", f"**/*.{suffix}"):
        assert numbers(scan_on_cpu(tmp_path / pattern)) == [0], pattern
    for pattern in (drafts[0], "_temporary", "_temporary/*/*"):
        assert numbers(scan_on_cpu(tmp_path / pattern)) == [1], pattern


def test_a_summary_that_is_named_outright_is_refused(scan_on_cpu, tmp_path):
    parts = []
    pq.write_to_dataset(TABLE, tmp_path, metadata_collector=parts)
    pq.write_metadata(pq.read_table(tmp_path).schema, tmp_path / "_metadata", parts)
    assert in_order(scan_on_cpu(tmp_path).to_arrow()) == in_order(TABLE)
    with pytest.raises(tailrace.TailraceError, match="_metadata: it is a summary of other files"):
        scan_on_cpu(tmp_path / "_metadata")


@pytest.mark.parametrize(
    ("kind", "sign", "data"),
    [
        ("Iceberg", "metadata/00001-a.metadata.json", "data/k=1"),
        ("Hudi", ".hoodie/hoodie.properties", "k=1"),
    ],
)
def test_other_table_formats_are_refused_by_name(scan_on_cpu, tmp_path, kind, sign, data):
    table = tmp_path / "lake/table"
    write_numbers(table, f"{data}/a.parquet")
    (table / sign).parent.mkdir()
    (table / sign).write_text(json.dumps({}))
    for path in (table, table.parent, table / data):
        with pytest.raises(tailrace.TailraceError, match=f"table is a table of {kind}"):
            scan_on_cpu(path)
    with pytest.warns(UserWarning, match=f"a table of {kind}"):
        assert numbers(scan_on_cpu(table / "**/*.parquet")) == [0]
    assert numbers(scan_on_cpu(table / data / "a.parquet")) == [0]


@pytest.mark.parametrize(
    ("condition", "types"), [("month::INT >= 2", {}), ("month >= 2", {"month": "int"})]
)
def test_padded_keys_can_be_numbers_and_still_prune(scan_here, tmp_path, condition, types):
    write_numbers(tmp_path, *(f"month={month}/a.parquet" for month in ("01", "02", "10", "NULL")))
    dataset = scan_here(tmp_path, filter=condition, hive_types=types)
    found = dataset.to_arrow().to_pydict()
    assert found == {"n": [1, 2], "month": [2, 10] if types else ["02", "10"]}
    assert len(dataset.report["partitions"]) == 2
    assert converted(tmp_path, tmp_path, hive_types=types)["month"][3].as_py() is None


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"k": "int"}, r"input\.hive_types\.k: .*'x'"),
        ({"k": "nonsense"}, r"input\.hive_types\.k: "),
        ({"j": "int"}, "'j' is not a key .* they have k"),
    ],
)
def test_a_keys_type_that_does_not_fit_is_named(scan_on_cpu, tmp_path, types, message):
    write_numbers(tmp_path, "k=x/a.parquet")
    with pytest.raises(tailrace.TailraceError, match=message):
        scan_on_cpu(tmp_path, hive_types=types)


def test_keys_that_are_not_utf8_stay_apart(scan_here, tmp_path):
    write_numbers(tmp_path, "k=%E8/a.parquet", "k=%E9/a.parquet", os.fsdecode(b"k=\xea/a.parquet"))
    groups = scan_here(tmp_path).aggregate("k", n="sum(n)").to_arrow().to_pydict()
    assert groups == {"k": [b"\xe8", b"\xe9", b"\xea"], "n": [0, 1, 2]}


@pytest.mark.parametrize(
    ("read", "other"),
    [
        ("a.parquet", "b.pqt"),
        ("a.parquet", "b.bin"),
        ("a.parquet", "a.parquet.bak"),
        ("a.parquet", "b.parquet.1"),
        ("a.parquet", "a.parquet.gz"),
        ("day=1/a.csv", "day=2/a.txt"),
        ("day=1/a.csv", "day=2/a.csv.xz"),
        ("day=1/a.parquet", "day=2/a.json"),
        ("a.jsonl", "b.json"),
    ],
)
def test_what_may_be_data_is_named(scan_on_cpu, tmp_path, read, other):
    write_numbers(tmp_path, "draft", other)
    (tmp_path / "draft").unlink()
    saved(pa.table({"n": [0]}), tmp_path / read)
    for note in ("README.txt", "LICENSE", "job.log", "plot.png"):
        (tmp_path / note).write_text("not data")
    with pytest.warns(UserWarning, match=f"{other} is left out"):
        dataset = scan_on_cpu(tmp_path)
    assert numbers(dataset) == [0]
    assert [entry["path"] for entry in dataset.report["left_out"]] == [f"{tmp_path}/{other}"]


def test_names_that_only_resemble_markers_are_read(scan_on_cpu, tmp_path):
    write_numbers(tmp_path, "_logs/a.vortex", "_tmp_2020/a.vortex", "k=a.crc/a.vortex")
    assert numbers(scan_on_cpu(tmp_path)) == [0, 1, 2]


def test_the_word_null_stays_where_null_has_another_spelling(scan_on_cpu, tmp_path):
    table = pa.table({"n": [0, 1, 2], "k": ["NULL", None, "a"]})
    pq.write_to_dataset(table, tmp_path, ["k"])
    assert in_order(scan_on_cpu(tmp_path).to_arrow()) == table.to_pylist()


def test_a_hexadecimal_key_does_not_wrap(scan_on_cpu, tmp_path):
    write_numbers(tmp_path, "k=0xFFFFFFFF/a.parquet")
    with pytest.raises(tailrace.TailraceError, match=r"hive_types\.k: .*0xFFFFFFFF"):
        scan_on_cpu(tmp_path, hive_types={"k": "int"})
