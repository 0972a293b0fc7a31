"""The join step, against DuckDB."""

import datetime
import decimal
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.queries import Twin
from support.sql import mixed_table

import tailrace
from tailrace.kernels.compute.rows import join
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.execute.layout import RunOptions

HOWS = ["inner", "left", "semi", "anti"]
LEFT = mixed_table(120).select(["tiny", "s", "i", "flag"])
RIGHT = mixed_table(40, seed=1).select(["tiny", "s", "i", "price", "flag"])


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("condition", [None, "i < i_right or price > 5000", "flag_right"])
def test_duplicate_and_null_keys_are_as_in_sql(scan_here, how, condition):
    left = Twin.of(scan_here, LEFT, partition_rows=70)
    right = Twin.of(scan_here, RIGHT, partition_rows=25)
    left.join(right, {"tiny": "tiny"}, how, condition).check()
    left.join(right.distinct(["s"]), {"s": "s"}, how, condition).check()
    left.join(right, {"tiny": "tiny", "s": "s"}, how, condition).check()
    left.join(right.filter("false"), {"s": "s"}, how, condition).check()
    left.filter("false").join(right, {"s": "s"}, how, condition).check()


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("condition", [None, "i < i_right"])
def test_a_join_in_many_pieces_gives_the_same_rows(scan_here, monkeypatch, how, condition):
    monkeypatch.setattr(RunOptions, "piece_bytes", lambda *_: 4000)
    left, right = Twin.of(scan_here, LEFT[:40]), Twin.of(scan_here, RIGHT)
    joined = left.join(right, {"flag": "flag"}, how, condition)
    assert joined.dataset.gather().to_arrow() == joined.check()
    joined.aggregate(["s"], n="count(*)").check()
    joined.limit(5, offset=30).check()
    if how == "left":
        again = joined.sort("i").limit(20).join(right, {"flag": "flag"}, suffix="_2")
        again.distinct(["s", "s_2"], ["i_2"]).check()


def test_keys_of_unlike_types_are_compared_by_value(scan_here):
    day, midnight = datetime.date(1969, 12, 31), datetime.datetime(1969, 12, 31)
    cents = [decimal.Decimal("1.00"), decimal.Decimal("1.50")]
    for ours, theirs in [
        (pa.array([1, -1, None], pa.int8()), pa.array([2**64 - 1, 1], pa.uint64())),
        (pa.array([1, 2]), pa.array(cents)),
        (pa.array(cents, pa.decimal32(5, 2)), pa.array(cents[:1], pa.decimal128(5, 2))),
        (pa.array([0.0, np.nan, 0.1, 1.5], pa.float32()), pa.array([-0.0, -np.nan, 0.1, 1.5])),
        (pa.array([day]), pa.array([midnight, midnight.replace(hour=1)])),
        (pa.array(["é", "", None]), pa.array(["", "é", None], pa.large_string())),
        (pa.array([1, None]), pa.nulls(2)),
    ]:
        left = Twin.of(scan_here, pa.table({"a": ours}))
        right = Twin.of(scan_here, pa.table({"b": theirs, "n": range(len(theirs))}))
        left.join(right, {"a": "b"}, "left").select(["n"]).check()


def test_the_other_side_brings_nested_columns_and_steps_of_its_own(scan_here):
    nested = pa.table(
        {
            "k": [1, 2],
            "v": [[{"a": "x"}], None],
            "w": pa.array([[1, 2]] * 2, pa.list_(pa.int8(), 2)),
        }
    )
    left, right = Twin.of(scan_here, LEFT), Twin.of(scan_here, RIGHT)
    inner = right.aggregate(["tiny"], n="count(*)").join(Twin.of(scan_here, nested), {"tiny": "k"})
    left.join(inner, {"tiny": "tiny"}, "left").check()


def test_a_map_on_either_side_only_delays_the_check(scan_on_cpu):
    left, right = scan_on_cpu({"k": [1, 2], "v": [3, 4]}), scan_on_cpu({"k": [2], "v": [5]})
    for a, b in ((left.map(lambda t: t), right), (left, right.map(lambda t: t))):
        assert a.join(b, "k").select("v_right").to_arrow().to_pydict() == {"v_right": [5]}
        with pytest.raises(UsageError, match=r"steps.\d.join: .* no column"):
            a.join(b, "v_right").to_arrow()


