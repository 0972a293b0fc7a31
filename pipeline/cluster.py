"""Starting a cluster on this machine: a worker per GPU, or CPU workers that share the cores."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import socket
from collections.abc import Iterator
from typing import Any

import dask.config
from distributed import Client, LocalCluster

from tailrace.kernels.errors import DeviceError, UsageError
from tailrace.kernels.runtime.backends import INSTALL_HINT, find_gpus
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline.partitions import MIN_SPREAD_ROWS

_LOOPBACK = "127.0.0.1"
_DASHBOARD_PORT = 8787
_MAX_CPU_WORKERS = 8
_SETTINGS = {
    # Otherwise a worker that is restarting 15 s after a death is never started again...
    "distributed.deploy.lost-worker-timeout": "1h",
    # ...and with no worker left, tasks wait forever.
    "distributed.scheduler.no-workers-timeout": "60s",
}


def worker_count(backend: str, requested: int | None, rows: int) -> int:
    if backend != "cuda":
        return requested or max(1, min(usable_cores(), _MAX_CPU_WORKERS, rows // MIN_SPREAD_ROWS))
    gpus = find_gpus().visible
    if requested and requested > gpus:
        raise UsageError(f"cluster.workers: it can be 1 to {gpus}, one per GPU; got {requested}")
    if importlib.util.find_spec("dask_cuda") is None:
        raise DeviceError(f"a job on the GPU needs dask-cuda; {INSTALL_HINT}")
    return requested or gpus


@contextlib.contextmanager
def local_client(
    on_gpus: bool, workers: int, dashboard_address: str | None = None, **options: Any
) -> Iterator[Client]:
    kind: Any = LocalCluster
    if on_gpus:
        from dask_cuda import LocalCUDACluster

        kind = LocalCUDACluster
    with (
        dask.config.set(_SETTINGS),
        kind(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            # Dask's own default listens on every interface.
            dashboard_address=dashboard_address or f"{_LOOPBACK}:{_free_dashboard_port()}",
            silence_logs=logging.ERROR,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False, direct_to_workers=True) as client,
    ):
        yield client


def _free_dashboard_port() -> int:
    try:
        socket.create_server((_LOOPBACK, _DASHBOARD_PORT)).close()
    except OSError:
        return 0
    return _DASHBOARD_PORT
