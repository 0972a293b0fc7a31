"""What bounds the work and the memory that a file takes. The benchmark `growth` measures both."""

import collections
import functools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.files import FAULTS, saved

import tailrace
from tailrace.kernels.parquet import host
from tailrace.pipeline.cli import convert
from tailrace.pipeline.inputs import cursor, text_file
from tailrace.pipeline.inputs.file import PIECE_BYTES
from tailrace.pipeline.inputs.partitions import Sizing
from tailrace.pipeline.job import config


def converted_pieces(path, folder, monkeypatch, **settings):
    """The rows and bytes of each table that the writer would get."""
    sizes = []

    def write_stream(self, schema, tables, draft):
        sizes.extend((len(table), table.nbytes) for table in tables)
        draft.touch()

    monkeypatch.setattr(convert.Vortex, "write_stream", write_stream)
    convert.convert(config.Input(path=path, **settings), folder, folder / "out.vortex", True)
    return np.array(sizes).T


def test_text_that_decodes_to_gigabytes_comes_in_pieces(scan_on_cpu, tmp_path, monkeypatch):
    path = FAULTS / "repeated-text.parquet"
    rows, nbytes = converted_pieces(path, tmp_path, monkeypatch)
    assert (rows.sum(), nbytes.sum() > 2e9, nbytes.max() < 1.1 * PIECE_BYTES) == (
        200_000,
        True,
        True,
    )
    assert converted_pieces(path, tmp_path, monkeypatch, partition_rows=1000)[0].max() == 1000
    assert (
        scan_on_cpu(path)._plan().selection.partitions(Sizing(200_000, 1, 2**28))[0].rows < 30_000
    )


@pytest.mark.parametrize("form", ["nested", "delta", "arrow", "vortex"])
def test_other_ways_to_repeat_text_come_in_pieces_too(tmp_path, monkeypatch, form):
    count = 8 * PIECE_BYTES // 10_000
    coded = pa.DictionaryArray.from_arrays(np.zeros(count, "i4"), ["x" * 10_000])
    path = tmp_path / f"t.{form if form in ('arrow', 'vortex') else 'parquet'}"
    if form == "nested":
        pq.write_table(
            pa.table({"s": pa.StructArray.from_arrays([coded], "a")}), path, store_schema=False
        )
    elif form == "delta":
        options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
        pq.write_table(pa.table({"s": coded.cast(pa.string())}), path, **options)
    elif form == "arrow":
        with pa.ipc.new_file(path, pa.schema({"s": coded.type})) as writer:
            writer.write(pa.record_batch({"s": coded}))
    else:
        saved(pa.table({"s": coded}), path)
    rows, nbytes = converted_pieces(path, tmp_path, monkeypatch)
    assert (rows.sum(), nbytes.max() < 1.1 * PIECE_BYTES) == (count, True)


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz", "arrows"])
def test_a_worker_goes_on_from_where_its_last_partition_ended(
    tmp_path, monkeypatch, cluster_clients, executor, suffix
):
    # These are nested so that they travel by value: a worker cannot import this module.
    def count_openings():
        cursor.openings, start = collections.Counter(), cursor.Cursor.__init__

        @functools.wraps(start)
        def counted(self, *arguments):
            cursor.openings["files"] += 1
            start(self, *arguments)

        cursor.Cursor.__init__ = counted

    def stop_counting():
        cursor.Cursor.__init__ = cursor.Cursor.__init__.__wrapped__
        return vars(cursor).pop("openings")["files"]

    monkeypatch.setattr(text_file, "BLOCK_BYTES", 5000)
    table, path = pa.table({"n": np.arange(6000)}), tmp_path / f"t.{suffix}"
    pq.write_table(table, path) if suffix == "parquet" else saved(table, path)
    client = cluster_clients(False) if executor == "dask" else None
    everywhere = client.run if client else lambda function: {"here": function()}
    dataset = tailrace.scan(
        path, client=client, backend="cpu", executor=executor, partition_rows=100
    )
    dataset = dataset.map(lambda rows: rows)
    everywhere(count_openings)
    try:
        assert dataset.to_arrow()["n"] == table["n"]
    finally:
        openings = everywhere(stop_counting)
    assert len(dataset.report["partitions"]) == 60
    assert max(openings.values()) == 1


def test_a_wide_row_group_is_read_in_blocks_of_columns(scan_on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_OPEN_COLUMNS", 2)
    kinds = [[1, None, 3], ["a", "a", None], [{"x": 1, "y": [2]}, None, {"x": 3, "y": []}]]
    table = pa.table({f"c{k}": kinds[k % 3] for k in range(11)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=2)
    names = table.column_names[:0:-1]
    found = scan_on_cpu(tmp_path / "t.parquet", names).to_arrow()
    assert found.to_pylist() == table.select(names).to_pylist()
