"""Whole jobs through a warm cluster, from the call to the answer in this process."""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from decode import write_lineitem
from distributed import Client, LocalCluster
from timing import median_seconds

import tailrace
from tailrace.kernels.runtime.cores import limit_cores, usable_cores
from tailrace.pipeline.cluster import local_client

CONFIGS = Path(__file__).parents[1] / "configs"
CPU_WORKERS = 8
GATHERED_BYTES = 4 * 10**9


def measure(device, folder, scale):
    _, path = write_lineitem(folder, scale)
    with local_client(True, 1) as on_gpu, local_client(False, CPU_WORKERS) as on_cpu:
        on_cpu.run(limit_cores, max(usable_cores() // CPU_WORKERS, 1))
        for query in ("q6", "q1"):
            answers = []
            for backend, client, repeats in ("cuda", on_gpu, 9), ("cpu", on_cpu, 3):

                def run(query=query, backend=backend, client=client):
                    overrides = {"input.path": path, "cluster.backend": backend}
                    return tailrace.run(
                        CONFIGS / f"tpch_{query}.yaml", client, overrides=overrides
                    ).to_arrow()

                answers.append(run())
                yield (
                    f"SF{scale} {query.upper()}",
                    f"the {backend} backend",
                    median_seconds(device, run, repeats),
                    "",
                )
            assert answers[0] == answers[1]
        for groups in (4, 10**7):
            yield from grouping(device, path, groups, {"cuda": on_gpu, "cpu": on_cpu})
    yield gathering(device)


def grouping(device, path, groups, clients):
    answers = []
    for backend, client in clients.items():
        rows = tailrace.scan(path, client=client, backend=backend)
        held = (
            rows.derive(k=f"(l_orderkey * 7 + l_linenumber) % {groups}", x="l_tax::double")
            .select("k", "x")
            .persist()
        )
        sums = held.aggregate("k", total="sum(x)", top="max(x)")
        held.aggregate(total="sum(x)").persist()  # compiles the CPU's sums
        start = time.perf_counter()
        result = sums.persist()
        seconds = time.perf_counter() - start  # the CPU is slow enough to be timed once
        answers.append(result.gather().to_arrow())
        if backend == "cuda":
            seconds = median_seconds(device, sums.persist, 5)
        rate = f"{held.report['rows'] / seconds / 1e6:,.0f} M rows/s"
        yield (
            f"sum and max, persisted, {len(answers[0]):,} groups",
            f"the {backend} backend",
            seconds,
            rate,
        )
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
        seconds = median_seconds(device, held.gather, 9)
    rate = f"{GATHERED_BYTES / seconds / 1e9:,.0f} GB/s"
    return "gather 4 GB from two workers", "CUDA IPC", seconds, rate
