"""A process that imports what workers need while the command does its own imports and planning.

Workers are then forks of it, which start at once. It is Python's fork server, which never touches
CUDA, so each fork can still choose its GPU. This module imports little, since it runs first.
"""

from __future__ import annotations

import contextlib
import multiprocessing.forkserver
import os

from tailrace.pipeline.cluster import spawning

# Dask's defaults. They have to be set before the imports, and so before Dask can be asked.
_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# The first keeps the working folder from hiding a library. The second keeps RAPIDS from CUDA.
_OWN_ENVIRONMENT = {"PYTHONSAFEPATH": "1", "RAPIDS_NO_INITIALIZE": "True"}
START_METHOD = "distributed.worker.multiprocessing-method"

_is_started = False


def start(may_use_gpus: bool) -> None:
    """Starts the fork server, without waiting for its imports. Call it from the main thread."""
    global _is_started
    variables = _ENVIRONMENT | _OWN_ENVIRONMENT | {"TAILRACE_PREFORK_GPUS": "1" * may_use_gpus}
    multiprocessing.forkserver.set_forkserver_preload(["tailrace.pipeline.cluster.fork_server"])
    with spawning.variables_kept([*variables]), spawning.interrupts_blocked():
        os.environ.update({name: os.environ.get(name, value) for name, value in variables.items()})
        # If the temporary folder's path is too long for a socket, the workers are spawned instead.
        with contextlib.suppress(OSError):
            multiprocessing.forkserver.ensure_running()
            _is_started = True


def can_serve() -> bool:
    """Whether the fork server runs, and its forks are the workers that Dask's settings ask for."""
    import dask.config

    # A preload is the user's own code, which may need all libraries and an ordinary end.
    roles = "scheduler", "nanny", "worker"
    return (
        _is_started
        and dask.config.get(START_METHOD) == "spawn"
        and spawning.worker_environment() == _ENVIRONMENT
        and not any(dask.config.get(f"distributed.{role}.preload") for role in roles)
    )
