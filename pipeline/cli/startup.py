"""Shortening a run's start and end, which for a small job take far longer than its work."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import NoReturn

from tailrace.kernels.runtime.waking import wake_driver, wake_first_gpu
from tailrace.pipeline.job.document import Document
from tailrace.pipeline.job.lean_imports import hide_unused_libraries

_OBJECTS_PER_COLLECTION = 1_000_000


def calls_users_python(job: Document) -> bool:
    """If so, its processes start and end as Python's usually do, which that code may rely on."""
    steps = job.get("steps")
    return isinstance(steps, list) and any(isinstance(s, dict) and "map" in s for s in steps)


def begin_slow_work(job: Document) -> None:
    """Starts in the background what the job is likely to need. Its check comes later."""
    if calls_users_python(job):
        return  # a user's module may choose the GPUs when it is imported
    # Imports make little garbage, and looking for it often takes a tenth of their time.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    hide_unused_libraries()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # finding them reads every package
    may_use_gpus = job.get("cluster", "backend") not in ("cpu", "emulate")
    if job.get("cluster", "executor") == "local":
        if may_use_gpus:
            wake_first_gpu()
    elif not job.get("cluster", "scheduler"):
        from tailrace.pipeline.cluster import prefork

        prefork.start(may_use_gpus)
        if may_use_gpus:
            wake_driver()


def exit_at_once(status: int) -> NoReturn:
    """Skips taking the interpreter and the CUDA context apart, which the system does faster."""
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):  # one that was closed is None
        stream.flush()
    os._exit(status)
