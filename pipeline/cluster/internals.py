"""Everything that Tailrace takes from Dask beyond its documented interface, with the reason.

No other module touches these. They are tested with the releases of `distributed` that
pyproject.toml allows; run the tests on a newer one before raising its upper bound.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import importlib.util
import multiprocessing.util
import os
import shutil
import signal
import uuid
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import distributed.protocol.pickle
import distributed.utils
from distributed import Client, Status, performance_report
from distributed.comm import inproc
from distributed.comm.registry import backends
from distributed.metrics import context_meter
from tornado import web

# The client


def on_event_loop(client: Client, work: Coroutine[Any, Any, Any]) -> Future[Any]:
    """Runs a coroutine on the client's loop.

    `Client.sync` would block, and `wait` cannot wake for an event or look at a future's error.
    """
    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)


def pickled(item: object) -> bytes:
    """Pickles as Dask does a task: with `pickle` where that will do, and else with cloudpickle."""
    packet: bytes = distributed.protocol.pickle.dumps(item)
    return packet


def ask_for_workers(client: Client, timeout: float) -> dict[str, Any]:
    """Replaces `Client.scheduler_info`, which has no timeout and hides a lost scheduler."""
    if client.status != "running" or client.scheduler is None:
        raise OSError("it has stopped, or the client was closed")
    found = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=timeout)
    return dict(found["workers"])


def ask_for_holders(client: Client, keys: list[Any], timeout: float) -> dict[Any, list[str]]:
    """Replaces `Client.who_has`, which has no timeout."""
    if client.scheduler is None:
        raise OSError("it has stopped, or the client was closed")
    return dict(client.sync(client.scheduler.who_has, keys=keys, callback_timeout=timeout))


def listed_workers(client: Client) -> dict[str, Any]:
    """Returns the workers that a cluster object in this process knows, saving a round trip."""
    return dict(getattr(client.cluster, "scheduler_info", {}).get("workers") or {})


def is_encrypted(client: Client) -> bool:
    """Whether the client reaches its scheduler through TLS."""
    return getattr(client.scheduler, "address", "").startswith(("tls:", "wss:"))


def scheduler_stream(client: Client) -> Any:
    """Returns the client's stream. A new one is the only sign that the client has reconnected."""
    return client.scheduler_comm


async def lift_restriction(client: Client, key: Hashable) -> None:
    """Lets any worker make that result again. A restriction would outlive its worker."""
    scheduler: Any = client.scheduler
    with contextlib.suppress(KeyError):  # the result was dropped meanwhile
        await scheduler.set_restrictions(worker={key: None})


def write_performance_report(recording: performance_report, client: Client, path: str) -> None:
    """Ends a recording. Its own `__exit__` embeds the caller's source, and takes no file name."""
    recording.filename = path
    client.sync(recording.__aexit__, None, None, None, code="")


# A child process

_UUID_LENGTH = 36
_CLOCK_SEQUENCES = 1 << 14


def is_inherited(client: Client) -> bool:
    """Whether the client was made before a fork, and so has no thread to run its event loop.

    Its only trace of its process is in its id: a UUID with the pid as its clock sequence.
    """
    return uuid.UUID(client.id[-_UUID_LENGTH:]).clock_seq != os.getpid() % _CLOCK_SEQUENCES


def disown(client: Client) -> None:
    """Marks an inherited client and its cluster as closed. Closing them would wait for the loop."""
    client.status = "closed"
    if client.cluster is not None:
        client.cluster.status = Status.closed


def call_at_exit(close: Callable[[], object]) -> None:
    """Closes a client or a cluster when this process ends, even if it is a child.

    Python ends a child's own children before it runs `atexit`, if it does so at all. Nannies would
    take that for a death, and start new workers.
    """
    atexit.register(close)
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, close, exitpriority=0)


def revive_offloading() -> None:
    """Replaces the pool in which Dask serializes large messages, if a fork has lost its thread."""
    if not all(thread.is_alive() for thread in distributed.utils._offload_executor._threads):
        distributed.utils._offload_executor = ThreadPoolExecutor(1, "Dask-Offload")


# A cluster that we started

# A nanny sets these in our environment too, beside those that Dask's configuration lists.
NANNY_VARIABLES = ("PYTHONHASHSEED", "__DASK_PARENT_PID")
# A nanny drops its queues when its worker dies, and another thread then frees their semaphores. If
# this process exits meanwhile, Python reports a leak. Those kept here are freed by the exit itself.
_kept_queues: list[object] = []


