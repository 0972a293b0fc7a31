"""A scan that is only persisted reads neighbouring partitions as one."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same
from support.files import saved

import tailrace
from tailrace.kernels.columns import offsets
from tailrace.pipeline.execute import layout

ROWS = 5000


@pytest.fixture
def scan(cluster_clients, kernel_backend, monkeypatch):
    monkeypatch.setattr(layout, "partition_bytes", lambda *_, **__: 1 << 14)
    client = cluster_clients(kernel_backend == "cuda")
    return lambda path, **more: tailrace.scan(path, client=client, backend=kernel_backend, **more)


def table():
    n = np.arange(ROWS)
    return pa.table({"n": n, "holes": pa.array(n, mask=n % 3 == 0), "text": list(map(str, n))})


@pytest.mark.parametrize("suffix", ["vortex", "parquet"])
def test_the_partitions_stay_what_they_were(scan, tmp_path, suffix):
    path = saved(table(), tmp_path / f"t.{suffix}")
    held, apart = scan(path).persist(), scan(path).select("n", "holes", "text").persist()
    assert held.report["partitions"] == apart.report["partitions"]
    assert held.report["tasks"] < apart.report["tasks"]
    assert_same(held.gather(), table())
    sizes = [len(batch) for batch in held.iter_batches()]
    assert sizes == [partition["rows"] for partition in held.report["partitions"]]
    assert_same(held.to_arrow(), table())


@pytest.mark.parametrize("rows", [1024, 1000])  # only the first lets partitions share memory
def test_steps_see_their_own_rows(rows, scan, tmp_path):
    values = np.arange(12 * rows)
    chunks = (hm.primitive(part, "i8", [hm.bools(part % 3 > 0)]) for part in np.split(values, 12))
    stored = hm.chunked(*(hm.flat(chunk, rows) for chunk in chunks))
    held = scan(hm.write_column(tmp_path / "x.vortex", pa.int64(), stored)).persist()
    assert held.report["tasks"] < len(held.report["partitions"])
    found = held.derive(y="x + 1").to_arrow()["y"].combine_chunks()
    assert found.equals(pa.array(values + 1, mask=values % 3 == 0))


def test_strings_are_not_widened_by_it(scan, write):
    dataset, limit = scan(write(table())), offsets.MAX_SMALL_OFFSET

    def set_offset_limit(limit):
        offsets.MAX_SMALL_OFFSET = limit

    dataset._client.run(set_offset_limit, 4000)
    try:
        held = dataset.persist()
    finally:
        dataset._client.run(set_offset_limit, limit)
    assert held.report["tasks"] == len(held.report["partitions"])
    assert_same(held.to_arrow(), table())


def test_an_error_names_its_own_partition(scan, tmp_path):
    codes = [[0] * 2048] * 3 + [[0] * 2047 + [9]]
    chunks = (hm.flat(hm.dictionary(c, hm.primitive([7], "i8"), 1), 2048) for c in codes)
    path = hm.write_column(tmp_path / "x.vortex", pa.int64(), hm.chunked(*chunks))
    with pytest.raises(tailrace.TailraceError, match=r"dictionary \(in rows 6,144 to 8,192 of"):
        scan(path).persist()
