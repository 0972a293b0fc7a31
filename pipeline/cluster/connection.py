"""Finding or starting a run's cluster, and checking its workers before they get any work."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import threading
import weakref
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import dask.config
from dask.utils import parse_timedelta
from distributed import Client

import tailrace
from tailrace.kernels.errors import ClusterError, DeviceError, TailraceError, UsageError
from tailrace.kernels.runtime.backends import choose_backend, device_for
from tailrace.kernels.runtime.cores import Allowance, fair_shares, own_allowance
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.cluster import internals, launch, summaries
from tailrace.pipeline.cluster.address import ClientOrAddress, SchedulerAddress
from tailrace.pipeline.cluster.watch import Watch
from tailrace.pipeline.execute.workers import WorkerInfo, describe_worker
from tailrace.pipeline.job import config
from tailrace.pipeline.job.config import DEFAULT_TIMEOUT
from tailrace.pipeline.job.verbosity import announce

_ATTEMPTS = 3
_GRACE_SECONDS = 2

_checked_schedulers: weakref.WeakSet[Client] = weakref.WeakSet()
# For each client: which workers it had when they were last asked, and their answers.
_checked_workers: MutableMapping[Client, tuple[object, dict[str, Answer]]] = (
    weakref.WeakKeyDictionary()
)
# The clients that this process has made for unpickled data sets, or in place of inherited clients.
_reconnected: dict[SchedulerAddress, Client] = {}
# A pickle that is loaded in the process that made it uses the original client again.
_originals: MutableMapping[SchedulerAddress, Client] = weakref.WeakValueDictionary()
_reconnecting = freed_by_fork(threading.Lock())


class Answer(NamedTuple):
    """What a worker says when it is checked."""

    info: WorkerInfo
    allowance: Allowance
    process: tuple[str, int]  # its host and pid, since several workers can be threads of one


class Connection(NamedTuple):
    """A client whose workers are all fit for a run."""

    client: Client
    answers: Mapping[str, Answer]  # each worker's answer, by its address
    timeout: float = DEFAULT_TIMEOUT
    reason: str = ""  # why the backend was chosen, if this process chose it

    @property
    def workers(self) -> list[WorkerInfo]:
        infos = (answer.info for answer in self.answers.values())
        return [info._replace(reason=self.reason or info.reason) for info in infos]

    @property
    def shares(self) -> dict[Allowance, int]:
        """How many cores each worker should use."""
        by_process = {answer.process: answer.allowance for answer in self.answers.values()}
        return fair_shares(by_process.values())

    def watch(self) -> Watch:
        return Watch(self.client, self.timeout, self.answers)


@contextlib.contextmanager
def connected(settings: config.Cluster, client: Client | None, rows: int) -> Iterator[Connection]:
    """Connects to `client`, or to the settings' scheduler, or to a new cluster for `rows` rows."""
    timeout = settings.timeout
    if client is not None:
        yield _announced(connect(client, settings.backend, timeout))
    elif settings.scheduler:
        with _scheduler_client(settings.scheduler, timeout, "cluster.scheduler") as own:
            connection = connect(own, settings.backend, timeout, settings.workers or 1)
            try:
                yield _announced(connection)
            finally:
                _leave(connection)
    else:
        backend, reason = choose_backend(settings.backend)
        count = launch.worker_count(backend, settings.workers, rows)
        launch.announce_workers(backend, reason, count)
        options = launch.local_options(settings, backend)
        address = settings.dashboard_address
        with launch.local_client(
            backend == "cuda", count, address, for_one_run=True, **options
        ) as own:
            announce(f"Dashboard: {own.dashboard_link}")
            yield _own_connection(own, backend, reason, timeout)