class _Queues(inproc.InProcBackend):
    """Dask's `inproc://` under another name, since Dask's own looks up the host's outer address."""

    scheme, manager = "tailrace-inproc", inproc.Manager()
    manager._ip = "127.0.0.1"

    def get_listener(self, loc: str, handle_comm: Any, deserialize: bool, **_: Any) -> Any:
        listener = inproc.InProcListener(loc, handle_comm, deserialize)
        listener.manager = self.manager
        return listener


class InProcessClient(Client):
    """A client whose stream to a scheduler in this process is a pair of queues, not a socket.

    A plain `Client` of the queues would give them as the scheduler's address too. But a pickled
    data set takes that address to other processes, so this one keeps the socket's.
    """

    def __init__(self, cluster: Any, **options: Any) -> None:
        backends.setdefault(_Queues.scheme, _Queues())
        self._queues = f"{_Queues.scheme}://{_Queues.manager.new_address()}"
        cluster.sync(cluster.scheduler.listen, self._queues)
        Client.__init__(self, cluster, **options)

    async def _ensure_connected(self, timeout: float | None = None) -> None:
        # Once the client is closed, which can also happen during the wait, `scheduler` is None.
        usual = self.scheduler
        self.scheduler = usual and self.rpc(self._queues)
        try:
            await Client._ensure_connected(self, timeout)
        finally:
            self.scheduler = self.scheduler and usual


def load_dashboard_on_first_visit(scheduler: Any) -> None:
    """Serves the dashboard of a scheduler that has `dashboard=False`, once someone visits it.

    Importing Bokeh takes half a second, and nobody opens the dashboard of most runs.
    """
    applications = scheduler.http_application.applications

    class Loader(web.Application):
        def find_handler(self, request: Any, **options: Any) -> Any:
            from distributed.dashboard.scheduler import connect

            applications.remove(self)
            connect(scheduler.http_application, scheduler.http_server, scheduler)
            return scheduler.http_application.find_handler(request, **options)

    applications.append(Loader())


def keep_fork_server_imports() -> None:
    """Keeps Dask from importing pandas and more as preloads for a running fork server."""
    distributed.utils._forkserver_preload_set = True


def around_restarts(nanny: Any, context: Callable[[], AbstractContextManager[None]]) -> None:
    """Enters `context` whenever the nanny starts a process, for which Dask has no hook."""
    instantiate = nanny.instantiate

    async def surrounded(*arguments: Any, **options: Any) -> Any:
        with context():
            return await instantiate(*arguments, **options)

    nanny.instantiate = surrounded


def kill_workers(cluster: Any, nannies: list[Any]) -> None:
    """Ends a cluster without asking its workers, which Dask has no call for.

    Closing one takes half a second, and never ends if a worker was killed while it started.
    """
    cluster.status = Status.closed
    for nanny in nannies:
        nanny.status = Status.closed  # so that it starts no other
        folder = nanny.worker_dir
        for queue in ("init_result_q", "child_stop_q"):  # it has none until it starts a worker
            _kept_queues.append(getattr(nanny.process, queue, None))
        if pid := nanny.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
            Path(f"{folder}.dirlock").unlink(missing_ok=True)


def has_open_nannies(cluster: Any) -> bool:
    """Whether any nanny still runs.

    The scheduler cannot tell a restarting worker from a lost one.
    """
    ended = Status.closing, Status.closed, Status.failed
    return any(nanny.status not in ended for nanny in list(cluster.workers.values()))


# A worker


def has_nanny(worker: Any) -> bool:
    """Whether a nanny will start the worker again if it exits."""
    return bool(worker.nanny)


def has_more_to_send(worker: Any, key: Hashable) -> bool:
    """Whether the news of that task's end has yet to leave. Dask cannot flush it before an exit."""
    is_running = getattr(worker.state.tasks.get(key), "state", None) == "executing"
    return bool(is_running or worker.batched_stream.buffer)


def spill_limit(worker: Any) -> int | None:
    """Returns dask-cuda's `device_memory_limit`, which it keeps only as this buffer's size."""
    limit: int | None = getattr(getattr(worker.data, "device_buffer", None), "n", None)
    return limit


def register_device_test(kind: type, is_on_device: Callable[[Any], bool]) -> None:
    """Tells dask-cuda which results to spill. By itself it knows only CuPy's and cuDF's."""
    if importlib.util.find_spec("dask_cuda"):
        from dask_cuda.is_device_object import is_device_object

        is_device_object.register(kind, is_on_device)


def held_table(worker: Any, key: Hashable) -> Any:
    """Returns a result that the worker holds, or None. A task would queue behind running ones."""
    return worker.data.get(key)


def record_metric(label: str, value: float, unit: str) -> None:
    """Adds to the dashboard's fine performance metrics, which Dask calls experimental."""
    context_meter.digest_metric(label, value, unit)
