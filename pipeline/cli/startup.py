"""Shortening a run's start and end, which for a small job take far longer than its work."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from typing import NoReturn

from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime.waking import wake_driver, wake_first_gpu
from tailrace.pipeline.job import lean_imports
from tailrace.pipeline.job.document import Document

_LIBRARY_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",  # no step uses it, and NumPy starts its threads when imported
    "PYDANTIC_DISABLE_PLUGINS": "__all__",  # finding them reads every package's metadata
}


class Startup:
    """The short cuts for one job, which has yet to be checked.

    A job with a map step gets none. Its code may choose the GPUs when it is imported, need any
    library, or count on Python's usual end.
    """

    def __init__(self, job: Document, is_dry: bool) -> None:
        self._applies = not (_has_map(job.get("steps")) or is_dry)
        executor = job.get("cluster", "executor")
        # Most queries that name no executor turn out to need no cluster.
        self._is_local = executor == "local" or (executor is None and bool(job.get("sql")))
        self._starts_cluster = not (self._is_local or job.get("cluster", "scheduler"))
        self._may_use_gpus = job.get("cluster", "backend") not in ("cpu", "emulate")

    def before_imports(self) -> None:
        """Starts in the background what the job is likely to need."""
        if not self._applies:
            return
        lean_imports.collect_garbage_seldom()
        lean_imports.hide_unused_libraries()
        for name, value in _LIBRARY_SETTINGS.items():
            os.environ.setdefault(name, value)
        if self._starts_cluster:
            from tailrace.pipeline.cluster import prefork

            prefork.start(self._may_use_gpus)
        if self._may_use_gpus and (self._is_local or self._starts_cluster):
            (wake_first_gpu if self._is_local else wake_driver)()

    def before_planning(self) -> None:
        if not self._applies:
            return
        lean_imports.skip_numba_extensions()
        if self._is_local and self._may_use_gpus:
            _start_staging()

    def exit(self, status: int) -> NoReturn:
        """Skips taking the interpreter and the CUDA context apart, which the system does faster."""
        if not self._applies:
            sys.exit(status)
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):  # one that was closed is None
            stream.flush()
        os._exit(status)


def _has_map(steps: object) -> bool:
    """Among those steps, or those of a join's other side."""
    entries = [step for step in steps if isinstance(step, dict)] if isinstance(steps, list) else []
    joins = [step["join"] for step in entries if isinstance(step.get("join"), dict)]
    return any("map" in step for step in entries) or any(_has_map(j.get("steps")) for j in joins)


def _start_staging() -> None:
    """Pinning the buffers for uploads is slow, and needs no interpreter's lock."""
    from tailrace.kernels.runtime import native_io
    from tailrace.kernels.runtime.backends import device
    from tailrace.kernels.runtime.staging import MAX_THREADS

    def start() -> None:
        with contextlib.suppress(Exception):  # the first upload tries again, and reports it
            staging.queue_for(MAX_THREADS)

    with contextlib.suppress(DeviceError):  # the run says so itself, or goes to the CPU
        staging = device("cuda").staging
        native_io.serve(0)  # if it has to be compiled, the imports for that stay on this thread
        threading.Thread(target=start, name="tailrace-pinning").start()
