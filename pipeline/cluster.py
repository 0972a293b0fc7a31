"""Starting a cluster on this machine: a worker per GPU, or CPU workers that share the cores."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import logging
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

import dask.config
from distributed import Client, LocalCluster, default_client

from tailrace.kernels.errors import DeviceError, UsageError
from tailrace.kernels.runtime.backends import INSTALL_HINT, find_gpus
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline import config
from tailrace.pipeline.partitions import MIN_SPREAD_ROWS
from tailrace.pipeline.progress import announce

_LOOPBACK = "127.0.0.1"
_DASHBOARD_PORT = 8787
_MAX_CPU_WORKERS = 8
_SETTINGS = {
    # Otherwise a worker that is restarting 15 s after a death is never started again...
    "distributed.deploy.lost-worker-timeout": "1h",
    # ...and with no worker left, tasks wait forever.
    "distributed.scheduler.no-workers-timeout": "60s",
}

_shared: dict[bool, Client] = {}
_shared_lock = threading.Lock()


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
    on_gpus: bool,
    workers: int,
    dashboard_address: str | None = None,
    is_default: bool = False,
    **options: Any,
) -> Iterator[Client]:
    kind: Any = LocalCluster
    if on_gpus:
        from dask_cuda import LocalCUDACluster

        kind = LocalCUDACluster
    with dask.config.set(_SETTINGS):
        with _main_script_hidden():
            cluster = kind(
                n_workers=workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                # Dask's own default listens on every interface.
                dashboard_address=dashboard_address or f"{_LOOPBACK}:{_free_dashboard_port()}",
                silence_logs=logging.ERROR,
                **options,
            )
        with cluster, Client(cluster, set_as_default=is_default, direct_to_workers=True) as client:
            yield client


def shared_client(backend: str, reason: str) -> Client:
    """This process's own cluster, which starts on first use and ends with the process."""
    on_gpus = backend == "cuda"
    with _shared_lock:
        if on_gpus not in _shared or _shared[on_gpus].status != "running":
            count, stack = worker_count(backend, None, sys.maxsize), contextlib.ExitStack()
            announce(f"Backend: {backend} ({reason}), {count} worker{'s' * (count > 1)}")
            # A Dask array of persisted partitions computes on Dask's default client.
            started = local_client(on_gpus, count, is_default=not _has_default_client())
            _shared[on_gpus] = stack.enter_context(started)
            announce(f"Dashboard: {_shared[on_gpus].dashboard_link}")
            atexit.register(stack.close)
        return _shared[on_gpus]


def is_shared(client: Client) -> bool:
    return any(client is own for own in _shared.values())


def cuda_options(settings: config.Cluster, backend: str) -> dict[str, Any]:
    """What goes on to dask-cuda."""
    options = settings.cuda_options
    if backend != "cuda":
        if options:
            announce(f"The {backend} backend does not use cluster.{', cluster.'.join(options)}")
        return {}
    for key, value in options.items():
        module, package = (
            ("distributed_ucxx", "distributed-ucxx") if value == "ucx" else ("rmm", "rmm")
        )
        if value not in ("tcp", False) and importlib.util.find_spec(module) is None:
            raise UsageError(
                f"cluster.{key}: it needs the {package}-cu12 or {package}-cu13 package"
            )
    return options


@contextlib.contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Otherwise each new worker imports the user's script, and an unguarded one runs again."""
    main = vars(sys.modules["__main__"])
    hidden: dict[str, Any] = {
        name: main.pop(name) for name in ("__file__", "__spec__") if name in main
    }
    main["__spec__"] = None
    try:
        yield
    finally:
        main.update(hidden)


def _has_default_client() -> bool:
    try:
        default_client()
    except ValueError:
        return False
    return True


def _free_dashboard_port() -> int:
    try:
        socket.create_server((_LOOPBACK, _DASHBOARD_PORT)).close()
    except OSError:
        return 0
    return _DASHBOARD_PORT
