"""Waiting for a cluster, but never forever."""

from __future__ import annotations

import concurrent.futures
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, cast

from distributed import Client, KilledWorker

from tailrace.kernels.errors import ClusterError, TailraceError
from tailrace.pipeline.cluster import internals
from tailrace.pipeline.job.config import DEFAULT_TIMEOUT

_CHECK_SECONDS = 1.0
_POLL_SECONDS = 0.05
_INSTEAD_OF_FORKING = (
    "With a DataLoader, set num_workers=0, or use the data set's loader(), which needs no workers. "
    'Otherwise start the process with the "spawn" method and pass it the data set'
)


class Watch:
    """Waits for a cluster's futures, and checks on its workers about once a second meanwhile.

    It raises a ClusterError once no worker has been able to run tasks for `timeout` seconds.
    """

    def __init__(
        self, client: Client, timeout: float = DEFAULT_TIMEOUT, addresses: Iterable[str] = ()
    ) -> None:
        self.client, self.timeout, self._process = client, timeout, os.getpid()
        # The workers at the last look, and those of them that were not paused.
        self.present = self.serving = frozenset(addresses)
        self._checked_at = self._served_at = time.monotonic()

    def require_own_process(self) -> None:
        """Raises in a fork of the process that began the run, where nothing would ever answer."""
        if self._process != os.getpid():
            raise ClusterError(
                "this process was forked from one that had begun this run on a cluster, so it "
                f"cannot go on with it. {_INSTEAD_OF_FORKING}"
            )

    def fetch(
        self, futures: Any, direct: bool | None = None, unless: Future[None] | None = None
    ) -> Future[Any]:
        """Starts gathering. The result is the value, or else the error.

        If `unless` is done by the time that a lone task ends, the result is None instead.
        To stop it, release the futures: cancelling it makes Dask log an error.
        """

        async def gathered() -> Any:
            try:
                if unless:
                    await futures.exception(asynchronous=True)
                    if unless.done():
                        return None
                return await self.client.gather(futures, direct=direct, asynchronous=True)
            except Exception as error:
                return error

        return internals.on_event_loop(self.client, gathered())

    def ending(self, future: Any, unpins: bool = False) -> Future[Any]:
        """Starts waiting for a task, without fetching its value. The result is None or an error."""

        async def ended() -> Exception | None:
            try:
                while True:
                    error = await future.exception(asynchronous=True)
                    if future.status in ("error", "cancelled"):
                        return CancelledError() if error is None else cast(Exception, error)
                    if unpins and future.status == "finished":
                        await internals.lift_restriction(self.client, future.key)
                    if future.status == "finished":  # unless its worker has died meanwhile
                        return None
            except Exception as error:
                return error

        return internals.on_event_loop(self.client, ended())

    def wait(self, fetches: Collection[Future[Any]]) -> Future[Any] | None:
        """Returns the first that is done, or None if a second has passed."""
        self.require_own_process()
        self.check_if_due()
        done, _ = concurrent.futures.wait(fetches, _CHECK_SECONDS, "FIRST_COMPLETED")
        return next((fetch for fetch in fetches if fetch in done), None)

    def result(self, fetch: Future[Any]) -> Any:
        while not self.wait([fetch]):
            pass
        return fetch.result()

    def gather(self, futures: Any) -> Any:
        """Waits for persisted tables, and returns them."""
        found = self.result(self.fetch(futures, direct=True))
        if isinstance(found, CancelledError | KilledWorker):
            self.check()
            raise _lost_partition()
        if isinstance(found, Exception):
            raise as_ours(found)
        return found

    def holders(self, futures: Sequence[Any]) -> Mapping[Any, Sequence[str]]:
        """Returns the workers that hold each future's result, by its key."""
        self.require_own_process()
        try:
            return internals.ask_for_holders(self.client, [f.key for f in futures], self.timeout)
        except (OSError, RuntimeError) as error:
            raise self._disconnected(error) from None

    def check_if_due(self) -> None:
        if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
            self.check()

    def check(self) -> None:
        workers, now = self.workers(), time.monotonic()
        if now - self._checked_at > 2 * _CHECK_SECONDS + self.timeout:
            self._served_at = now  # nobody was looking
        self._checked_at = now
        if self.serving:
            self._served_at = now
        elif now - self._served_at > self.timeout:
            state = "only workers paused for lack of memory" if workers else "no workers"
            raise ClusterError(f"the cluster has had {state} for {self.timeout:g} s")

    def workers(self) -> dict[str, Any]:
        """Asks the scheduler what it knows of each worker, by address."""
        self.require_own_process()
        try:
            found = internals.ask_for_workers(self.client, self.timeout)
        except (OSError, RuntimeError) as error:
            raise self._disconnected(error) from None
        self.present = frozenset(found)
        self.serving = frozenset(address for address in found if _is_serving(found[address]))
        return found

    def wait_for_workers(self, count: int = 1, without: Collection[str] = ()) -> None:
        """Waits until there are `count` workers, and those of `without` have left."""
        deadline = time.monotonic() + self.timeout
        while len(found := self.workers()) < count or found.keys() & without:
            if time.monotonic() > deadline:
                has = f"{len(found)} of {count} workers" if found else "no workers"
                raise ClusterError(f"after {self.timeout:g} s, the cluster has {has}")
            time.sleep(_POLL_SECONDS)

    def _disconnected(self, error: Exception) -> ClusterError:
        cause = str(error) or f"no answer for {self.timeout:g} s"
        return ClusterError(f"the connection to the scheduler was lost: {cause}")


def require_held(futures: Iterable[Any]) -> None:
    for future in futures:
        require_own(future)
        if future.status in ("cancelled", "error"):
            raise _lost_partition()


def require_own(future: Any) -> None:
    """Raises for a persisted table that a fork has inherited, since its client does not work."""
    if internals.is_inherited(future.client):
        raise ClusterError(
            "this process was forked from the one that persisted these rows on a cluster, so it "
            f"cannot reach them. {_INSTEAD_OF_FORKING}"
        )


def as_ours(error: BaseException) -> TailraceError:
    """Returns the error as a TailraceError, without the worker's frames."""
    if isinstance(error, TailraceError):
        return type(error)(str(error))
    return ClusterError(f"Dask could not run a task: {type(error).__name__}: {error}")


def _lost_partition() -> ClusterError:
    return ClusterError(
        "a persisted partition was lost with its worker and cannot be made again; persist anew"
    )


def _is_serving(worker: dict[str, Any]) -> bool:
    executing = worker["metrics"].get("task_counts", {}).get("executing")
    return worker["status"] == "running" or bool(executing)
