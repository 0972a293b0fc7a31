"""Submitting the tasks, a few at a time so that finished tables do not pile up on the devices.

Each partition has two. The first reads it and applies the steps, and returns a table that stays on
its device. The second writes or summarises that table, and only its small outcome comes back.
"""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from distributed import Client, KilledWorker, as_completed

from tailrace.kernels.errors import TailraceError
from tailrace.pipeline import tasks
from tailrace.pipeline.partitions import Partition
from tailrace.pipeline.tasks import Outcome, Work

_PARTITIONS_PER_WORKER = 2


@dataclass(frozen=True)
class Ending:
    """The second task: `function(table, arguments[partition number])`."""

    function: Callable[[Any, Any], Outcome]
    arguments: Sequence[object]


class Finished(NamedTuple):
    number: int
    outcome: Outcome
    table: Any  # a future; the table lives as long as it does


def run_partitions(
    client: Client, workers: int, work: Work, partitions: Sequence[Partition], ending: Ending
) -> Generator[Finished, None, None]:
    """In the order of finishing."""
    # Dask takes a key that it still holds for a result that it already has.
    token = uuid.uuid4().hex[:8]
    label = "-".join(["decode", *dict.fromkeys(step.name for step in work.steps)])
    waiting = enumerate(partitions)
    running: dict[Any, tuple[int, Any]] = {}
    finishing = as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for number, partition in itertools.islice(waiting, count):
            table = client.submit(tasks.process, work, partition, key=(f"{label}-{token}", number))
            key = (f"{ending.function.__name__}-{token}", number)
            last = client.submit(
                ending.function, table, ending.arguments[number], key=key, priority=1
            )
            running[last] = number, table
            finishing.add(last)

    try:
        submit(workers * _PARTITIONS_PER_WORKER)
        for future in finishing:
            number, table = running.pop(future)
            yield Finished(number, _outcome(future, partitions[number]), table)
            del future, table
            submit(1)
    finally:
        client.cancel([*running, *(table for _, table in running.values())])


def _outcome(future: Any, partition: Partition) -> Outcome:
    try:
        outcome: Outcome = future.result()
    except TailraceError as error:
        raise type(error)(f"{error} (in {partition})") from None
    except KilledWorker:
        raise TailraceError(f"workers kept dying on {partition}; is there enough memory?") from None
    return outcome