def test_only_used_columns_and_rows_are_read(tmp_path, scan_on_cpu):
    wide = pa.table(
        {"k": range(4000), "a": range(4000), "b": np.random.default_rng(0).random(4000)}
    )
    pq.write_table(wide, tmp_path / "t.parquet", row_group_size=1000)
    rows = scan_on_cpu(tmp_path / "t.parquet")
    joined = rows.join(rows.filter("a < 2000"), "k").filter("a < 1000").select("a_right")
    plan = joined._plan()
    read = [(each.selection.schema.names, each.selection.rows) for each in plan.with_sides]
    assert read == [(["k", "a"], 1000), (["k", "a"], 2000)]
    assert joined.to_arrow()[0].to_pylist() == list(range(1000))
    alone = rows.filter("a < 1000").select("k", "a")
    alone.to_arrow()
    assert joined.report["bytes_read"] > 2 * alone.report["bytes_read"]


def test_the_other_side_is_built_once(scan_here, monkeypatch):
    built, index = [], join._Index
    monkeypatch.setattr(join, "_Index", lambda *parts: built.append(1) or index(*parts))
    scan_here(LEFT, partition_rows=20).join(RIGHT, "tiny").to_arrow()
    assert (len(built), len(join._indexes)) == (1, 0)


def test_each_worker_is_sent_the_other_side_once(cluster_clients, write):
    client = cluster_clients(False)
    path = write({"k": np.arange(24_000) % 100})
    rows = tailrace.scan(path, client=client, backend="emulate", partition_rows=1000)
    other = pa.table({"k": range(100), "v": range(100)})

    before = client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)
    where = rows.join(other, "k").map(lambda t: {**t, "pid": np.full(len(t), os.getpid())})
    batches = []
    for batch in where.iter_batches(prefetch=1):
        batches.append(batch.to_arrow())
        client.amm.run_once()  # Dask drops the copies that no task is waiting for
    found = pa.concat_tables(batches)
    after = client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)
    assert found["v"] == found["k"]
    assert len(found["pid"].unique()) == 2
    assert max(after[worker] - before[worker] for worker in after) == 1


def test_persisted_partitions_are_joined_where_they_are(cluster_clients, scan_on_cpu):
    on_cluster = tailrace.scan(RIGHT, client=cluster_clients(False), backend="cpu").persist()
    expected = scan_on_cpu(LEFT).join(scan_on_cpu(RIGHT).persist(), "s").to_arrow()
    assert tailrace.scan(LEFT).join(on_cluster, "s").to_arrow() == expected
    with pytest.raises(UsageError, match="persisted with another client"):
        scan_on_cpu(LEFT).join(on_cluster, "s")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on": "price"}, "its input has no column 'price'"),
        ({"on": {"i": "pricee"}}, "the other side has no column 'pricee'; did you mean 'price'"),
        ({"on": {"i": "s"}}, "'i' is int32 and 's' is string, which do not mix; CAST"),
        ({"on": []}, "on: it must be names of columns"),
        ({"on": "s", "how": "outer"}, "how: it should be 'inner', 'left', 'semi' or 'anti'"),
        ({"on": "s", "condition": "i + 1"}, "condition: .* a condition is needed"),
        ({"on": "s", "suffix": "x"}, "'i', and 'ix' is taken too; choose another suffix"),
    ],
)
def test_a_wrong_join_is_refused_at_once(scan_on_cpu, arguments, message):
    with pytest.raises(UsageError, match=message):
        scan_on_cpu(LEFT).derive(ix="1").join(RIGHT, **arguments)


def test_a_long_persisted_result_has_several_partitions(scan_here, monkeypatch):
    table = pa.table({"n": range(1000), "s": [str(n) if n % 7 else None for n in range(1000)]})
    held = scan_here(table, partition_rows=300).persist()
    monkeypatch.setattr(RunOptions, "piece_bytes", lambda *_: 4000)
    for long in (held.join(held.select("n"), "n"), held.sort("n")):
        batches = [batch.to_arrow() for batch in long.persist().iter_batches()]
        assert len(batches) > 1
        assert pa.concat_tables(batches) == table
