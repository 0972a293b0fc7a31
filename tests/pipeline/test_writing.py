"""The way from a table on a device to a file: what is reported, and what goes on at once."""

import errno
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import handmade as hm
from support.compare import assert_same, read_with_vortex

import tailrace
from tailrace.kernels.encode.image import FileImage
from tailrace.kernels.errors import DeviceMemoryError
from tailrace.kernels.formats import csv
from tailrace.kernels.formats.format import Encoded
from tailrace.kernels.runtime import draining
from tailrace.pipeline.execute import layout
from tailrace.pipeline.execute.workers import WorkerInfo
from tailrace.pipeline.job import config
from tailrace.pipeline.outputs.sinks import Sink
from tailrace.pipeline.plan.work import Work

TABLE = pa.table({"n": np.arange(400), "word": ["a", "=b", None, ""] * 100})
READERS = {"parquet": pq.read_table, "vortex": read_with_vortex}


@pytest.fixture
def scan_on_device(kernel_backend):
    options = {"backend": kernel_backend, "executor": "local", "partition_rows": 100}
    return tailrace.scan(TABLE, **options)


@pytest.mark.parametrize("kind", ["parquet", "vortex"])
def test_only_encoded_bytes_leave_the_device(tmp_path, monkeypatch, scan_on_device, kind):
    monkeypatch.setattr("tailrace.kernels.formats.format.downloaded", None)
    report = scan_on_device.write(tmp_path, kind).report
    assert_same(pa.concat_tables(READERS[kind](tmp_path / name) for name in report["parts"]), TABLE)
    assert "join_spans" in {item["name"] for item in report["kernels"] if item["stage"] == "encode"}
    assert {"encode", "download", "write"} <= report["stage_seconds"].keys()
    assert report["fallbacks"] == []


@pytest.mark.parametrize("kind", ["parquet", "vortex"])
def test_a_part_that_does_not_fit_is_a_fallback(tmp_path, monkeypatch, scan_on_device, kind):
    def refuse(*_):
        raise DeviceMemoryError("it is full")

    monkeypatch.setattr(FileImage, "__init__", refuse)
    with pytest.warns(RuntimeWarning, match="the CPU encoded .* too little memory"):
        result = scan_on_device.write(tmp_path, kind)
    assert_same(result.to_arrow(), TABLE)
    assert [item["encoding"] for item in result.report["fallbacks"]] == [f"{kind.title()} output"]


@pytest.mark.parametrize("compression", ["snappy", "zstd", "none"])
def test_the_compression_is_the_one_asked_for(tmp_path, scan_here, compression):
    scan_here(TABLE).write(tmp_path, compression=compression)
    chunk = pq.read_metadata(tmp_path / "part-00000.parquet").row_group(0).column(0)
    assert chunk.compression == {"none": "UNCOMPRESSED"}.get(compression, compression.upper())
    with pytest.raises(tailrace.TailraceError, match="`compression` is for Parquet"):
        scan_here(TABLE).write(tmp_path / "other", "vortex", compression="zstd")


def test_a_part_is_written_while_the_next_is_computed(tmp_path, executor):
    def hold_the_first_write(table):
        """The first part is written only once the second partition has been begun."""
        if table["n"].to_arrow()[0].as_py():
            (tmp_path / "second").touch()
            return table
        write = Encoded.write

        def held(self, path):
            Encoded.write, deadline = write, time.monotonic() + 120
            while not (tmp_path / "second").exists():
                assert time.monotonic() < deadline, "the next partition waits for this write"
                time.sleep(0.01)
            write(self, path)

        Encoded.write = held
        return table

    pq.write_table(TABLE, tmp_path / "in.parquet")
    cluster = {"backend": "cpu", "executor": executor, "workers": 1}
    job = {
        "input": {"path": tmp_path / "in.parquet", "partition_rows": 200},
        "steps": [{"map": hold_the_first_write}],
        "output": {"path": tmp_path / "out"},
        "cluster": cluster | ({"dashboard_address": "127.0.0.1:0"} if executor == "dask" else {}),
    }
    assert_same(tailrace.run(job).to_arrow(), TABLE)


