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
    # No step uses OpenBLAS, yet NumPy would start its threads when it is imported.
    "OPENBLAS_NUM_THREADS": "1",
    # pydantic would read every installed package's metadata to find plugins.
    "PYDANTIC_DISABLE_PLUGINS": "__all__",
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
        """Takes the short cuts that need Numba or the device runtime to be imported."""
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
        for stream in filter(None, (sys.stdout, sys.stderr)):  # A closed stream is None.
            stream.flush()
        os._exit(status)


def _has_map(steps: object) -> bool:
    """Whether there is a map step among those steps, or on the other side of a join."""
    entries = [step for step in steps if isinstance(step, dict)] if isinstance(steps, list) else []
    joins = [step["join"] for step in entries if isinstance(step.get("join"), dict)]
    return any("map" in step for step in entries) or any(_has_map(j.get("steps")) for j in joins)


def _start_staging() -> None:
    """Pins the buffers for uploads in a thread, since that is slow and does not need the GIL."""
    from tailrace.kernels.runtime import native_io
    from tailrace.kernels.runtime.backends import device
    from tailrace.kernels.runtime.staging import MAX_THREADS

    def start() -> None:
        with contextlib.suppress(Exception):  # The first upload tries again, and reports it.
            staging.queue_for(MAX_THREADS)

    with contextlib.suppress(DeviceError):  # The run reports this itself, or uses the CPU.
        staging = device("cuda").staging
        # If this has to be compiled, the imports that it takes should happen on the main thread.
        native_io.serve(0)
        threading.Thread(target=start, name="tailrace-pinning").start()
