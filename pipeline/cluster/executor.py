"""The executor that runs tasks on a Dask cluster. A handle is a Dask future.

Dask places most tasks. But it takes a large group with few inputs for the start of a graph, and
spreads it without regard to where those inputs are. Idle workers also steal the tasks of busy ones.
So a task on a table that a worker holds is pinned to that worker, for as long as it runs. A task
that has a side is pinned to the idlest worker, or Dask would run all such tasks where the side is.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import uuid
import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa
from dask.base import annotate, get_annotations
from distributed import KilledWorker, span

from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import ClusterError
from tailrace.pipeline.cluster import internals, mailbox, summaries
from tailrace.pipeline.cluster.connection import Connection
from tailrace.pipeline.cluster.gather import gather
from tailrace.pipeline.cluster.transport import Kept
from tailrace.pipeline.cluster.watch import as_ours, require_held, require_own
from tailrace.pipeline.cluster.worker import WorkerRestarting, run_task, sealed
from tailrace.pipeline.execute.executor import (
    Call,
    Ending,
    Executor,
    Interrupted,
    Restarted,
    Submitted,
)
from tailrace.pipeline.inputs.source import Handle

_PUT_ATTEMPTS = 3


@dataclass(eq=False, kw_only=True)
class _Attempt(Submitted):
    future: Any  # Dask's future of the table if the task keeps one, and otherwise of the summary
    slot: summaries.Slot | None
    ended: Future[Any]  # it gives the error, the summary, or None if the summary is in the slot
    pinned_to: str | None


class DaskExecutor(Executor):
    """Runs one run's tasks on a cluster. `name` is the run's span on the dashboard."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.workers = connection.workers
        self._client, self._shares = connection.client, connection.shares
        self._watch = connection.watch()
        # Whoever asks for TLS expects every result to go through it.
        self._may_post = not internals.is_encrypted(self._client)
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        self._holders: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
        # For each side, its copies by the address of their worker.
        self._copies: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._loads: Counter[str | None] = Counter()  # how many pinned tasks each worker has
        # Keys must be unique, or Dask would answer a new task with a result that it still holds.
        self._token, self._serials = uuid.uuid4().hex[:8], itertools.count()
        with span("tailrace", re.sub(r"[^\w.-]", "_", name)):
            self._annotations = get_annotations()

    @property
    def worker_count(self) -> int:
        return len(self._watch.present) or len(self.workers)

    def holders(self, handles: Sequence[Handle]) -> list[str | None]:
        for future in handles:
            require_own(future)
        serving = self._watch.serving
        if len(serving) < 2:
            return [None] * len(handles)
        if unknown := [future for future in handles if self._holders.get(future) not in serving]:
            places = self._watch.holders(unknown)
            for future in unknown:
                found = (address for address in places.get(future.key, ()) if address in serving)
                self._holders[future] = next(found, None)
        return [self._holders[future] for future in handles]

    def is_lost(self, handle: Handle) -> bool:
        return handle.status in ("cancelled", "error")

    def submit(self, call: Call) -> Submitted:
        client, watch, pinned_to = self._client, self._watch, None
        watch.require_own_process()
        if client.status != "running":
            watch.check()
        if call.near is not None:
            require_held([call.near])
            (pinned_to,) = self.holders([call.near])
        elif call.is_spread:
            pinned_to = self._idlest()
        key = f"{call.label}-{self._token}", next(self._serials)
        keeps = call.spec.sink.keeps
        slot = summaries.expect(client, key) if keeps or call.spec.is_last else None
        # A summary comes before Dask has stored the result. It is enough if nobody needs to ask
        # which worker has that.
        ends_early = call.can_end_early and (len(watch.present) == 1 or not keeps)
        reply_to = mailbox.address_for(slot) if slot and ends_early and self._may_post else None
        with annotate(**self._annotations):
            sides = call.arguments[: len(call.spec.side_names)] if pinned_to else ()
            copies = [self._own_copy(side, cast(str, pinned_to)) for side in sides]
            arguments = [*copies, *call.arguments[len(sides) :]]
            future = client.submit(
                run_task,
                *sealed(self._shares, call.function, call.spec, arguments, reply_to),
                key=key,
                priority=int(call.is_urgent),
                workers=pinned_to and [pinned_to],
            )
        self._futures.add(future)
        self._loads[pinned_to] += 1
        if keeps:
            ended = watch.ending(future, unpins=bool(pinned_to))
        else:
            ended = watch.fetch(future, unless=slot.filled if slot else None)
        if slot and ends_early:
            ended = _first_of(ended, slot.filled)
        return _Attempt(call, future=future, slot=slot, ended=ended, pinned_to=pinned_to)

    def first(self, running: Collection[Submitted]) -> tuple[Submitted, Ending]:
        attempts = {each.ended: each for each in cast(Collection[_Attempt], running)}
        while not (ended := self._watch.wait(attempts)):
            for attempt in attempts.values():
                if attempt.pinned_to and attempt.pinned_to not in self._watch.serving:
                    return attempt, self._withdraw(attempt)
        attempt = attempts[ended]
        self._loads[attempt.pinned_to] -= 1
        return attempt, self._ending(attempt, ended.result())

    def put(self, table: Table) -> Handle:
        self._watch.require_own_process()
        for _ in range(_PUT_ATTEMPTS):
            idlest = self._idlest()
            try:
                # It goes straight to a worker. As a task's argument it would pass the scheduler.
                (future,) = self._client.scatter(
                    [Kept(table)], idlest and [idlest], hash=False, direct=True
                )
            except (OSError, ValueError):  # its worker died meanwhile
                self._watch.wait_for_workers()
            else:
                self._holders[future] = idlest
                return future
        raise ClusterError("no worker could be sent a batch of the table")

    def fetch(self, handles: Sequence[Handle], schema: pa.Schema) -> Table:
        require_held(handles)
        return gather(self._watch, self.workers[0].backend, handles, schema)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._watch.check_if_due()
        self._futures = futures = weakref.WeakSet[Any]()
        try:
            yield
        except BaseException:
            # Whoever keeps the error keeps its frames, and so would keep the workers' memory.
            for future in list(futures):
                future.release()
            raise

    def _idlest(self) -> str | None:
        serving = self._watch.serving
        return min(serving, key=self._loads.__getitem__) if len(serving) > 1 else None

    def _own_copy(self, side: Handle, address: str) -> Handle:
        """Returns a copy of the side, under a key that only that worker has.

        Dask drops a second copy of a key whenever no task waits for it, and then sends it again.
        """
        copies = self._copies.setdefault(side, {})
        if address not in copies or self.is_lost(copies[address]):
            key = f"side-{self._token}", next(self._serials)
            copy = copies[address] = self._client.submit(Kept, side, key=key, workers=[address])
            self._futures.add(copy)
            self._watch.ending(copy, unpins=True)
            # That wait holds the copy, and never ends if the worker dies before it has made one.
            weakref.finalize(side, copy.release).atexit = False
        return copies[address]

    def _withdraw(self, attempt: _Attempt) -> Interrupted:
        """Drops a task that is pinned to a dead or paused worker, or Dask would wait forever."""
        attempt.future.release()
        self._loads[attempt.pinned_to] -= 1
        if attempt.pinned_to in self._watch.present:
            return Interrupted("its worker is paused for lack of memory", deaths=0)
        return Interrupted("a worker died", deaths=1)

    def _ending(self, attempt: _Attempt, found: Any) -> Ending:
        if not isinstance(found, BaseException):
            if found is not None:
                return cast(Ending, found)
            assert attempt.slot
            if attempt.call.spec.sink.keeps:
                attempt.table = attempt.future
            return attempt.slot.summary()
        attempt.future.release()  # Dask keeps the error, whose frames would keep the future
        if isinstance(found, WorkerRestarting):
            self._watch.wait_for_workers(without=[found.address])
            return Restarted(str(found))
        if not isinstance(found, CancelledError | KilledWorker):
            return as_ours(found)
        self._watch.check()  # losing the scheduler cancels futures too
        if isinstance(found, KilledWorker):
            is_own = found.task == attempt.future.key
            return Interrupted("a worker died", found.allowed_failures + 1, is_own)
        return Interrupted("a worker died", deaths=1, may_have_run=False)


def _first_of(*futures: Future[Any]) -> Future[Any]:
    first: Future[Any] = Future()

    def settle(done: Future[Any]) -> None:
        with contextlib.suppress(InvalidStateError):
            first.set_result(CancelledError() if done.cancelled() else done.result())

    for future in futures:
        future.add_done_callback(settle)
    return first
