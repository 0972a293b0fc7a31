"""The executor that runs tasks in this process, one after another, on one device."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.ipc import deep_copy
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DeviceLostError, TailraceError
from tailrace.kernels.runtime.backends import device_for
from tailrace.pipeline.execute.executor import Call, Ending, Executor, Submitted
from tailrace.pipeline.execute.recovery import require_sound
from tailrace.pipeline.execute.workers import describe_worker


class LocalExecutor(Executor):
    """A handle is the table itself, and a task runs when the run waits for it.

    It cuts its input for `spread` workers, as a cluster would, so that both write the same parts.
    """

    def __init__(self, backend: str, reason: str, spread: int) -> None:
        self.workers, self._spread = [describe_worker(backend, reason)], spread

    @property
    def spread(self) -> int:
        return self._spread

    def submit(self, call: Call) -> Submitted:
        return Submitted(call)

    def first(self, running: Collection[Submitted]) -> tuple[Submitted, Ending]:
        submitted = max(running, key=lambda each: each.call.is_urgent)
        call = submitted.call
        try:
            require_sound(device_for(call.spec.work.backend))
            summary, submitted.table = call.function(call.spec, *call.arguments)
        except DeviceLostError as error:
            return submitted, DeviceLostError(f"{error}\nOnly a new process can use it again")
        except TailraceError as error:
            return submitted, error.with_traceback(None)
        return submitted, summary

    def put(self, table: Table) -> Table:
        if self.workers[0].backend != "cpu":
            return table  # its task uploads it
        # It can be the user's own memory, which they may change while a result still uses it.
        return Table.from_arrow(None, deep_copy(table.to_arrow()))

    def fetch(self, handles: Sequence[Table], schema: pa.Schema) -> Table:
        # The caller may write to it, which must not change a persisted partition.
        return concat_tables([conformed(table, schema) for table in handles], copy=True)
