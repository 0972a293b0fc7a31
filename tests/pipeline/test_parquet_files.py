"""Parquet files with old types, wrong statistics, damaged footers and vast row groups."""

import datetime
import struct
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same
from support.files import FAULTS, converted, saved
from support.sql import duck

import tailrace

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FAR_DAYS = [datetime.datetime(*day) for day in ((2021, 6, 9), (9999, 12, 31), (1, 1, 1))]


def write_int96(path, **columns):
    pq.write_table(
        pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    return path


def test_int96_reaches_all_years(scan_here, tmp_path):
    dataset = scan_here(FAULTS / "int96.parquet")
    assert dataset.to_arrow()["t"].to_pylist() == FAR_DAYS
    assert dataset.schema.types == [pa.timestamp("us")]
    assert dataset.filter("t > '9000-01-01'").to_arrow()["t"].to_pylist() == FAR_DAYS[1:2]
    assert converted(FAULTS / "int96.parquet", tmp_path)["t"].to_pylist() == FAR_DAYS


def test_int96_that_fits_stays_in_nanoseconds(scan_here, tmp_path):
    times = pa.array([-(2**63) + 1, None, 1, 2**63 - 1], pa.timestamp("ns"))
    assert_same(
        scan_here(write_int96(tmp_path / "t.parquet", t=times)).to_arrow(), pa.table({"t": times})
    )


def test_one_far_int96_sets_the_unit_for_every_file_and_depth(scan_here, tmp_path):
    for name, day in zip("ab", FAR_DAYS, strict=False):
        write_int96(tmp_path / f"{name}.parquet", deep=[[{"t": day, "n": 1}]])
    expected = [[{"t": day, "n": 1}] for day in FAR_DAYS[:2]]
    assert scan_here(tmp_path).to_arrow()["deep"].to_pylist() == expected


def test_int96_beside_far_microseconds(scan_on_cpu, tmp_path):
    write_int96(tmp_path / "a.parquet", t=FAR_DAYS[:1])
    saved(pa.table({"t": FAR_DAYS[1:]}), tmp_path / "b.parquet")
    assert scan_on_cpu(tmp_path).to_arrow()["t"].to_pylist() == FAR_DAYS


def test_int96_warns_where_no_unit_holds_every_value(scan_on_cpu, tmp_path):
    write_int96(tmp_path / "a.parquet", t=pa.array([1001], pa.timestamp("ns")))
    write_int96(tmp_path / "b.parquet", t=FAR_DAYS)
    with pytest.warns(UserWarning, match=r"a\.parquet, column 't': .* rounded down to micro"):
        assert scan_on_cpu(tmp_path).to_arrow()["t"][0].value == 1


def test_inverted_decimal_bounds_prune_nothing(scan_here):
    found = scan_here(FAULTS / "inverted-bounds.parquet", filter="d < 0").to_arrow()
    assert found["d"].to_pylist() == [Decimal("-7.25"), Decimal("-1.50")]


def edit_footer(path, *replacements):
    """Each pair of byte strings has one length. They are swapped in one pass."""
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = bytearray(data[start:])
    for old, new in replacements:
        places = [k for k in range(len(footer)) if data.startswith(old, start + k)]
        assert places
        for k in places:
            footer[k : k + len(old)] = new
    path.write_bytes(data[:start] + footer)


@pytest.mark.parametrize(
    ("values", "stored", "condition"),
    [
        (pa.array([70_001, 90_001]), lambda x: struct.pack("<q", x), "x < 80000"),
        (pa.array([70_001, 90_001], pa.uint32()), lambda x: struct.pack("<I", x), "x < 80000"),
        (pa.array([1.1, 3.3]), lambda x: struct.pack("<d", x), "x < 2"),
        (pa.array(["apple", "melon"]), str.encode, "x < 'b'"),
    ],
    ids=["int64", "uint32", "double", "text"],
)
def test_inverted_bounds_of_any_type_prune_nothing(
    scan_on_cpu, tmp_path, values, stored, condition
):
    path, (low, high) = saved(pa.table({"x": values}), tmp_path / "t.parquet"), values.to_pylist()
    edit_footer(path, (stored(low), stored(high)), (stored(high), stored(low)))
    assert pq.read_metadata(path).row_group(0).column(0).statistics.min == high
    assert scan_on_cpu(path, filter=condition).to_arrow()["x"].to_pylist() == [low]


def test_bounds_in_a_wrong_order_that_look_sound_need_a_known_writer(scan_on_cpu, tmp_path):
    """Compared as signed numbers, the greatest of 1, 2 and 2^32 - 1 is 2."""
    table = pa.table({"x": pa.array([70_001, 70_002, 2**32 - 7], pa.uint32())})
    path = saved(table, tmp_path / "t.parquet")
    wrong_bound = struct.pack("<I", 2**32 - 7), struct.pack("<I", 70_002)
    edit_footer(path, wrong_bound, (b"parquet-cpp-arrow", b"some-other-writer"))
    assert scan_on_cpu(path, filter="x > 80000").to_arrow()["x"].to_pylist() == [2**32 - 7]


def write_with_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path), row_group_size=2048)


