"""Keeping the start of a worker from touching the user's script and environment.

`prefork` needs this module before Dask is imported, so only its functions import Dask.
"""

from __future__ import annotations

import contextlib
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec

from tailrace.kernels.runtime.forks import freed_by_fork

ENVIRONMENT_KEY = "distributed.nanny.pre-spawn-environ"

# Several workers can be starting at once. The first changes things, and the last puts them back.
_starting = 0
_restoring = contextlib.ExitStack()
_lock = freed_by_fork(threading.Lock())


def worker_environment() -> dict[str, str]:
    """Returns the variables that Dask gives a worker unless the user has set them."""
    import dask.config

    given = dask.config.get(ENVIRONMENT_KEY)
    return {name: str(value) for name, value in given.items() if value is not None}


@contextlib.contextmanager
def starting_workers() -> Iterator[None]:
    from tailrace.pipeline.cluster.internals import NANNY_VARIABLES

    global _starting
    with _lock:
        if not _starting:
            _restoring.enter_context(_main_script_hidden())
            # A nanny sets these in our process for its child to inherit, and leaves them there.
            _restoring.enter_context(variables_kept([*worker_environment(), *NANNY_VARIABLES]))
        _starting += 1
    try:
        yield
    finally:
        with _lock:
            _starting -= 1
            if not _starting:
                _restoring.close()


@contextlib.contextmanager
def variables_kept(names: list[str]) -> Iterator[None]:
    """Restores those environment variables at the end of the block."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def interrupts_blocked() -> Iterator[None]:
    """Blocks Ctrl-C. New processes inherit the mask, and keep it until they have a handler."""
    multiprocessing.resource_tracker.ensure_running()  # starting it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Keeps new workers from importing the user's script, which would run an unguarded one again.

    A spawned process imports no main module that is called "__main__" itself.
    """
    main = vars(sys.modules["__main__"])
    before, main["__spec__"] = main.get("__spec__"), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main["__spec__"] = before
