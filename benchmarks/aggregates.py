"""Grouping persisted rows, and gathering them."""

import numpy as np
import pyarrow as pa
from distributed import Client, LocalCluster
from figures import Figure, milliseconds
from jobs import clients

import tailrace

GATHERED_BYTES = 4 * 10**9


def measure(device, tables):
    path = tables.path(tables.lineitem)
    with clients() as by_backend:
        for groups in (4, 10**7):
            yield from grouping(device, path, groups, by_backend)
    yield gathering(device)


def grouping(device, path, groups, by_backend):
    answers = []
    for backend, client in by_backend.items():
        rows = tailrace.scan(path, client=client, backend=backend)
        keyed = rows.derive(k=f"(l_orderkey * 7 + l_linenumber) % {groups}", x="l_tax::double")
        held = keyed.select("k", "x").persist()
        sums, results = held.aggregate("k", total="sum(x)", top="max(x)"), []
        held.aggregate(total="sum(x)").persist()  # compiles the CPU's sums
        # The CPU is slow enough to be timed once.
        found = milliseconds(device, lambda s=sums, r=results: r.append(s.persist()), 1, 0)
        answers.append(results.pop().gather().to_arrow())
        if backend == "cuda":
            found = milliseconds(device, sums.persist, 5)
        work = f"sum and max, persisted, {len(answers[0]):,} groups"
        yield Figure(work, f"the {backend} backend", found, "ms")
    assert answers[0] == answers[1]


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