STATISTICS_WRITERS = {
    "pyarrow": lambda table, path: pq.write_table(table, path, row_group_size=2048),
    "polars": lambda table, path: polars.from_arrow(table).write_parquet(path, row_group_size=2048),
    "duckdb": write_with_duckdb,
}


@pytest.mark.parametrize("writer", STATISTICS_WRITERS)
def test_pruning_by_real_writers_statistics_loses_no_row(scan_on_cpu, tmp_path, writer):
    n = np.arange(-4096, 4096)
    table = pa.table(
        {
            "n": n,
            "u": n.astype("u8"),
            "d": pa.array([Decimal(int(k)) / 4 for k in n], pa.decimal128(24, 2)),
            "s": pa.array([f"{'aé'[int(k > 0)]}{abs(k):04}" for k in n], mask=n < -2048),
            "day": pa.array(n.astype("i4")).cast(pa.date32()),
        }
    )
    STATISTICS_WRITERS[writer](table, tmp_path / "t.parquet")
    for condition, must_prune in {
        "n between -3 and 3": True,
        "day < '1960-01-01'": True,
        "s > 'z'": True,
        "s is null": True,
        "s is not null": False,
        "u > 9223372036854775807": False,
        "u < 5": False,
        "d < -1000": False,
        "d between -1 and 1": False,
    }.items():
        dataset = scan_on_cpu(tmp_path / "t.parquet", ["n", "u", "d", "s", "day"], condition)
        assert dataset.to_arrow()["n"] == duck(f"from t where {condition}", t=table)["n"], condition
        assert dataset.report["bytes_skipped"] or not must_prune, condition


def test_a_bad_footer_is_an_error_that_can_be_skipped(tmp_path, executor, executor_client, backend):
    bad = FAULTS / "bad-footer.parquet"
    good = pa.table({field.name: pa.array([0]).cast(field.type) for field in pq.read_schema(bad)})
    job = {
        "input": {"path": [bad, saved(good, tmp_path / "good.parquet")]},
        "cluster": {"backend": backend, "executor": executor},
    }
    with pytest.raises(tailrace.TailraceError, match=r"bad-footer\.parquet: "):
        tailrace.run(job, executor_client)
    result = tailrace.run(job | {"on_error": "skip"}, executor_client)
    assert [entry["path"] for entry in result.report["skipped"]] == [str(bad)]
    with pytest.raises(tailrace.TailraceError, match=r"bad-footer\.parquet: "):
        converted(bad, tmp_path)


def test_mutated_footers_never_end_the_process():
    script, rounds = Path(__file__).parents[1] / "support/fuzz_parquet.py", 1500
    command = [sys.executable, script, "--rounds", str(rounds)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-4000:]
    refused, read = map(int, result.stdout.split()[-4::2])
    assert min(refused, read) > rounds / 10


def test_a_column_with_a_dot_is_not_taken_for_a_field(scan_on_cpu, tmp_path):
    table = pa.table({"a": [{"b": 1}, {"b": 2}], "a.b": [50, 60]})
    dataset = scan_on_cpu(saved(table, tmp_path / "t.parquet"), ["a.b"], '"a.b" > 55')
    assert dataset.to_arrow().to_pydict() == {"a.b": [60]}
