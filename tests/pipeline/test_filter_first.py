"""A filter's columns are decoded first, and the others only where some row passes it."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vortex
from support.compare import assert_same

import tailrace
from tailrace.kernels.errors import TransientError
from tailrace.pipeline.inputs import filter_first
from tailrace.pipeline.inputs.parquet import ParquetInput
from tailrace.pipeline.inputs.vortex import VortexInput

STRIPE, STRIPES = 8192, 12
ROWS = STRIPE * STRIPES
# At the edges of stripes and of the bitmap's words. No statistic tells these from other rows.
RARE = [0, 3 * STRIPE - 1, 3 * STRIPE, 7 * STRIPE + 33, ROWS - 1]


def table():
    rng, n = np.random.default_rng(0), np.arange(ROWS)
    key = rng.integers(0, 50, ROWS) * 2
    key[RARE] = 51
    # Rows this wide make vortex-data cut a chunk for each stripe.
    wide = pa.FixedSizeListArray.from_arrays(rng.integers(0, 2**62, 16 * ROWS), 16)
    return pa.table({"n": n, "key": pa.array(key, mask=n % 1000 == 1), "wide": wide})


TABLE = table()


@pytest.fixture(scope="module", params=["vortex", "parquet"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sieved") / f"t.{request.param}"
    if request.param == "vortex":
        vortex.io.write(TABLE, str(path))
    else:  # its row groups do not end with words of the bitmap
        pq.write_table(TABLE, path, STRIPE - 1, compression="none", use_dictionary=False)
    return path


@pytest.fixture
def scan(kernel_backend, path, monkeypatch):
    monkeypatch.setattr(filter_first, "LEAST_STORED_BYTES", 1)
    monkeypatch.setattr(filter_first, "_in_vain", {})
    return lambda **options: tailrace.scan(
        path, backend=kernel_backend, executor="local", **options
    )


def expected(condition):
    numbers = duckdb.connect().register("t", TABLE).sql(f"SELECT n FROM t WHERE {condition}")
    return TABLE.take(numbers.to_arrow_table()["n"])


def launches(dataset):
    return sum(kernel["launches"] for kernel in dataset.report["kernels"])


@pytest.mark.parametrize("condition", ["key = 51", "key = 53", "key = 51 AND n > 20000"])
def test_a_rare_value_spares_most_of_the_other_columns(scan, condition):
    sieved, whole = scan(filter=condition), scan(filter=condition, prune=False)
    assert_same(sieved.to_arrow(), expected(condition))
    assert_same(whole.to_arrow(), expected(condition))
    assert sieved.report["bytes_read"] < 0.7 * whole.report["bytes_read"]


def test_a_common_value_reads_every_byte_once_and_is_not_tried_again(scan):
    first, again, whole = (scan(filter="key = 2", prune=prune) for prune in (True, True, False))
    for dataset in (first, again, whole):
        assert_same(dataset.to_arrow(), expected("key = 2"))
    assert first.report["bytes_read"] == whole.report["bytes_read"]
    assert launches(first) > launches(again) == launches(whole)


def test_narrow_gaps_are_read_when_there_are_too_many(scan, monkeypatch):
    monkeypatch.setattr(filter_first, "_MOST_RANGES", 2)
    assert_same(scan(filter="key = 51").to_arrow(), expected("key = 51"))


def test_a_later_filter_raises_nothing_for_rows_that_an_earlier_one_dropped(scan):
    risky = "CAST(key * 50000000 AS INTEGER) > 0"
    assert_same(scan(filter="key < 4").filter(risky).to_arrow(), expected("key = 2"))
    with pytest.raises(tailrace.TailraceError, match=r"steps\.0\.filter: "):
        scan(filter=risky).to_arrow()


def test_a_column_that_a_step_has_replaced_is_not_tested_as_it_is_stored(scan):
    found = scan().derive(key="key + 1").filter("key = 52").to_arrow()
    assert found["n"].to_pylist() == RARE


def test_renamed_nested_columns_are_not_mistaken_for_each_other(
    kernel_backend, tmp_path, monkeypatch
):
    monkeypatch.setattr(filter_first, "LEAST_STORED_BYTES", 1)
    n = np.arange(1000)
    a, b = (pa.StructArray.from_arrays([pa.array(x)], ["x"]) for x in (n, 999 - n))
    columns = {"a": a, "b": b, **{f"n{k}": n for k in range(12)}}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", 100)
    rows = tailrace.scan(tmp_path / "t.parquet", backend=kernel_backend, executor="local")
    swapped = rows.rename(a="b", b="a").filter("a.x = 5 AND b.x >= 0")
    assert swapped.to_arrow()["n0"].to_pylist() == [994]
    assert rows.rename(a="z").filter("z.x = 5").to_arrow()["n0"].to_pylist() == [5]


@pytest.fixture
def loads(monkeypatch):
    """The number of columns in each read of a file."""
    counts = []
    for kind in (VortexInput, ParquetInput):

        def load(file, device, schema, *rest, real=kind.load):
            counts.append(len(schema))
            return real(file, device, schema, *rest)

        monkeypatch.setattr(kind, "load", load)
    return counts


@pytest.mark.parametrize(
    ("condition", "reads"),
    [
        ("key = 51 AND n > 20000", [2, 2, 3]),
        ("key = 53", [1, 1]),
        ("key = 51 OR n * n < 1600000000", [2, 1, 2, 3]),
        ("key = 51 OR n * n > 3600000000", [2, 2, 3, 1]),
    ],
)
def test_what_is_left_of_a_tasks_partitions_is_read_at_once(scan, loads, condition, reads):
    """A partition in which most rows pass is read alone."""
    rows = scan(filter=condition, partition_rows=6 * STRIPE + 6).sort("n")
    assert_same(rows.to_arrow(), expected(condition))
    assert loads == reads


def test_a_function_still_sees_each_partition(scan):
    def counted(table):
        return {"rows": np.array([len(table)]), "wide": table.to_arrow()["wide"][:1]}

    rows = scan(filter="key = 51", partition_rows=6 * STRIPE + 6).map(counted).sort("rows")
    assert rows.to_arrow()["rows"].to_pylist() == [2, 3]


def test_a_failed_sift_is_tried_again_as_a_load(scan, monkeypatch):
    failures, real = [TransientError("busy")], filter_first.Sieve.sift

    def sift(*arguments):
        if failures:
            raise failures.pop()
        return real(*arguments)

    monkeypatch.setattr(filter_first.Sieve, "sift", sift)
    rows = scan(filter="key = 51", partition_rows=6 * STRIPE + 6).sort("n")
    assert_same(rows.to_arrow(), expected("key = 51"))
    assert not failures


def test_the_small_reads_of_a_limit_do_without_it(scan, path, loads, monkeypatch):
    monkeypatch.setattr(filter_first, "LEAST_STORED_BYTES", 0.8 * path.stat().st_size)
    rows = scan(filter="key = 51", partition_rows=ROWS)
    assert rows.limit(2).to_arrow()["n"].to_pylist() == RARE[:2]
    assert loads == [3]
    rows.to_arrow()
    assert loads == [3, 1, 3]


def test_a_fused_read_does_not_fall_back_for_the_tested_columns(
    kernel_backend, tmp_path, monkeypatch
):
    monkeypatch.setattr(filter_first, "LEAST_STORED_BYTES", 1)
    codecs = {"n": "none", "key": "brotli"}
    pq.write_table(
        pa.table({"n": range(9), "key": [2] * 9}), tmp_path / "t.parquet", compression=codecs
    )
    with pytest.raises(tailrace.TailraceError, match='dispatch="fused" cannot'):
        tailrace.read(
            tmp_path / "t.parquet", filter="key = 2", backend=kernel_backend, dispatch="fused"
        )
