"""Waiting for a cluster, but never forever."""

from __future__ import annotations

import asyncio
import concurrent.futures
import time
from collections.abc import Collection, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, cast

from distributed import Client, KilledWorker

from tailrace.kernels.errors import ClusterError, TailraceError
from tailrace.pipeline.job.config import DEFAULT_TIMEOUT

_CHECK_SECONDS = 1.0
_POLL_SECONDS = 0.05


class Watch:
    def __init__(self, client: Client, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.client, self.timeout = client, timeout
        self.worker_count: int | None = None  # at the last check
        self._checked_at = self._served_at = time.monotonic()

    def fetch(self, futures: Any, direct: bool | None = None) -> Future[Any]:
        """Starts gathering. The result is the value, or else the error.

        To stop it, release the futures: cancelling it makes Dask log an error.
        """

        async def gathered() -> Any:
            try:
                return await self.client.gather(futures, direct=direct, asynchronous=True)
            except Exception as error:
                return error

        return self._started(gathered())

    def ending(self, future: Any) -> Future[Any]:
        """As `fetch`, but the value stays where it is, and the result is None or the error."""

        async def ended() -> Exception | None:
            try:
                while future.status != "finished":
                    error = await future.exception(asynchronous=True)
                    if future.status in ("error", "cancelled"):
                        return CancelledError() if error is None else cast(Exception, error)
            except Exception as error:
                return error
            return None

        return self._started(ended())

    def first(self, fetches: Collection[Future[Any]]) -> Future[Any]:
        while True:
            if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
                self.check()
            done, _ = concurrent.futures.wait(fetches, _CHECK_SECONDS, "FIRST_COMPLETED")
            if done:
                return next(fetch for fetch in fetches if fetch in done)

    def gather(self, futures: Any) -> Any:
        """Persisted tables, or what is made of them."""
        found = self.first([self.fetch(futures, direct=True)]).result()
        if isinstance(found, CancelledError | KilledWorker):
            self.check()
            raise lost_partition()
        if isinstance(found, Exception):
            raise as_ours(found)
        return found

    def check(self) -> None:
        workers, now = self.workers().values(), time.monotonic()
        if now - self._checked_at > 2 * _CHECK_SECONDS + self.timeout:
            self._served_at = now  # nobody was looking
        self._checked_at, self.worker_count = now, len(workers)
        if any(map(_is_serving, workers)):
            self._served_at = now
        elif now - self._served_at > self.timeout:
            state = "only workers paused for lack of memory" if workers else "no workers"
            raise ClusterError(f"the cluster has had {state} for {self.timeout:g} s")

    def workers(self) -> dict[str, Any]:
        client = self.client
        try:
            if client.status != "running" or client.scheduler is None:
                raise OSError("it has stopped, or the client was closed")
            found = client.sync(
                client.scheduler.identity, n_workers=-1, callback_timeout=self.timeout
            )
        except (OSError, RuntimeError) as error:
            cause = str(error) or f"no answer for {self.timeout:g} s"
            raise ClusterError(f"the connection to the scheduler was lost: {cause}") from None
        return dict(found["workers"])

    def known_workers(self) -> dict[str, Any]:
        """As `workers`, but with no round trip if the client's cluster keeps a list of them."""
        listed = getattr(self.client.cluster, "scheduler_info", {}).get("workers")
        return dict(listed) if listed else self.workers()

    def wait_for_workers(self, count: int = 1, without: Collection[str] = ()) -> None:
        """Until there are that many, and those addresses have left."""
        deadline = time.monotonic() + self.timeout
        while len(found := self.workers()) < count or found.keys() & without:
            if time.monotonic() > deadline:
                has = f"{len(found)} of {count} workers" if found else "no workers"
                raise ClusterError(f"after {self.timeout:g} s, the cluster has {has}")
            time.sleep(_POLL_SECONDS)

    def _started(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)


def lost_partition() -> ClusterError:
    return ClusterError(
        "a persisted partition was lost with its worker and cannot be made again; persist anew"
    )


def as_ours(error: BaseException) -> TailraceError:
    """Without the worker's frames."""
    if isinstance(error, TailraceError):
        return type(error)(str(error))
    return ClusterError(f"Dask could not run a task: {type(error).__name__}: {error}")


def _is_serving(worker: dict[str, Any]) -> bool:
    executing = worker["metrics"].get("task_counts", {}).get("executing")
    return worker["status"] == "running" or bool(executing)