def test_no_partition_is_begun_while_writes_hold_too_much(tmp_path, monkeypatch, scan_on_cpu):
    events, write, load = [], Encoded.write, Work.load

    def slow_write(*arguments):
        time.sleep(0.05)  # without the limit, the next load would come first
        events.append("write")
        write(*arguments)

    monkeypatch.setattr(layout, "_HOST_WRITING_BYTES", 1)
    monkeypatch.setattr(Encoded, "write", slow_write)
    monkeypatch.setattr(Work, "load", lambda *arguments: events.append("load") or load(*arguments))
    scan_on_cpu(TABLE, partition_rows=100).write(tmp_path)
    assert events == ["load", "write"] * 4


def test_an_image_is_written_in_pieces_or_says_why_not(tmp_path, monkeypatch, device):
    monkeypatch.setattr(draining, "PIECE_BYTES", 1000)
    data = np.random.default_rng(0).bytes(70_001)
    held = device.upload(np.frombuffer(data, np.uint8))
    start = device.address(held)
    image = FileImage(device, np.array([start + 1, 0, start, start]), np.array([70_000, 3, 0, 9]))
    Encoded([b"head", image, b"tail"]).write(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"head" + data[1:] + bytes(3) + data[:9] + b"tail"
    with open("/dev/full", "wb") as full, pytest.raises(OSError, match="No space") as raised:
        image.write(full.fileno())
    assert raised.value.errno == errno.ENOSPC


def test_csv_from_many_slices_is_as_from_one(tmp_path, monkeypatch, scan_on_cpu):
    table = TABLE.rename_columns(["=n", "word"])
    whole = scan_on_cpu(table).write(tmp_path / "whole", "csv")
    monkeypatch.setattr(csv, "_SLICE_BYTES", 1)
    monkeypatch.setattr(csv, "_LEAST_SLICE_ROWS", 7)
    sliced = scan_on_cpu(table).write(tmp_path / "sliced", "csv")
    texts = [(tmp_path / name / "part-00000.csv").read_bytes() for name in ("whole", "sliced")]
    assert texts[0] == texts[1]
    assert whole.report["escaped_cells"] == sliced.report["escaped_cells"] == 101


def test_a_table_writes_itself(tmp_path, write, backend):
    table = tailrace.read(write(TABLE), backend=backend, dictionaries=True)
    for kind, read in READERS.items():
        table.write(tmp_path / "new" / f"t.{kind}")
        assert_same(read(tmp_path / "new" / f"t.{kind}"), TABLE)
    with pytest.warns(UserWarning, match="100 cells"):
        table.write(tmp_path / "t.csv")
    assert pyarrow.csv.read_csv(tmp_path / "t.csv")["n"] == TABLE["n"]
    for path, message in [
        (tmp_path / "t.csv", "exists; replace it with overwrite=True"),
        (tmp_path / "t.json", "ends with .parquet, .vortex, .csv"),
        ("memory://t.parquet", "a local file"),
    ]:
        with pytest.raises(tailrace.TailraceError, match=message):
            table.write(path)
    for name, compression in ("t.vortex", "zstd"), ("t.parquet", "gzip"):
        with pytest.raises(tailrace.TailraceError, match="compression"):
            table.write(tmp_path / name, compression=compression)
    table.select(["n"]).write(tmp_path / "t.csv", overwrite=True)
    assert pyarrow.csv.read_csv(tmp_path / "t.csv") == TABLE.select(["n"])


@pytest.mark.parametrize(("gibibytes", "parts"), [(0.125, 1), (1, 4), (8, 16), (64, 64)])
def test_a_gpu_gets_enough_parts_to_keep_storage_busy(tmp_path, scan_on_cpu, gibibytes, parts):
    rows = int(gibibytes * 2**30) // 8
    path = hm.write_column(tmp_path / "t.vortex", pa.int64(), hm.constant(7), rows)
    sink, gpu = Sink(), WorkerInfo("cuda", "", "a GPU", 80 << 30)
    sink.writes_in_background = True
    stage = scan_on_cpu(path)._plan().stages[-1]
    found = layout.lay_out(stage, sink, layout.RunOptions(config.Cluster()), [gpu], 1)
    assert len(found.partitions) in (parts, parts + 1)  # a row's size is an estimate
