"""Grouping persisted rows, and gathering them."""

import duckdb_peer
import numpy as np
import pyarrow as pa
from distributed import Client, LocalCluster
from figures import Figure, milliseconds

import tailrace
from tailrace.pipeline.cluster.launch import local_client

GATHERED_BYTES = 4 * 10**9


def measure(device, tables):
    path = tables.path(tables.lineitem)
    with local_client(True, 1) as client:
        for groups in (4, 10**7):
            yield from grouping(device, path, groups, client, "cuda")
    with local_client(False, 1) as client:
        yield from grouping(device, path, 10**7, client, "cpu")
    yield gathering(device)


def grouping(device, path, groups, client, backend):
    rows = tailrace.scan(path, client=client, backend=backend)
    keyed = rows.derive(k=f"(l_orderkey * 7 + l_linenumber) % {groups}", x="l_tax::double")
    held, duckdb = keyed.select("k", "x").persist(), duckdb_peer.connect()
    duckdb.from_arrow(held.to_arrow()).create("held")
    sums = held.aggregate("k", total="sum(x)", top="max(x)")
    query = "CREATE OR REPLACE TABLE sums AS SELECT k, sum(x), max(x) FROM held GROUP BY k"
    times = (
        milliseconds(device, sums.persist, 5),
        milliseconds(device, lambda: duckdb.sql(query), 3),
    )
    found, expected = sums.gather().to_arrow(), duckdb.sql("FROM sums ORDER BY k").to_arrow_table()
    for ours, theirs in zip(found.columns, expected.columns, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9)  # DuckDB's sums round at each step
    for by, spent in zip((f"Tailrace, {backend}", "DuckDB"), times, strict=True):
        yield Figure(f"sum and max, persisted, {len(found):,} groups", by, spent, "ms")


def gathering(device):
    rows = GATHERED_BYTES // 32
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        numbers = tailrace.scan({"n": np.arange(rows)}, client=client, backend="cuda")
        held = numbers.derive(a="n + 1", b="n * 2", c="n / 4").persist()
        assert all(client.has_what().values()), "both workers should hold partitions"
        table = held.gather()
        assert table.nbytes == GATHERED_BYTES
        assert table["b"].to_arrow().equals(pa.array(2 * np.arange(rows)))
        del table
        found = milliseconds(device, held.gather, 9)
    rate = f"{GATHERED_BYTES / found / 1e6:,.0f} GB/s"
    return Figure("gather 4 GB from two workers", "CUDA IPC", found, "ms", rate)
