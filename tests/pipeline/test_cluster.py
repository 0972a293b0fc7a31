import importlib.util
import inspect
import os
import urllib.request
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pytest
from dask.sizeof import sizeof
from distributed.protocol import deserialize, serialize
from support.compare import assert_same

import tailrace
import tailrace.pipeline.cluster.transport
from tailrace.kernels.runtime import backends
from tailrace.pipeline.cli.example_data import subject_cells
from tailrace.pipeline.cluster import launch
from tailrace.pipeline.cluster.launch import local_client
from tailrace.pipeline.execute import workers

COLUMNS = {"x": np.arange(50_000), "text": [None if k % 7 == 0 else str(k) for k in range(50_000)]}


def test_a_two_worker_cuda_cluster_runs_a_job_and_listens_only_locally(write, monkeypatch):
    dask_cuda = pytest.importorskip("dask_cuda", reason="needs a CUDA extra")
    # dask-cuda's own switch for testing without the GPUs.
    monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")
    cells = subject_cells(200)
    job = {"input": {"path": write(cells), "partition_rows": 250}, "steps": ["moments"]}
    with local_client(True, 2, CUDA_VISIBLE_DEVICES="0,1", device_memory_limit=None) as client:
        assert isinstance(client.cluster, dask_cuda.LocalCUDACluster)
        visible = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert sorted(visible.values()) == ["0,1", "1,0"]

        def device_identities():
            return client.run(lambda: id(tailrace.device("emulate")))

        before = device_identities()
        result = tailrace.run(job, client, overrides={"cluster.backend": "emulate"})
        assert device_identities() == before
        assert all(client.has_what().values())
        expected = tailrace.moments(cells, backend="emulate").values[:, 9]
        np.testing.assert_array_equal(result.to_arrow()["m9"], expected)

        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}


@pytest.mark.internals
def test_the_dashboard_answers(cluster_clients):
    pytest.importorskip("bokeh")
    link = cluster_clients(False).dashboard_link
    assert link.startswith("http://127.0.0.1:")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link) as page:
        assert b"Dask" in page.read()


def test_dask_sizes_and_spills_a_table(write, tmp_path, kernel_backend):
    spilling = pytest.importorskip("dask_cuda.device_host_file", reason="needs a CUDA extra")
    table = tailrace.read(write(COLUMNS), backend=kernel_backend)
    assert sizeof(table) == pytest.approx(pa.table(COLUMNS).nbytes, rel=0.01)
    limit = 3 * table.nbytes // 2
    store = spilling.DeviceHostFile(tmp_path, device_memory_limit=limit, memory_limit=limit)
    for key in "abc":
        store[key] = table
    assert [set(place) for place in (store.disk, store.host, store.device)] == [{"a"}, {"b"}, {"c"}]
    for key in "ab":
        back = store[key]
        assert back is not table
        assert (back.backend, back.report) == (kernel_backend, table.report)
        assert_same(back, pa.table(COLUMNS))


@pytest.mark.internals
def test_a_table_moves_between_workers(write, cluster_clients, backend):
    client, path = cluster_clients(False), write(COLUMNS)
    client.run(lambda: __import__("tailrace.pipeline.cluster.transport") and None)
    first, second = client.nthreads()
    table = client.submit(tailrace.read, path, backend=backend, workers=[first], pure=False)
    moved = client.submit(lambda t: (t.backend, t.to_arrow()), table, workers=[second])
    assert moved.result()[0] == backend
    assert_same(moved.result()[1], pa.table(COLUMNS))


@pytest.mark.gpu
def test_a_table_has_device_frames_for_ucx(write):
    header, frames = serialize(tailrace.read(write(COLUMNS), backend="cuda"), ["cuda"])
    assert header["serializer"] == "cuda"
    assert all(map(tailrace.device().owns, frames))
    assert_same(deserialize(header, frames), pa.table(COLUMNS))


def test_ucx_and_rmm_options_go_on_to_dask_cuda(write, monkeypatch):
    dask_cuda = pytest.importorskip("dask_cuda", reason="needs a CUDA extra")
    options = {"protocol": "ucx", "rmm_pool_size": "1GB", "rmm_async": True}
    assert options.keys() <= inspect.signature(dask_cuda.LocalCUDACluster).parameters.keys()
    job = {"input": {"path": write(COLUMNS)}, "cluster": options}
    for module in (backends, launch, workers):
        monkeypatch.setattr(module, "find_gpus", lambda: backends.Gpus(1))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "dask_cuda" or None)
    with pytest.raises(tailrace.TailraceError, match=r"cluster\.protocol: .*distributed-ucxx-cu12"):
        tailrace.run(job)
    started = mock.Mock(side_effect=RuntimeError("enough"))
    monkeypatch.setattr(dask_cuda, "LocalCUDACluster", started)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    with pytest.raises(tailrace.TailraceError, match="did not start: enough"):
        tailrace.run(job)
    assert options.items() <= started.call_args.kwargs.items()
    assert started.call_args.kwargs["rmm_allocator_external_lib_list"] == ["cupy"]
