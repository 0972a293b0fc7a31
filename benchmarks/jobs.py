"""Whole jobs through a warm cluster, from the call to the answer in this process."""

import contextlib
import statistics
import time
from pathlib import Path

from figures import Figure, milliseconds
from tables import check

import tailrace
from tailrace.kernels.runtime.cores import limit_cores, usable_cores
from tailrace.pipeline.cluster import local_client

CONFIGS = Path(__file__).parents[1] / "configs"
CPU_WORKERS = 8
# For the worker to hear that the last result was dropped.
PAUSE_SECONDS = 0.1


@contextlib.contextmanager
def clients():
    with local_client(True, 1) as on_gpu, local_client(False, CPU_WORKERS) as on_cpu:
        on_cpu.run(limit_cores, max(usable_cores() // CPU_WORKERS, 1))
        yield {"cuda": on_gpu, "cpu": on_cpu}


def measure(device, tables):
    path = tables.path(tables.lineitem)
    with clients() as by_backend:
        yield from persisting(device, tables.lineitem, path, by_backend["cuda"])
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


def persisting(device, name, path, client):
    def persist():
        return tailrace.scan(path, client=client, backend="cuda").persist()

    def read():
        return tailrace.read(path, backend="cuda")

    def after_a_pause(work):
        time.sleep(PAUSE_SECONDS)
        return milliseconds(device, work, 1, 0)

    check(persist().gather(), path)
    device.release_memory()
    turns = [[after_a_pause(work) for work in (persist, read)] for _ in range(22)][1:]
    through, alone = map(statistics.median, zip(*turns, strict=True))
    work = f"{name}, kept on the device"
    yield Figure(work, "scan().persist()", through, "ms", f"{through / alone:.2f} of read")
    yield Figure(work, "read", alone, "ms")
    task = statistics.median(
        after_a_pause(lambda: client.submit(time.time, pure=False).result()) for _ in range(9)
    )
    yield Figure(work, "an empty Dask task", task, "ms")
