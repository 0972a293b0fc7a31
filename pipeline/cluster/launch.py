"""Starting a cluster on this machine: a worker per GPU, or CPU workers that share the cores."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

import dask.config
from distributed import Client, LocalCluster, default_client

from tailrace.kernels.errors import ClusterError, DeviceError, UsageError
from tailrace.kernels.runtime.backends import INSTALL_HINT, device, find_gpus, listed_mig_instances
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.pipeline.cluster import internals, prefork, spawning, worker_setup
from tailrace.pipeline.execute.workers import default_worker_count
from tailrace.pipeline.job import config
from tailrace.pipeline.job.verbosity import announce, is_verbose

_LOOPBACK = "127.0.0.1"
_DASHBOARD_PORT = 8787
_CLOSE_SECONDS = 10
_UUID_LENGTH = 40
_SPILL_FRACTION = 0.8  # dask-cuda's default
# Without this, a worker that is still restarting 15 s after a death is never started again.
_SETTINGS = {"distributed.deploy.lost-worker-timeout": "1h"}
# Without this, the tasks of a Dask array wait forever once no worker is left.
_SHARED_SETTINGS = {"distributed.scheduler.no-workers-timeout": "60s"}

_shared: dict[bool, Client] = {}
_shared_lock = freed_by_fork(threading.Lock())


def worker_count(backend: str, requested: int | None, rows: int) -> int:
    if backend != "cuda":
        return requested or default_worker_count(backend, rows)
    gpus = default_worker_count(backend, rows)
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
    """Starts a cluster, and closes it at the end. `options` go to its class.

    A run retries its own tasks, so on a cluster for one run Dask leaves that to it.
    """
    _spell_out_uuids()
    internals.revive_offloading()
    cluster_process = os.getpid()
    kind: Any = LocalCluster
    settings: dict[str, Any] = _SETTINGS | ({} if for_one_run else _SHARED_SETTINGS)
    if on_gpus:
        from dask_cuda import LocalCUDACluster

        kind = LocalCUDACluster
        # dask-cuda sets this in our environment, which a restarted worker will find restored.
        settings[f"{spawning.ENVIRONMENT_KEY}.RAPIDS_NO_INITIALIZE"] = "True"
    if is_forked := prefork.can_serve():
        internals.keep_fork_server_imports()
    # Only the first workers are forks, so that replacing one does not depend on the fork server.
    forking = {prefork.START_METHOD: "forkserver"} if is_forked else {}
    with dask.config.set(settings):
        with (
            dask.config.set(forking),
            spawning.starting_workers(),
            spawning.interrupts_blocked(),
            _start_errors(),
        ):
            cluster = kind(
                n_workers=workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                # Dask's own default listens on every interface.
                dashboard_address=dashboard_address or f"{_LOOPBACK}:{_free_dashboard_port()}",
                scheduler_kwargs={
                    "dashboard": False,
                    **({"allowed_failures": 0} if for_one_run else {}),
                },
                # A task's error is raised, so only --verbose logs it too.
                silence_logs=logging.WARNING if is_verbose() else logging.CRITICAL,
                preload=[*dask.config.get("distributed.worker.preload"), worker_setup.__name__],
                **options,
            )
        internals.load_dashboard_on_first_visit(cluster.scheduler)
        for nanny in cluster.workers.values():
            internals.around_restarts(nanny, spawning.starting_workers)
        try:
            client = internals.InProcessClient(
                cluster, set_as_default=is_default, direct_to_workers=True
            )
            # A client's own `with` must end on the thread that began it, and this may not.
            with contextlib.closing(client):
                yield client
        finally:
            if cluster_process == os.getpid():  # a fork must leave its parent's workers alone
                _close(cluster, at_once=is_forked)


def shared_client(backend: str, reason: str) -> Client:
    """Returns the client of this process's own cluster, which starts on first use."""
    on_gpus = backend == "cuda"
    with _shared_lock:
        if on_gpus not in _shared or not _has_workers(_shared[on_gpus]):
            if on_gpus in _shared:
                _shared[on_gpus].close()
            count, stack = worker_count(backend, None, sys.maxsize), contextlib.ExitStack()
            announce_workers(backend, reason, count)
            # A Dask array of persisted partitions computes on Dask's default client.
            options = local_options(config.Cluster(), backend)
            started = local_client(on_gpus, count, is_default=not _has_default_client(), **options)
            _shared[on_gpus] = stack.enter_context(started)
            announce(f"Dashboard: {_shared[on_gpus].dashboard_link}")
            internals.call_at_exit(stack.close)
        return _shared[on_gpus]


def announce_workers(backend: str, reason: str, count: int) -> None:
    announce(f"Backend: {backend} ({reason}), {count} worker{'s' * (count > 1)}")


def has_shared() -> bool:
    return any(client.status == "running" for client in _shared.values())


def can_share(backend: str) -> bool:
    """Whether `shared_client` would return a running cluster, rather than start one."""
    client = _shared.get(backend == "cuda")
    return client is not None and _has_workers(client)


def is_shared(client: object) -> bool:
    return any(client is own for own in _shared.values())


def local_options(settings: config.Cluster, backend: str) -> dict[str, Any]:
    """Returns the settings that are passed on to Dask or dask-cuda."""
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
    if settings.rmm_pool_size or settings.rmm_async or settings.rmm_managed_memory:
        # Our own arrays follow RMM by themselves; this is for those of a map step.
        options["rmm_allocator_external_lib_list"] = ["cupy"]
    if settings.device_memory_limit is not None:
        options["device_memory_limit"] = settings.memory_limit(device("cuda").total_memory)
    elif listed_mig_instances():  # dask-cuda would take its share of the whole GPU
        options["device_memory_limit"] = int(_SPILL_FRACTION * device("cuda").total_memory)
    return options


@contextlib.contextmanager
def _start_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(f"the cluster did not start: {error.__cause__ or error}") from error


def _spell_out_uuids() -> None:
    """Completes shortened UUIDs in CUDA_VISIBLE_DEVICES. CUDA accepts them, but NVML does not."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if any(name.startswith("GPU-") and len(name) < _UUID_LENGTH for name in names):
        gpus = [device("cuda", ordinal) for ordinal in range(find_gpus().visible)]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(gpu.uuid) for gpu in gpus)


def _close(cluster: Any, at_once: bool) -> None:
    """Closes a cluster. `at_once` kills the workers, which is safe if they ran no user's code."""
    nannies = list(cluster.workers.values())
    if at_once:
        internals.kill_workers(cluster, nannies)
        return
    try:
        cluster.close(timeout=_CLOSE_SECONDS)
    except TimeoutError:
        internals.kill_workers(cluster, nannies)


def _has_workers(client: Client) -> bool:
    """A worker that its nanny is starting again counts as one."""
    return client.status == "running" and internals.has_open_nannies(client.cluster)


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


def _leave_shared_to_parent() -> None:
    """A fork cannot use its parent's clients, and so starts with no shared cluster."""
    while _shared:
        internals.disown(_shared.popitem()[1])


os.register_at_fork(after_in_child=_leave_shared_to_parent)
