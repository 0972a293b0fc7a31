"""Choosing a run's executor. Dask is imported only once it has been chosen."""

from __future__ import annotations

import contextlib
import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.backends import announce_cpu, choose_backend
from tailrace.pipeline.cluster.address import ClientOrAddress, SchedulerAddress
from tailrace.pipeline.execute.executor import Executor
from tailrace.pipeline.execute.local import LocalExecutor
from tailrace.pipeline.execute.workers import WorkerInfo, default_worker_count
from tailrace.pipeline.job import config
from tailrace.pipeline.job.lean_imports import show_all_libraries
from tailrace.pipeline.job.verbosity import announce

if TYPE_CHECKING:
    from distributed import Client

MOST_LOCAL_QUERY_ROWS = 100_000_000
_announced: list[bool] = []  # a process says once that its queries run in it
_is_without_clusters = False


@contextlib.contextmanager
def for_job(
    settings: config.Cluster,
    client: Client | None,
    rows: int,
    name: str,
    performance_report: Path | None,
) -> Iterator[Executor]:
    """Gives the executor for one job over `rows` rows, and stops any cluster that it started."""
    require_no_client_if_local(settings, client)
    if _runs_here(settings, client):
        executor = _local(settings, rows)
        worker = executor.workers[0]
        announce(f"Backend: {worker.backend} ({worker.reason}), in this process")
        if unused := settings.dask_keys:
            announce(f"The local executor does not use cluster.{', cluster.'.join(unused)}")
        yield executor
        return
    show_all_libraries()
    from tailrace.pipeline.cluster import connection, performance
    from tailrace.pipeline.cluster.executor import DaskExecutor

    with (
        connection.connected(settings, client, rows) as connected,
        performance.recorded(connected.client, performance_report),
    ):
        yield DaskExecutor(connected, name)


def for_scan(
    settings: config.Cluster, client: ClientOrAddress | None
) -> tuple[Executor, ClientOrAddress | None]:
    """Returns the executor for a data set, and its Dask client if it has one.

    Without a `client`, Dask runs on the shared cluster, which lasts as long as the process.
    """
    executor: Executor
    if _runs_here(settings, client):
        executor, is_announced = _local(settings, sys.maxsize), False
    else:
        from tailrace.pipeline.cluster import connection, launch
        from tailrace.pipeline.cluster.executor import DaskExecutor

        if client is None or launch.is_shared(client):
            connected, is_announced = connection.shared_connection(settings.backend), True
            client = connected.client
        else:
            connected, is_announced = connection.connect(client, settings.backend), False
        executor = DaskExecutor(connected, "scan")
    worker = executor.workers[0]
    if settings.backend == "auto" and worker.backend == "cpu" and not is_announced:
        announce_cpu(worker.reason)
    return executor, client


def for_another_process(client: ClientOrAddress | None) -> SchedulerAddress | None:
    """Returns what a pickle keeps of a client. The shared cluster is each process's own affair."""
    if client is None:
        return None
    from tailrace.pipeline.cluster import connection, launch

    return None if launch.is_shared(client) else connection.address_of(client)


def for_query(settings: config.Cluster, rows: int) -> config.Cluster:
    """Chooses the executor for a query that names none.

    A small query runs in this process, since starting a cluster would take longer than the query.
    """
    launch = sys.modules.get("tailrace.pipeline.cluster.launch")
    if rows > MOST_LOCAL_QUERY_ROWS or (launch and launch.has_shared()):
        return settings
    if not _announced:
        _announced.append(True)
        announce(
            f"The query's tables have {rows:,} rows and no cluster is running, so it runs in this "
            'process; the executor "dask" would start one'
        )
    return settings.model_copy(update={"executor": "local"})


def without_new_cluster(settings: config.Cluster, client: ClientOrAddress | None) -> config.Cluster:
    """Settings that use a cluster which is already running, and otherwise this process."""
    launch = sys.modules.get("tailrace.pipeline.cluster.launch")
    if client is not None or (launch and launch.can_share(choose_backend(settings.backend)[0])):
        return settings
    return settings.model_copy(update={"executor": "local"})


def expected_workers(settings: config.Cluster, rows: int) -> tuple[Sequence[WorkerInfo], int]:
    """Returns the workers that a run would have, and their `spread`, without starting a cluster."""
    if settings.executor == "local":
        executor = _local(settings, rows)
        return executor.workers, executor.spread
    from tailrace.pipeline.cluster import connection

    workers = connection.expected_workers(settings, rows)
    return workers, len(workers)


def require_no_client_if_local(settings: config.Cluster, client: Client | None) -> None:
    if settings.executor == "local" and client is not None:
        raise UsageError("the local executor takes no client; leave out one or the other")


def _runs_here(settings: config.Cluster, client: ClientOrAddress | None) -> bool:
    """Whether the local executor was chosen, or must stand in for a cluster that cannot start."""
    global _is_without_clusters
    if settings.executor == "local":
        return True
    if client is not None or settings.scheduler:
        return False
    # The answer then stays, since partitions that were persisted here cannot move to a cluster.
    if not _is_without_clusters and (reason := _why_no_children()):
        _is_without_clusters = True
        announce(
            f"This process cannot start a cluster, since {reason}. Tailrace runs in the process "
            'itself, as with executor="local"'
        )
    return _is_without_clusters


def _why_no_children() -> str:
    """Says why Python would not let this process start others. It is empty if Python would."""
    process = multiprocessing.current_process()
    if process.daemon:
        return "it is daemonic, as the workers of a DataLoader or a Pool are"
    if getattr(process, "_inheriting", False):
        return "it is a new process that is still importing the main script"
    return ""


def _local(settings: config.Cluster, rows: int) -> LocalExecutor:
    backend, reason = choose_backend(settings.backend)
    return LocalExecutor(backend, reason, settings.workers or default_worker_count(backend, rows))
