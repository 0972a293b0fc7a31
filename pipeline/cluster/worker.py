"""What surrounds a task on a Dask worker: its threads, its metrics, and a restart after a fault."""

from __future__ import annotations

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import pyarrow as pa
from distributed import Future, get_worker, secede

from tailrace.kernels.errors import DeviceLostError, TailraceError
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.cores import Allowance, limit_cores, own_allowance
from tailrace.pipeline.cluster import internals, mailbox, summaries
from tailrace.pipeline.cluster.transport import Kept
from tailrace.pipeline.execute.recovery import require_sound
from tailrace.pipeline.execute.tasks import Summary, TaskResult, TaskSpec
from tailrace.pipeline.job.usage import Usage

_SENDING_SECONDS = 0.3
_PATIENCE_SECONDS = 20
_RESTART = "the worker has no nanny, so restart it yourself"


class WorkerRestarting(DeviceLostError):
    """The worker at `address` is about to end, so that its nanny starts one with a new context."""

    address = ""


def sealed(
    shares: Mapping[Allowance, int],
    function: Callable[..., TaskResult],
    spec: TaskSpec,
    arguments: Sequence[Any],
    reply_to: mailbox.Address | None,
) -> list[Any]:
    """Returns the arguments of `run_task`: one pickle of all but the futures, and then those.

    Dask would search each object for futures, and the scheduler would unpickle and pickle it again.
    """
    futures = [argument for argument in arguments if isinstance(argument, Future)]
    others = {k: each for k, each in enumerate(arguments) if not isinstance(each, Future)}
    return [internals.pickled((shares, function, spec, others, reply_to)), *futures]


def run_task(packet: bytes, *tables: Any) -> Summary | Kept:
    """Runs a `sealed` task on a worker. If it returns a table, its summary goes as an event."""
    shares, function, spec, others, reply_to = pickle.loads(packet)
    arguments = list(tables)
    for place, argument in others.items():
        arguments.insert(place, argument)
    worker = get_worker()
    # A worker that has joined since the shares were worked out takes the smallest.
    _size_threads(shares.get(own_allowance()) or min(shares.values()))
    _leave_if_ruined(worker, spec)
    try:
        result = function(spec, *arguments)
    except DeviceLostError as error:
        raise _after_fault(worker, str(error)) from None
    if result.writes:
        secede()  # the worker starts its next task on another thread
    try:
        summary, table = result.summary(), result.kept
    except TailraceError:
        # A later task's fault fails the downloads of this one, and that task must be heard first.
        _leave_if_ruined(worker, spec, after_seconds=_PATIENCE_SECONDS)
        raise
    if table is not None or (spec.is_last and summaries.is_only_a_few_rows(summary)):
        summaries.send(summary, reply_to)
    _record_metrics(summary.usage)
    return summary if table is None else Kept(table)


def _leave_if_ruined(worker: Any, spec: TaskSpec, after_seconds: float = 0) -> None:
    """If another task has ruined the device, this one ends with the worker, and so runs again."""
    try:
        require_sound(device_for(spec.work.backend))
    except DeviceLostError as error:
        if internals.has_nanny(worker):
            time.sleep(after_seconds)
            _exit_once_heard(worker, None)
        raise DeviceLostError(f"{error}; {_RESTART}") from None


def _size_threads(cores: int) -> None:
    limit_cores(cores)
    if pa.cpu_count() != cores:  # the nanny's OMP_NUM_THREADS has left it at 1
        pa.set_cpu_count(cores)


def _record_metrics(usage: Usage) -> None:
    for stage, seconds in usage.stages.items():
        if stage != "other":  # Dask has names of its own for the rest
            internals.record_metric(stage, seconds, "seconds")
    for (stage, name), spent in usage.kernels.items():
        internals.record_metric(f"{stage}: {name}", spent.seconds, "kernel seconds")
        internals.record_metric(f"{stage}: {name}", spent.length, "kernel length")


def _after_fault(worker: Any, message: str) -> DeviceLostError:
    """Makes the worker exit, since only a new process gets a new context. Its nanny restarts it."""
    if not internals.has_nanny(worker):
        return DeviceLostError(f"{message}\n{_RESTART}")
    # CuPy complains about every object that it can no longer destroy.
    sys.unraisablehook, sys.excepthook = (lambda _: None), (lambda *_: None)
    threading.Thread(target=_exit_once_heard, args=(worker, worker.get_current_task())).start()
    lost = WorkerRestarting(message)
    lost.address = worker.address
    return lost


def _exit_once_heard(worker: Any, key: Hashable) -> NoReturn:
    """Ends the process once the scheduler has that task's error, and all else the worker sent."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline and internals.has_more_to_send(worker, key):
        time.sleep(_SENDING_SECONDS / 10)
    time.sleep(_SENDING_SECONDS)
    os._exit(1)
