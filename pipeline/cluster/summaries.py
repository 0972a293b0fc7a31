"""How the driver gets the summary of a task that keeps its table, or that ends a reduction.

It travels as one of Dask's events, on the same streams as the news that the task has ended and just
ahead of it. Fetching it would take two more round trips, and beside a kept table another task.
If the run can go on without that news, the worker first posts a copy to the driver's `mailbox`.
"""

from __future__ import annotations

import contextlib
import pickle
import threading
import weakref
import zlib
from collections.abc import Hashable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from distributed import Client, get_worker

from tailrace.kernels.errors import ClusterError
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.pipeline.cluster import internals, mailbox
from tailrace.pipeline.execute.tasks import Summary

# All clients share one topic, since the scheduler keeps each topic's last thousand events forever.
_TOPIC = "tailrace-summaries"
_MOST_ROW_BYTES = 16 << 10


class Slot:
    """Where one task's summary arrives. Once nobody holds the slot, the summary is dropped."""

    def __init__(self) -> None:
        self.packed: bytes | None = None
        self.filled: Future[None] = Future()

    def fill(self, packed: bytes) -> None:
        self.packed = packed
        # A summary can come by two ways, and Dask may run a task twice.
        with contextlib.suppress(InvalidStateError):
            self.filled.set_result(None)

    def summary(self) -> Summary:
        if self.packed is None:
            raise ClusterError("a task ended without its summary")
        summary: Summary = pickle.loads(self.packed)
        return summary


_slots: weakref.WeakValueDictionary[str, Slot] = weakref.WeakValueDictionary()
# The clients' streams to their schedulers. After a reconnection, a client has a new one.
_listening: weakref.WeakSet[Any] = weakref.WeakSet()
_lock = freed_by_fork(threading.Lock())


def is_only_a_few_rows(summary: Summary) -> bool:
    """Whether a summary may go as an event.

    A large one would burden the scheduler's log, and a task that writes must end before its run.
    """
    tables = [each.first_rows for each in summary.outcomes if each.first_rows is not None]
    nbytes = sum(table.get_total_buffer_size() for table in tables)
    has_written = any(each.parts or each.file_bytes for each in summary.outcomes)
    return nbytes <= _MOST_ROW_BYTES and not has_written


def send(summary: Summary, copy_to: mailbox.Address | None) -> None:
    """Sends a summary as an event. Call it on the worker, from inside the task."""
    worker, packed = get_worker(), pickle.dumps(summary)
    if copy_to:
        mailbox.post(copy_to, packed)
    worker.log_event(_TOPIC, (str(worker.get_current_task()), zlib.compress(packed, 1)))


def expect(client: Client, key: Hashable) -> Slot:
    """Returns the slot for a task's summary. Call it before submitting, or that may come first."""
    with _lock:
        if (stream := internals.scheduler_stream(client)) is not None and stream not in _listening:
            client.subscribe_topic(_TOPIC, _receive)
            _listening.add(stream)
        slot = _slots[str(key)] = Slot()
    return slot


def stop_listening(client: Client) -> None:
    """Unsubscribes, since the scheduler does not forget a listener that just leaves."""
    with _lock:
        if client.status == "running" and internals.scheduler_stream(client) in _listening:
            client.unsubscribe_topic(_TOPIC)
            _listening.discard(internals.scheduler_stream(client))


def _receive(event: tuple[float, Any]) -> None:
    _, (key, packed) = event
    if slot := _slots.get(key):
        slot.fill(zlib.decompress(packed))
