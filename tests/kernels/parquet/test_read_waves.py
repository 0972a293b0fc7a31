"""Files that are not on the device all at once, and reads that leave pages out."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same

import tailrace
from tailrace.kernels.columns import offsets
from tailrace.kernels.decode import wave_loop
from tailrace.kernels.parquet.read import decode, locate, schedule
from tailrace.kernels.storage.upload import Upload

ROWS = 4000


@pytest.fixture(scope="module")
def table():
    n, noise = np.arange(ROWS), np.random.default_rng(2).integers(0, 1 << 40, ROWS)
    text = pa.array(noise, mask=n % 9 == 0).cast(pa.string())
    lists = pa.ListArray.from_arrays(np.arange(ROWS + 1), text, mask=pa.array(n % 6 == 0))
    vectors = pa.FixedSizeListArray.from_arrays(noise.repeat(2), 2, mask=pa.array(n % 1500 == 7))
    late_nulls = pa.array(noise, mask=(n > 3000) & (n % 7 == 0))
    columns = {
        "late_nulls": late_nulls,
        "text": text,
        "words": pa.array(noise % 900).cast(pa.string()),
        "vectors": vectors,
        "lists": lists,
        "deep": pa.ListArray.from_arrays(np.arange(ROWS + 1) // 2 * 2, lists),
        "pairs": pa.StructArray.from_arrays([late_nulls, pa.array(noise % 2 == 0), text], "abc"),
    }
    return pa.table(columns)


def write(table, path, **options):
    sizes = {"data_page_size": 1500, "write_batch_size": 50, "compression": "none"}
    pq.write_table(table, path, use_dictionary=["words"], **sizes | options)
    return path


@pytest.fixture
def uploads(monkeypatch):
    """Limits of a few pages. Gives the bytes of each upload."""
    for name in ("WORKING_BYTES", "SLICE_BYTES", "BYTES_AT_ONCE"):
        monkeypatch.setattr(schedule, name, 20_000)
    monkeypatch.setattr(schedule, "LARGEST_WAVE_BYTES", 1)
    monkeypatch.setattr(schedule, "UNCUT_BYTES", 0)
    monkeypatch.setattr(decode, "WHOLE_COLUMN_BYTES", 100_000)
    monkeypatch.setattr(decode, "_ENTRIES_PER_WALK", 100)
    sizes = []

    class Watched(Upload):
        def __init__(self, device, source, offsets, lengths, send, arena):
            super().__init__(device, source, offsets, lengths, send, arena)
            sizes.append(int(lengths.sum()))

    monkeypatch.setattr(wave_loop, "Upload", Watched)
    return sizes


LAYOUTS = [
    {"row_group_size": 500},
    {"data_page_version": "1.0"},
    {"data_page_version": "2.0"},
    {"data_page_version": "1.0", "write_page_index": True},
]


@pytest.mark.parametrize("options", LAYOUTS)
def test_large_columns_are_read_in_slices(table, options, kernel_backend, tmp_path, uploads):
    path, rows = write(table, tmp_path / "t.parquet", **options), slice(77, -5)
    found = tailrace.read(path, rows=rows, backend=kernel_backend)
    assert_same(found, table.cast(pq.read_schema(path))[rows])
    assert max(uploads) <= 20_000


@pytest.mark.parametrize("name", ["text", "words", "lists", "vectors"])
def test_stated_sizes_spare_a_second_reading(table, name, kernel_backend, tmp_path, uploads):
    path = write(table.select([name]), tmp_path / "t.parquet", row_group_size=500)
    assert tailrace.read(path, backend=kernel_backend).report.bytes_read == sum(uploads)
    assert len(uploads) > 1


@pytest.mark.parametrize("stated", [1, 20_000])
def test_text_that_is_longer_than_stated(
    table, stated, kernel_backend, tmp_path, uploads, monkeypatch
):
    monkeypatch.setattr(schedule.Schedule, "_most_items", lambda *_: schedule.Counter({(): stated}))
    path = write(table.select(["text"]), tmp_path / "t.parquet", row_group_size=500)
    assert_same(tailrace.read(path, backend=kernel_backend), table.select(["text"]))


def test_dictionaries_of_several_slices(table, kernel_backend, tmp_path, uploads):
    path = write(table.select(["words"]), tmp_path / "t.parquet", row_group_size=500)
    found = tailrace.read(path, backend=kernel_backend, dictionaries=True)["words"].to_arrow()
    assert found.dictionary_decode() == table["words"].chunk(0)
    assert len(uploads) > 1


def test_offsets_widen_where_32_bits_cannot_reach(table, kernel_backend, tmp_path, monkeypatch):
    monkeypatch.setattr(offsets, "MAX_SMALL_OFFSET", 100)
    path = write(table.select(["text", "lists"]), tmp_path / "t.parquet")
    wide = pa.schema({"text": pa.large_string(), "lists": pa.large_list(pa.large_string())})
    assert_same(tailrace.read(path, backend=kernel_backend), pq.read_table(path).cast(wide))


@pytest.mark.parametrize("options", LAYOUTS)
def test_only_the_pages_of_the_rows_are_read(table, options, kernel_backend, tmp_path, monkeypatch):
    monkeypatch.setattr(locate, "COUNTED_BYTES", 0)
    path, rows = write(table, tmp_path / "t.parquet", **options), slice(2000, 2010)
    found = tailrace.read(path, rows=rows, backend=kernel_backend)
    assert_same(found, table.cast(pq.read_schema(path))[rows])
    assert found.report.bytes_read < path.stat().st_size / 8


def test_more_headers_than_their_walks_had_room_for(kernel_backend, tmp_path, monkeypatch):
    monkeypatch.setattr(decode, "_ENTRIES_PER_WALK", 100)
    table, path = pa.table({"n": np.arange(1200)}), tmp_path / "t.parquet"
    pq.write_table(table, path, 600, max_rows_per_page=1, compression="none")
    assert_same(tailrace.read(path, backend=kernel_backend), table)


def test_null_fixed_size_lists_of_lists_in_slices(kernel_backend, tmp_path, uploads):
    def row(k):
        items = [{"a": k + j, "b": f"{k:>{20 + k % 90}}"} for j in range(k % 4)]
        return None if k % 5 == 0 else [[items, items[:1]], [None, items]]

    lists = pa.list_(pa.struct({"a": pa.int64(), "b": pa.string()}))
    table = pa.table({"x": pa.array(map(row, range(1, 601)), pa.list_(pa.list_(lists, 2), 2))})
    found = tailrace.read(write(table, tmp_path / "t.parquet"), backend=kernel_backend)
    assert_same(found, table)
    assert len(uploads) > 2


def test_waves_are_bounded_by_the_pages_not_the_rows(
    kernel_backend, tmp_path, uploads, monkeypatch
):
    monkeypatch.setattr(schedule, "LARGEST_WAVE_BYTES", 10_000)
    table = pa.table({f"c{k}": np.arange(1000) + k for k in range(6)})
    path = write(table, tmp_path / "t.parquet", data_page_size=None, write_batch_size=None)
    assert_same(tailrace.read(path, rows=slice(5, 7), backend=kernel_backend), table[5:7])
    assert max(uploads) < 10_000


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_only_the_wanted_text_is_spelt_out(depth, kernel_backend, tmp_path, monkeypatch):
    monkeypatch.setattr(offsets, "MAX_SMALL_OFFSET", 5000)  # all of it would need wider offsets
    values = [None if k % 7 == 0 else "ab"[k % 2] * 500 for k in range(200)]
    for _ in range(depth):
        values = [[value] * (k % 3) for k, value in enumerate(values)]
    table, rows = pa.table({"words": values}), slice(100, 103)
    found = tailrace.read(write(table, tmp_path / "t.parquet"), rows=rows, backend=kernel_backend)
    assert_same(found, table[rows])
