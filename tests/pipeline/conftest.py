import contextlib
import functools

import pytest

import tailrace
from tailrace.pipeline.cluster.launch import local_client


@pytest.fixture(scope="session")
def cluster_clients():
    """Clusters are slow to start, so tests share one of each kind."""
    clients = {}
    with contextlib.ExitStack() as stack:

        def get(on_gpus):
            if on_gpus not in clients:
                started = local_client(on_gpus, 1 if on_gpus else 2, "127.0.0.1:0")
                clients[on_gpus] = stack.enter_context(started)
            return clients[on_gpus]

        yield get


@pytest.fixture
def client(cluster_clients, backend):
    return cluster_clients(backend == "cuda")


@pytest.fixture(params=["dask", "local"])
def executor(request):
    return request.param


@pytest.fixture
def executor_client(cluster_clients, executor, backend):
    """The client that goes with `executor`."""
    return cluster_clients(backend == "cuda") if executor == "dask" else None


@pytest.fixture
def scan_here(backend):
    """`scan` on each backend, with no cluster."""
    return functools.partial(tailrace.scan, backend=backend, executor="local")


@pytest.fixture
def scan_on_cpu():
    """For what is settled before any backend has a say."""
    return functools.partial(tailrace.scan, backend="cpu", executor="local")