def connect(
    given: ClientOrAddress, backend: str, timeout: float = DEFAULT_TIMEOUT, count: int = 1
) -> Connection:
    """Builds every worker's backend, and raises if any is unfit. No worker is asked twice."""
    client = _usable(given, timeout)
    watch = Watch(client, timeout)
    if client not in _checked_schedulers or client.status != "running":
        watch.wait_for_workers(count)
        _check_scheduler(client)
    # A worker's folder is new with each start, so it tells a restarted worker from the old one.
    present = internals.listed_workers(client) or watch.workers()
    census = backend, [(address, found["local_directory"]) for address, found in present.items()]
    if (last := _checked_workers.get(client)) and last[0] == census:
        return Connection(client, last[1], timeout)
    answers = _started_workers(watch, backend)
    if problems := _problems(client, answers):
        lines = "".join(f"\n  {address}: {problem}" for address, problem in problems.items())
        raise ClusterError(f"{len(problems)} of {len(answers)} workers cannot run the job:{lines}")
    # Without a nanny to restart it, a worker can be left with an unusable device.
    if present.keys() == answers.keys() and all(found["nanny"] for found in present.values()):
        _checked_workers[client] = census, answers
    return Connection(client, answers, timeout)


def shared_connection(requested: str) -> Connection:
    """Connects to the cluster that lasts as long as this process, starting it if need be."""
    backend, reason = choose_backend(requested)
    return _own_connection(launch.shared_client(backend, reason), backend, reason)


def address_of(client: ClientOrAddress) -> SchedulerAddress:
    """Returns what another process needs to reach the client's cluster."""
    if isinstance(client, SchedulerAddress):
        return client
    if not isinstance(client, Client):
        raise UsageError(f"client must be a distributed.Client; got {type(client).__name__}")
    if client.scheduler is None:
        raise ClusterError("the client is closed, so no other process can reach its cluster")
    scheduler = SchedulerAddress(str(client.scheduler.address))
    _originals[scheduler] = client
    return scheduler


def expected_workers(settings: config.Cluster, rows: int) -> Sequence[WorkerInfo]:
    """Returns the workers that a run would have, without starting a cluster or a CUDA context."""
    if settings.scheduler:
        with connected(settings, None, rows) as connection:
            return connection.workers
    backend, reason = choose_backend(settings.backend)
    device = device_for(backend) if backend == "cuda" else None
    name, memory = (device.name, device.total_memory) if device else ("CPU", None)
    count = launch.worker_count(backend, settings.workers, rows)
    return [WorkerInfo(backend, reason, name, memory)] * count


def start_backend(requested: str, version: str, dask_worker: Any) -> Answer:
    """Runs on each worker, to check its version and build its device."""
    if version != tailrace.__version__:
        raise ClusterError("its version differs")
    info = describe_worker(*choose_backend(requested))
    if device := device_for(info.backend):
        # A worker with a nanny is restarted by its first task.
        if not internals.has_nanny(dask_worker) and (fault := device.fault()):
            raise DeviceError(f"its device is unusable ({fault}); restart it")
        info = info._replace(spill_limit=internals.spill_limit(dask_worker))
    return Answer(info, own_allowance(), (os.uname().nodename, os.getpid()))


def _usable(given: ClientOrAddress, timeout: float) -> Client:
    """Returns the client if it is this process's own, or else a lasting one for its scheduler."""
    internals.revive_offloading()
    if isinstance(given, Client) and not internals.is_inherited(given):
        return given
    scheduler = address_of(given)
    original = _originals.get(scheduler)
    if original and original.status == "running" and not internals.is_inherited(original):
        return original
    with _reconnecting:
        if scheduler not in _reconnected or _reconnected[scheduler].status != "running":
            whose = "the client that was given in another process"
            _reconnected[scheduler] = _scheduler_client(scheduler.address, timeout, whose)
            internals.call_at_exit(_reconnected[scheduler].close)
        return _reconnected[scheduler]


def _own_connection(
    client: Client, backend: str, reason: str, timeout: float = DEFAULT_TIMEOUT
) -> Connection:
    """Connects to a cluster that we started on this machine, whose scheduler needs no check."""
    _checked_schedulers.add(client)
    return connect(client, backend, timeout)._replace(reason=reason)


