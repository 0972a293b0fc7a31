"""Workers' threads, memory pools and devices, and tables too large for Arrow's defaults."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from distributed.protocol import deserialize, serialize

import tailrace
from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime import backends
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline.cluster import launch, transport
from tailrace.pipeline.execute import workers
from tailrace.pipeline.job import config
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs.drafts import Drafts
from tailrace.pipeline.outputs.partials import SavePartials, load_partial
from tailrace.pipeline.plan.flow import Origin, StageOutput

NEEDS_RMM = pytest.mark.skipif(not importlib.util.find_spec("rmm"), reason="needs RMM")
NEEDS_CUDF = pytest.mark.skipif(not importlib.util.find_spec("cudf"), reason="needs cuDF")


def thread_counts(client):
    def count(table):
        return {"arrow": [pa.cpu_count()], "ours": [usable_cores()]}

    rows = tailrace.scan({"n": range(8)}, client=client, backend="cpu", partition_rows=1)
    return {tuple(row.values()) for row in rows.map(count).to_arrow().to_pylist()}


def test_workers_share_the_cores(cluster_clients):
    half = max(usable_cores() // 2, 1)
    assert thread_counts(cluster_clients(False)) == {(half, half)}


def test_a_lone_worker_of_someone_elses_cluster_uses_them_all(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Dask writes to it
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"OMP_NUM_THREADS": "1"}}
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        assert thread_counts(client) == {(usable_cores(), usable_cores())}


@pytest.mark.internals
def test_a_cluster_leaves_the_environment_as_it_was():
    script = """
import os, time
from tailrace.pipeline.cluster.launch import local_client
before = dict(os.environ)
with local_client(False, 1, "127.0.0.1:0") as client:
    assert dict(os.environ) == before
    client.restart_workers(list(client.nthreads()))
    # That returns when the scheduler knows the new worker, which can be before its nanny does.
    deadline = time.monotonic() + 60
    while any(os.getenv(name) != before.get(name) for name in {*os.environ, *before}):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    print(*client.run(lambda: [os.environ[f"{k}_NUM_THREADS"] for k in ("OMP", "MKL")]).values())
"""
    environment = {k: v for k, v in os.environ.items() if "THREADS" not in k}
    environment["MKL_NUM_THREADS"] = "3"
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "['1', '3']\n"


def test_each_listed_mig_instance_gets_a_worker(monkeypatch):
    pytest.importorskip("dask_cuda", reason="needs a CUDA extra")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b,MIG-c")
    monkeypatch.setattr(workers, "find_gpus", lambda: backends.Gpus(1))  # CUDA shows only one
    monkeypatch.setattr(launch, "device", lambda _: type("Slice", (), {"total_memory": 10**10}))
    assert launch.worker_count("cuda", None, 0) == 3
    assert launch.local_options(config.Cluster(), "cuda") == {"device_memory_limit": 8 * 10**9}
    monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")
    with launch.local_client(True, 2, "127.0.0.1:0", device_memory_limit=None) as client:
        firsts = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0])
    assert sorted(firsts.values()) == ["MIG-a", "MIG-b"]


def test_an_array_of_over_two_billion_values_is_moved_and_saved(tmp_path):
    rows, size = 2**21 + 1, 1024
    bits = np.zeros(rows * size // 8, np.uint8)  # as bools, they take 268 MB
    bits[-1] = 0x80
    items = pa.Array.from_buffers(pa.bool_(), rows * size, [None, pa.py_buffer(bits)])
    host = pa.table({"v": pa.FixedSizeListArray.from_arrays(items, size)})
    table = transport.Kept(Table.from_arrow(None, host))
    moved = deserialize(*serialize(table, ["dask"], on_error="raise"))
    output = StageOutput(table, Tally(), Origin(host.schema, True))
    saved = SavePartials(Drafts(tmp_path, tmp_path)).deliver(output).file
    for back in (moved, load_partial(None, saved).table):
        values = back.to_arrow()["v"].chunk(0).values
        assert (len(values), values.true_count, values[-1].as_py()) == (rows * size, 1, True)


@pytest.mark.gpu
def test_three_million_embeddings_are_spilled_and_come_back(tmp_path):
    import cupy
    from dask_cuda.device_host_file import DeviceHostFile

    from tailrace.kernels.columns.arrays import as_table

    values = cupy.arange(3_000_000 * 768, dtype="u4").astype("u2").view("f2").reshape(-1, 768)
    store = DeviceHostFile(tmp_path, device_memory_limit=1 << 20, memory_limit=None)
    store["a"] = table = transport.Kept(as_table(tailrace.device("cuda"), {"v": values}))
    assert list(store.host) == ["a"]
    assert store["a"] is not table
    assert (store["a"]["v"].tensor().view("u2") == values.view("u2")).all()


@pytest.mark.gpu
@NEEDS_RMM
@pytest.mark.parametrize("keys", [{"rmm_pool_size": "1GiB"}, {"rmm_async": True}])
def test_the_rmm_keys_reach_our_arrays(write, keys):
    def owners(table):
        import cupy

        arrays = table["y"].tensor(), cupy.empty(10)
        kinds = [type(array.data.mem).__name__ for array in arrays]
        pooled = cupy.get_default_memory_pool().total_bytes()
        return {"kinds": [kinds], "pooled": [pooled], "sum": [int(arrays[0].sum())]}

    values = np.random.default_rng(0).integers(0, 2**40, 3_000_000)
    job = {
        "input": {"path": write({"x": values})},
        "steps": [{"derive": {"y": "x + 1"}}, {"map": owners}],
        "cluster": {"backend": "cuda", "workers": 1, "dashboard_address": "127.0.0.1:0", **keys},
    }
    (found,) = tailrace.run(job).to_arrow().to_pylist()
    assert found == {"kinds": ["UnownedMemory"] * 2, "pooled": 0, "sum": (values + 1).sum()}


@pytest.mark.gpu
@NEEDS_CUDF
def test_beside_cudf_arrays_are_pooled_and_the_pool_can_be_freed(write):
    script = """
import sys, cudf, cupy, tailrace
device, pool = tailrace.device("cuda"), cupy.get_default_memory_pool()
frame = tailrace.read(sys.argv[1], backend="cuda").to_cudf()
print(frame.to_arrow().to_pydict(), frame["n"].sum())
device.empty(1 << 30)
print(pool.total_bytes() >= 1 << 30)
device.release_memory()
print(pool.total_bytes() < 1 << 30)
"""
    columns = {"n": [1, None, 3], "s": ["a", "é", None], "l": [[1.5], [], None]}
    output = subprocess.check_output([sys.executable, "-c", script, write(columns)], text=True)
    assert output == f"{columns} 4\nTrue\nTrue\n"
