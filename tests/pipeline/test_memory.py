"""Too little device memory, and very many files."""

import contextlib
import gc
import shutil
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
from support.compare import assert_same
from support.jobs import wait_until

import tailrace
from tailrace.pipeline.cli.example_data import subject_cells
from tailrace.pipeline.cluster.launch import local_client
from tailrace.pipeline.inputs.parallel import in_parallel

MIB = 1 << 20


@contextlib.contextmanager
def small_device(client, backend, nbytes):
    def resize(nbytes):
        device = tailrace.device(backend)
        if backend == "cuda":
            import cupy

            device.release_memory()
            return cupy.get_default_memory_pool().set_limit(nbytes or 0)
        before, device.total_memory = device.total_memory, nbytes
        return before

    before = client.run(resize, nbytes)
    try:
        yield
    finally:
        client.run(resize, next(iter(before.values())))


@pytest.mark.parametrize("ending", ["write", "aggregate", "gather"])
def test_a_partition_that_does_not_fit_is_split(
    write, tmp_path, cluster_clients, kernel_backend, ending
):
    client, cells = cluster_clients(kernel_backend == "cuda"), subject_cells(200)
    rows = tailrace.scan(write(cells), client=client, backend=kernel_backend).moments(1)

    def hungry(table):
        table.device.empty(len(table) * 20_000)
        return table

    def result(dataset, name):
        dataset = dataset.aggregate("subject", m1="sum(m1)") if ending == "aggregate" else dataset
        if ending == "write":
            return dataset.write(tmp_path / name).to_arrow(), dataset.report
        return dataset.gather().to_arrow(), dataset.report

    expected, roomy = result(rows.map(lambda table: table), "roomy")
    with small_device(client, kernel_backend, 16 * MIB):
        found, cramped = result(rows.map(hungry), "cramped")
    assert_same(found, expected)
    assert cramped["retries"]["splits"] >= 3  # an eighth is the first part that can fit
    for key in ("parts", "partitions", "status_counts"):
        assert cramped[key] == roomy[key]


def test_a_small_job_follows_one_that_is_too_large(write, cluster_clients, kernel_backend):
    client = cluster_clients(kernel_backend == "cuda")
    rows = tailrace.scan(write({"n": np.arange(5000)}), client=client, backend=kernel_backend)

    def taking(*sizes):
        def take(table):
            arrays = [table.device.empty(size * MIB) for size in sizes]
            return {"n": [len(arrays)]}

        return rows.map(take)

    with small_device(client, kernel_backend, 64 * MIB):
        with pytest.raises(tailrace.TailraceError, match=r"even 3 rows do not fit.* 0 to 5,000 of"):
            taking(48, 100).to_arrow()
        assert taking(56).to_arrow()["n"].to_pylist() == [1]


def test_the_memory_limit_sizes_partitions(write, cluster_clients):
    path = write({"n": np.arange(400_000)})
    job = {"input": {"path": path}, "cluster": {"backend": "cpu", "device_memory_limit": "2MiB"}}
    partitions = tailrace.run(job, cluster_clients(False)).report["partitions"]
    assert MIB // 8 < 8 * max(partition["rows"] for partition in partitions) <= MIB // 4


def test_persisted_partitions_spill_and_come_back(write, kernel_backend):
    spilling = pytest.importorskip("dask_cuda.device_host_file", reason="needs a CUDA extra")
    n = np.arange(200_000)
    table = pa.table({"n": n, "text": [None if k % 5 == 0 else str(k) for k in n]})
    options = {"device_memory_limit": MIB}
    if kernel_backend != "cuda":
        options = {"data": (spilling.DeviceHostFile, options)}
    with local_client(kernel_backend == "cuda", 1, "127.0.0.1:0", **options) as client:
        rows = tailrace.scan(
            write(table), client=client, backend=kernel_backend, partition_rows=20_000
        )
        held = rows.persist()

        def stored(dask_worker):
            return sum(t.nbytes for t in dask_worker.data.device.values()), len(
                dask_worker.data.host
            )

        ((on_device, spilled),) = client.run(stored).values()
        assert on_device <= MIB
        assert spilled >= 7
        assert_same(held.gather(), table)
        assert held.aggregate(total="sum(n)").to_arrow()["total"][0].as_py() == n.sum()


def test_persisted_partitions_go_without_a_garbage_collection(cluster_clients):
    client = cluster_clients(False)
    held = tailrace.scan({"n": [1, 2]}, client=client, backend="cpu", partition_rows=1).persist()
    keys = {future.key for future in held._source.handles()}
    gc.disable()
    try:
        assert held.aggregate(total="sum(n)").to_arrow()["total"].to_pylist() == [3]
        del held
        wait_until(lambda: not keys & client.cluster.scheduler.tasks.keys(), 30)
    finally:
        gc.enable()


def test_tasks_in_flight_are_bounded(write, tmp_path, cluster_clients):
    client, full = cluster_clients(False), tmp_path / "full"
    wait_until(lambda: not any(client.processing().values()))

    def count(table):
        from distributed import get_client

        def in_flight(dask_scheduler):
            states = (task.state for task in dask_scheduler.tasks.values())
            return sum(state in ("processing", "waiting", "queued") for state in states)

        deadline = time.monotonic() + 60
        # No task ends before one has seen the window full, or it might never be.
        while (known := get_client().run_on_scheduler(in_flight)) < 6 and not full.exists():
            assert time.monotonic() < deadline, "the window is never filled"
        full.touch()
        return {"known": [known]}

    rows = tailrace.scan(
        write({"n": np.arange(30)}), client=client, backend="cpu", partition_rows=1
    )
    known = rows.map(count).write(tmp_path / "out").to_arrow()["known"].to_pylist()
    # Each of two workers has one task that it computes, one that it writes and one that waits.
    assert (len(known), max(known)) == (30, 6)


def test_small_files_share_tasks_but_stay_partitions(write, tmp_path, client, backend):
    first = write({"n": [1, 2, 3], "s": ["a", None, "c"]}, "in/k=0/a.vortex")
    for k in range(1, 96):
        (tmp_path / f"in/k={k}").mkdir()
        shutil.copy(first, tmp_path / f"in/k={k}")
    rows = tailrace.scan(tmp_path / "in", client=client, backend=backend)
    expected = {
        "n": [1, 2, 3] * 96,
        "s": ["a", None, "c"] * 96,
        "k": np.arange(96).repeat(3).tolist(),
    }
    written = rows.write(tmp_path / "out")
    assert written.to_arrow().to_pydict() == expected
    assert len(written.report["parts"]) == 96
    assert written.report["tasks"] <= 16
    held = rows.persist()
    assert held.gather().to_arrow().to_pydict() == expected
    assert held.map(lambda table: {"rows": [len(table)]}).to_arrow()["rows"].to_pylist() == [3] * 96
    assert held.to_dask_array("k").compute(scheduler=client).tolist() == expected["k"]
    assert held.aggregate(total="sum(k * n)").to_arrow()["total"][0].as_py() == 6 * 95 * 48


@pytest.mark.parametrize("count", [8, 200])
def test_slow_footers_are_read_in_parallel(count):
    last_ones = threading.Barrier(8, timeout=60)

    def opened(number):
        time.sleep(0.05)
        if number >= count - 8:
            last_ones.wait()
        return number

    assert in_parallel(opened, range(count)) == list(range(count))