def _problems(client: Client, answers: Mapping[str, Any]) -> dict[str, str]:
    """Says why each unfit worker is unfit, by its address."""
    problems = {
        address: _diagnosis(client, address, answer)
        for address, answer in answers.items()
        if not isinstance(answer, Answer)
    }
    if problems or len({answer.info.backend for answer in answers.values()}) == 1:
        return problems
    return {
        address: f"it has no usable GPU, but others have ({answer.info.reason})"
        for address, answer in answers.items()
        if answer.info.backend == "cpu"
    }


def _started_workers(watch: Watch, backend: str) -> dict[str, Any]:
    for _ in range(_ATTEMPTS):
        try:
            answers: dict[str, Any] = watch.client.run(
                start_backend, backend, tailrace.__version__, on_error="return"
            )
        except OSError as error:
            raise ClusterError(f"the connection to the scheduler was lost: {error}") from None
        dying = [address for address, found in answers.items() if isinstance(found, OSError)]
        if answers and not dying:
            return answers
        watch.wait_for_workers(without=dying)
    raise ClusterError("the cluster's workers keep dying as they start")


def _diagnosis(client: Client, address: str, error: Exception) -> str:
    """Explains a worker's error. It uses only the standard library, which is surely there."""
    asked = pkgutil.resolve_name, "tailrace:__version__"
    version = client.run(*asked, workers=[address], on_error="return")[address]
    return _version_problem(version) or (
        str(error) if isinstance(error, TailraceError) else f"{type(error).__name__}: {error}"
    )


def _check_scheduler(client: Client) -> None:
    """The scheduler imports our tasks' function too, so it needs the same release."""
    try:
        version = client.run_on_scheduler(pkgutil.resolve_name, "tailrace:__version__")
    except (AttributeError, ImportError) as error:
        version = error
    if problem := _version_problem(version):
        raise ClusterError(f"the scheduler cannot run the job: {problem}")
    _checked_schedulers.add(client)


def _version_problem(version: object) -> str:
    if isinstance(version, Exception):
        return f"Tailrace is not installed there ({version})"
    if version != tailrace.__version__:
        return f"it has Tailrace {version}, and this process has {tailrace.__version__}"
    return ""


def _scheduler_client(address: str, timeout: float, origin: str) -> Client:
    """Makes a new client. `origin` tells the user where the address came from."""
    internals.revive_offloading()
    patience = min(timeout, parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
    connecting: Future[Client] = Future()

    def start() -> None:
        try:
            connecting.set_result(Client(address, timeout=patience, set_as_default=False))
        except Exception as error:
            connecting.set_exception(error)

    # Dask's timeout does not cover a peer that accepts the connection and then says nothing.
    threading.Thread(target=start, daemon=True).start()
    try:
        return connecting.result(patience + _GRACE_SECONDS)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = f"{error}; {error.__cause__}" if error.__cause__ else str(error) or "no answer"
        where = f"{origin}: cannot connect to {address}"
        raise ClusterError(without_secrets(f"{where}: {cause}")) from None


def _announced(connection: Connection) -> Connection:
    first = connection.workers[0]
    launch.announce_workers(first.backend, first.reason, len(connection.workers))
    announce(f"Dashboard: {connection.client.dashboard_link}")
    return connection


def _leave(connection: Connection) -> None:
    """Gives the pools' memory back to the cluster's other users."""
    client, backend = connection.client, connection.workers[0].backend
    summaries.stop_listening(client)
    if backend == "cuda" and client.status == "running":
        with contextlib.suppress(OSError):
            client.run(_release_memory, on_error="ignore", callback_timeout=connection.timeout)


def _release_memory() -> None:
    tailrace.device("cuda").release_memory()


def _leave_reconnected_to_parent() -> None:
    while _reconnected:
        internals.disown(_reconnected.popitem()[1])


os.register_at_fork(after_in_child=_leave_reconnected_to_parent)
