"""Calling the vortex-data library."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from tailrace.kernels.runtime.cores import usable_cores

_threads_for: int | None = None  # the cores that the library's threads were last sized for


def vortex_library() -> Any:
    """The `vortex` module, with threads for this process's share of the cores.

    It is imported only here, because a read on the device seldom needs it.
    """
    import vortex

    global _threads_for
    cores = usable_cores()
    # If the process has the whole machine, the setting is left alone: the user may have chosen it.
    if cores != (_threads_for or len(os.sched_getaffinity(0))):
        vortex.set_worker_threads(cores - 1)  # the calling thread works too
        _threads_for = cores
    return vortex


@contextlib.contextmanager
def library_errors(as_ours: Callable[[str], Exception]) -> Iterator[None]:
    """Turns any failure of vortex-data into `as_ours(cause)`. Its panics are not `Exception`s."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        cause = " ".join(str(error).partition("Backtrace:")[0].split())[:500]
        raise as_ours(cause) from None
