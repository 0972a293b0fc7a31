"""The threads on which a worker writes parts while it computes the next ones.

Writing one file uses only a fraction of storage's speed, however many threads share it. So each
part has a thread of its own, and several parts are written at once.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from tailrace.kernels.errors import TailraceError, WriteError
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.pipeline.plan.faults import explained

if TYPE_CHECKING:
    from tailrace.pipeline.outputs.sinks import Outcome

MOST_WRITES = 16

_changed = freed_by_fork(threading.Condition())
_held: dict[Future[Outcome], int] = {}  # the bytes of each write that has not ended
os.register_at_fork(after_in_child=_held.clear)  # the parent's writes never end in a fork


def start(write: Callable[[], Outcome], nbytes: int) -> Future[Outcome]:
    """Runs `write` on a new thread, after waiting until fewer than MOST_WRITES are running.

    `nbytes` is the memory that it holds until it returns.
    """
    future: Future[Outcome] = Future()
    waiting = [write]  # the thread empties it, so that the memory is free when the future is done
    del write

    def run() -> None:
        try:
            with explained(), stopwatch.timing() as watch, stopwatch.stage("write"):
                outcome = waiting.pop()()
            future.set_result(outcome._replace(stage_seconds=dict(watch.seconds)))
        except TailraceError as error:
            future.set_exception(type(error)(str(error)))  # a copy has no frames to hold memory
        except BaseException as error:  # or the run would wait for the future forever
            future.set_exception(WriteError(f"a part's write was stopped by {error!r}"))
        finally:
            with _changed:
                _held.pop(future, None)
                _changed.notify_all()

    with stopwatch.stage("wait"), _changed:
        _changed.wait_for(lambda: len(_held) < MOST_WRITES)
        threading.Thread(target=run, name="tailrace-write", daemon=True).start()
        _held[future] = nbytes
    return future


def wait_for_room(nbytes: int) -> None:
    """Waits until the running writes hold no more than `nbytes` of memory."""
    if _held:
        with stopwatch.stage("wait"), _changed:
            _changed.wait_for(lambda: sum(_held.values()) <= nbytes)
