"""Pruning by a Parquet file's page index."""

from decimal import Decimal

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same
from support.sql import duck

import tailrace
from tailrace.kernels.parquet import pruning

PAGE, GROUP = 200, 2000
N = np.arange(-2000, 2000)
TABLE = pa.table(
    {
        "n": N,
        "u": N.astype("u8"),
        "d": pa.array([Decimal(int(k)) / 4 for k in N], pa.decimal128(24, 2)),
        "s": pa.array([f"{'aé'[int(k > 500)]}{abs(k):04}" for k in N], mask=abs(N + 900) < 500),
        "x": np.where(abs(N - 900) < 500, np.nan, N / 8),
        "b": N > 1500,
        "l": [[k] * (k % 3) for k in N],
    }
)


def indexed(table, path, group=GROUP, page=PAGE):
    options = {"max_rows_per_page": page, "use_dictionary": False, "compression": "none"}
    pq.write_table(table, path, group, write_page_index=True, **options)
    return path


def by_polars(table, path):
    polars.from_arrow(table).write_parquet(path, row_group_size=GROUP, data_page_size=2048)
    return path


@pytest.mark.parametrize("write", [indexed, by_polars])
def test_pages_are_left_out_and_no_row_is_lost(scan_on_cpu, tmp_path, write):
    path = write(TABLE, tmp_path / "t.parquet")
    for condition, must_prune in {
        "n between -3 and 3": True,
        "n in (-1990, -500, 700, 1999)": True,
        "n < -1900 or s > 'é1900'": True,
        "s is null and n > -1000": True,
        "s is not null": True,
        "u < 5": True,
        "d between -1 and 1": True,
        "b": True,
        "x > 200 and x < 900": False,
        "x < -240": True,
        "x <> 50": False,
        "isnan(x)": False,
        "x is not null": False,
    }.items():
        dataset = scan_on_cpu(path, filter=condition)
        found = dataset.to_arrow()
        assert found["n"] == duck(f"from t where {condition}", t=TABLE)["n"], condition
        assert found["l"].to_pylist() == [[k] * (k % 3) for k in found["n"].to_pylist()]
        # Polars gives every dictionary-coded page the bounds of its whole chunk.
        is_due = must_prune and write is indexed
        assert dataset.report["input_rows"] % GROUP or not is_due, condition


def test_what_is_read_and_what_is_skipped_make_up_the_whole(backend, tmp_path):
    path, names = indexed(TABLE, tmp_path / "t.parquet"), ["s", "n", "l"]
    for rows in (None, slice(900, 3300)):
        whole = tailrace.read(path, names, rows=rows, backend=backend).report.bytes_read
        found = tailrace.read(path, names, "n between -250 and 10", rows, backend)
        assert found.to_arrow().to_pylist() == TABLE[1750:2011].select(names).to_pylist()
        if backend != "cpu":  # PyArrow starts at a row group's beginning
            assert found.report.bytes_read + found.report.bytes_skipped == whole
        assert found.report.bytes_skipped > whole / 3


def test_only_the_widest_gaps_are_left_out(scan_on_cpu, tmp_path, monkeypatch):
    marks = np.isin(np.arange(4000), [0, 25, 50, 1000, 1500, 3999])
    path = indexed(pa.table({"m": marks.astype("i4")}), tmp_path / "t.parquet", 4000, 10)

    def rows_read():
        dataset = scan_on_cpu(path, filter="m = 1")
        assert len(dataset.to_arrow()) == 6
        return dataset.report["input_rows"]

    assert rows_read() == 60 + 3 * 10
    monkeypatch.setattr(pruning, "_MOST_GAPS", 2)
    assert rows_read() == 60 + 510 + 10


def test_a_few_row_groups_show_whether_the_others_pages_are_worth_a_look(tmp_path, monkeypatch):
    looked_at, read_index = [], pruning.page_statistics

    def noted(file, chunks):
        looked_at.extend(chunks.groups)
        return read_index(file, chunks)

    monkeypatch.setattr(pruning, "page_statistics", noted)
    table = pa.table({"mixed": N % 10, "rising": N % 200})
    path = indexed(table, tmp_path / "t.parquet", 200, 20)
    assert not tailrace.read(path, filter="mixed = 3", backend="cpu").report.bytes_skipped
    assert len(looked_at) < 10
    found = tailrace.read(path, filter="rising = 3", backend="cpu")
    assert_same(found, table.take(np.arange(3, 4000, 200)))
    assert found.report.bytes_skipped


def test_an_index_that_makes_no_sense_prunes_no_page(tmp_path):
    path = indexed(TABLE.select(["n"]), tmp_path / "t.parquet", 4000)
    chunk, data = pq.read_metadata(path).row_group(0).column(0), path.read_bytes()
    start = chunk.data_page_offset + chunk.total_compressed_size
    stop = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    row_400 = bytes([0x16, 0xA0, 0x06])  # a page's first row, as Thrift spells it
    assert data[start:stop].count(row_400) == 1
    for index in (
        bytes(stop - start),
        b"\xff" * (stop - start),
        data[start:stop].replace(row_400, bytes([0x16, 0x82, 0x00])),
    ):
        path.write_bytes(data[:start] + index + data[stop:])
        found = tailrace.read(path, filter="n = -1700", backend="cpu")
        assert (found.to_arrow()["n"].to_pylist(), found.report.bytes_skipped) == ([-1700], 0)
