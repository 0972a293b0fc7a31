"""Starting a cluster on this machine: a worker per GPU, or CPU workers that share the cores."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import logging
import multiprocessing.resource_tracker
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Status, default_client

from tailrace.kernels.errors import ClusterError, DeviceError, UsageError
from tailrace.kernels.runtime.backends import INSTALL_HINT, device, find_gpus
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline.cluster import worker_setup
from tailrace.pipeline.inputs.partitions import MIN_SPREAD_ROWS
from tailrace.pipeline.job import config
from tailrace.pipeline.job.progress import announce

_LOOPBACK = "127.0.0.1"
_DASHBOARD_PORT = 8787
_MAX_CPU_WORKERS = 8
_CLOSE_SECONDS = 10
_UUID_LENGTH = 40
# Otherwise a worker that is restarting 15 s after a death is never started again...
_SETTINGS = {"distributed.deploy.lost-worker-timeout": "1h"}
# ...and with no worker left, the tasks of a Dask array wait forever.
_SHARED_SETTINGS = {"distributed.scheduler.no-workers-timeout": "60s"}

_shared: dict[bool, Client] = {}
_shared_lock = threading.Lock()
_hidden_specs: list[ModuleSpec | None] = []
_hiding_lock = threading.Lock()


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
    for_one_run: bool = False,
    **options: Any,
) -> Iterator[Client]:
    """A run retries its own tasks, so on a cluster for one run Dask leaves that to it."""
    _spell_out_uuids()
    kind: Any = LocalCluster
    if on_gpus:
        from dask_cuda import LocalCUDACluster

        kind = LocalCUDACluster
    if for_one_run:
        options["scheduler_kwargs"] = {"allowed_failures": 0}
    with dask.config.set(_SETTINGS | ({} if for_one_run else _SHARED_SETTINGS)):
        with _main_script_hidden(), _interrupts_blocked(), _start_errors():
            cluster = kind(
                n_workers=workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                # Dask's own default listens on every interface.
                dashboard_address=dashboard_address or f"{_LOOPBACK}:{_free_dashboard_port()}",
                silence_logs=logging.CRITICAL,  # a task's error is raised, so need not be logged
                preload=[*dask.config.get("distributed.worker.preload"), worker_setup.__name__],
                **options,
            )
        for nanny in cluster.workers.values():
            _hide_main_script_at_restarts(nanny)
        try:
            with Client(cluster, set_as_default=is_default, direct_to_workers=True) as client:
                yield client
        finally:
            _close(cluster)


def shared_client(backend: str, reason: str) -> Client:
    """This process's own cluster, which starts on first use and ends with the process."""
    on_gpus = backend == "cuda"
    with _shared_lock:
        if on_gpus not in _shared or not _has_workers(_shared[on_gpus]):
            if on_gpus in _shared:
                _shared[on_gpus].close()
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


def local_options(settings: config.Cluster, backend: str) -> dict[str, Any]:
    """What goes on to Dask or dask-cuda."""
    options = settings.cuda_options
    if backend != "cuda":
        if unused := [key for key, value in options.items() if value not in ("tcp", "tls")]:
            announce(f"The {backend} backend does not use cluster.{', cluster.'.join(unused)}")
        return {key: value for key, value in options.items() if key not in unused}
    for key, value in options.items():
        module, package = (
            ("distributed_ucxx", "distributed-ucxx") if value == "ucx" else ("rmm", "rmm")
        )
        if value not in ("tcp", "tls", False) and importlib.util.find_spec(module) is None:
            raise UsageError(
                f"cluster.{key}: it needs the {package}-cu12 or {package}-cu13 package"
            )
    if settings.device_memory_limit is not None:
        options["device_memory_limit"] = settings.memory_limit(device("cuda").total_memory)
    return options


@contextlib.contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Otherwise each new worker imports the user's script, and an unguarded one runs again.

    A spawned process imports no main module that is called "__main__" itself.
    """
    main = vars(sys.modules["__main__"])
    with _hiding_lock:
        _hidden_specs.append(main.get("__spec__"))
        main["__spec__"] = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        with _hiding_lock:
            main["__spec__"] = _hidden_specs.pop()


def _hide_main_script_at_restarts(nanny: Any) -> None:
    instantiate = nanny.instantiate

    async def hiding(*arguments: Any, **options: Any) -> Any:
        with _main_script_hidden():
            return await instantiate(*arguments, **options)

    nanny.instantiate = hiding


@contextlib.contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """Workers inherit this mask, and keep it until they have a handler."""
    multiprocessing.resource_tracker.ensure_running()  # starting it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _start_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(f"the cluster did not start: {error.__cause__ or error}") from error


def _spell_out_uuids() -> None:
    """CUDA takes the start of one, but Dask asks NVML, which needs all of it."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if any(name.startswith("GPU-") and len(name) < _UUID_LENGTH for name in names):
        gpus = [device("cuda", ordinal) for ordinal in range(find_gpus().visible)]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(gpu.uuid) for gpu in gpus)


def _close(cluster: Any) -> None:
    """A nanny whose worker was killed while it started never finishes closing."""
    nannies = list(cluster.workers.values())
    try:
        cluster.close(timeout=_CLOSE_SECONDS)
    except TimeoutError:
        for nanny in nannies:
            nanny.status = Status.closed  # so that it starts no other
            if nanny.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(nanny.pid, signal.SIGKILL)
        cluster.status = Status.closed


def _has_workers(client: Client) -> bool:
    """Or will have again."""
    ended = Status.closing, Status.closed, Status.failed
    own: Any = client.cluster
    nannies = list(own.workers.values()) if client.status == "running" else []
    return any(nanny.status not in ended for nanny in nannies)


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
