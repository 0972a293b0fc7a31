"""The executor that runs tasks in this process, one after another, on one device."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import wait

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.ipc import deep_copy
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DeviceLostError, TailraceError
from tailrace.kernels.runtime.backends import device_for
from tailrace.pipeline.execute.executor import Call, Ending, Executor, Submitted
from tailrace.pipeline.execute.recovery import require_sound
from tailrace.pipeline.execute.tasks import TaskResult
from tailrace.pipeline.execute.workers import describe_worker


class LocalExecutor(Executor):
    """Runs tasks in this process. A handle is the table itself, and a task runs within `first`.

    It cuts its input for `spread` workers, as a cluster would, so that both write the same parts.
    """

    def __init__(self, backend: str, reason: str, spread: int) -> None:
        self.workers, self._spread = [describe_worker(backend, reason)], spread
        # These tasks have run but not ended, since they or earlier ones are still being written.
        self._computed: dict[Submitted, TaskResult | TailraceError] = {}

    @property
    def spread(self) -> int:
        return self._spread

    def submit(self, call: Call) -> Submitted:
        return Submitted(call)

    def first(self, running: Collection[Submitted]) -> tuple[Submitted, Ending]:
        computed = self._computed
        while True:
            waiting = [each for each in running if each not in computed]
            results = {each: r for each, r in computed.items() if isinstance(r, TaskResult)}
            if written := next((each for each, r in results.items() if not r.writes), None):
                ending = _ending(written, computed.pop(written))
                # A device's fault fails the downloads of earlier parts, which are not to blame.
                is_lost = any(isinstance(found, DeviceLostError) for found in computed.values())
                if not (is_lost and isinstance(ending, TailraceError)):
                    return written, ending
            elif waiting and len(results) == len(computed):
                submitted = max(waiting, key=lambda each: each.call.is_urgent)
                computed[submitted] = _compute(submitted.call)
            elif results:  # a failure waits for the parts before it, so that they are kept
                wait(next(iter(results.values())).writes)
            else:
                submitted, error = computed.popitem()
                return submitted, _ending(submitted, error)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            results = [found for found in self._computed.values() if isinstance(found, TaskResult)]
            self._computed.clear()
            wait([write for result in results for write in result.writes])

    def put(self, table: Table) -> Table:
        if self.workers[0].backend != "cpu":
            return table  # its task uploads it
        # It can be the user's own memory, which they may change while a result still uses it.
        return Table.from_arrow(None, deep_copy(table.to_arrow()))

    def fetch(self, handles: Sequence[Table], schema: pa.Schema) -> Table:
        # The caller may write to it, which must not change a persisted partition.
        return concat_tables([conformed(table, schema) for table in handles], copy=True)


def _compute(call: Call) -> TaskResult | TailraceError:
    try:
        require_sound(device_for(call.spec.work.backend))
        return call.function(call.spec, *call.arguments)
    except DeviceLostError as error:
        return DeviceLostError(f"{error}\nOnly a new process can use it again")
    except TailraceError as error:
        return error.with_traceback(None)


def _ending(submitted: Submitted, found: TaskResult | TailraceError) -> Ending:
    if isinstance(found, TailraceError):
        return found
    try:
        submitted.table = found.kept
        return found.summary()
    except TailraceError as error:
        return error.with_traceback(None)
