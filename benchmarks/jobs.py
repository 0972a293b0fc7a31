"""Whole jobs through a warm cluster, from the call to the answer in this process."""

import contextlib
import statistics
import time
from pathlib import Path

from figures import Figure, milliseconds
from tables import check

import tailrace
from tailrace.kernels.runtime.cores import limit_cores, usable_cores
from tailrace.pipeline.cluster.launch import local_client

CONFIGS = Path(__file__).parents[1] / "configs"
CPU_WORKERS = 8
# For the worker to hear that the last result was dropped.
PAUSE_SECONDS = 0.02


@contextlib.contextmanager
def clients():
    with local_client(True, 1) as on_gpu, local_client(False, CPU_WORKERS) as on_cpu:
        on_cpu.run(limit_cores, max(usable_cores() // CPU_WORKERS, 1))
        yield {"cuda": on_gpu, "cpu": on_cpu}


def measure(device, tables):
    path = tables.path(tables.lineitem)
    yield from persisting(device, tables.lineitem, path)
    with clients() as by_backend:
        for query in ("q6", "q1"):
            answers = []
            for backend, client in by_backend.items():

                def run(job=CONFIGS / f"tpch_{query}.yaml", backend=backend, client=client):
                    overrides = {"input.path": path, "cluster.backend": backend}
                    return tailrace.run(job, client, overrides=overrides).to_arrow()

                answers.append(run())
                found = milliseconds(device, run, 15 if backend == "cuda" else 2, 0)
                yield Figure(f"TPC-H {query.upper()}", f"the {backend} backend", found, "ms")
            assert answers[0] == answers[1]


def persisting(device, name, path):
    def median(work):
        times = []
        for _ in range(21):
            time.sleep(PAUSE_SECONDS)
            times.append(milliseconds(device, work, 1, 0))
        return statistics.median(times)

    def read():
        found = milliseconds(device, lambda: tailrace.read(path, backend="cuda"), 11)
        device.release_memory()
        return found

    # Before and after the cluster, whose scheduler would slow this process.
    before = read()
    with local_client(True, 1) as client:

        def persist():
            return tailrace.scan(path, client=client, backend="cuda").persist()

        check(persist().gather(), path)
        through = median(persist)
        task = median(lambda: client.submit(time.time, pure=False).result())
    alone = (before + read()) / 2
    work = f"{name}, kept on the device"
    yield Figure(work, "scan().persist()", through, "ms", f"{through / alone:.2f} of read")
    yield Figure(work, "read", alone, "ms")
    yield Figure(work, "an empty Dask task", task, "ms")
