"""Stopping the command on Ctrl-C or SIGTERM, wherever the signal finds it.

Python runs a signal's handler between any two instructions. An exception from there can leave a
lock held or an object half made, and a finalizer or a bare `except` swallows it. So the handler
raises `Stopped` only where no lock is changing hands, and a timer tries again until it has.
"""

from __future__ import annotations

import contextlib
import signal
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

from tailrace.kernels.errors import Stopped

_EXIT_SIGNALLED = 128
_REPEAT_SECONDS = 0.05
# The functions in which `threading`, `concurrent.futures` and `logging` take and give up locks.
_LOCKING = ("__enter__", "__exit__", "acquire", "release", "_acquireLock", "_releaseLock")


@contextlib.contextmanager
def stopped_by_signals() -> Iterator[None]:
    """The first signal makes the block raise `Stopped`, and a second ends the process at once."""
    stopper = _Stopper()
    try:
        yield
    except Exception as error:
        if not stopper.status:
            raise
        # Code that was interrupted can fail again as it cleans up.
        stopped = Stopped(stopper.status)
        for note in getattr(error, "__notes__", ()):
            stopped.add_note(note)
        raise stopped from None
    finally:
        stopper.close()


class _Stopper:
    """The signals' handlers, which it installs when it is made."""

    def __init__(self) -> None:
        self.status = 0  # the exit status, once a signal has come
        wanted = signal.SIGINT, signal.SIGTERM
        self._numbers = [each for each in wanted if signal.getsignal(each) is not signal.SIG_IGN]
        for number in self._numbers:
            signal.signal(number, self._begin)

    def close(self) -> None:
        if self.status:
            signal.setitimer(signal.ITIMER_REAL, 0)
        self._stop_listening()

    def _stop_listening(self) -> None:
        for number in self._numbers:
            signal.signal(number, signal.SIG_DFL)

    def _begin(self, number: int, frame: FrameType | None) -> None:
        self.status = _EXIT_SIGNALLED + number
        self._stop_listening()
        # Objects that are left half made complain when they are collected.
        sys.unraisablehook = lambda _: None
        warnings.simplefilter("ignore")
        signal.signal(signal.SIGALRM, self._raise_if_safe)
        signal.setitimer(signal.ITIMER_REAL, _REPEAT_SECONDS, _REPEAT_SECONDS)
        self._raise_if_safe(number, frame)

    def _raise_if_safe(self, _: int, frame: FrameType | None) -> None:
        if not (_is_cleaning_up() or (frame and frame.f_code.co_name in _LOCKING)):
            raise Stopped(self.status)


def _is_cleaning_up() -> bool:
    """Whether the code that now runs is handling `Stopped`, or an error that followed from it."""
    error = sys.exception()
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    return error is not None
