"""What a run knows of its workers, and how many it would like."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import platform
from collections.abc import Mapping
from typing import NamedTuple

import tailrace
from tailrace.kernels.runtime.backends import device_for, find_gpus, listed_mig_instances
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline.inputs.partitions import MIN_SPREAD_ROWS

_PACKAGES = ("dask", "distributed", "dask-cuda", "numba", "numpy", "pyarrow", "vortex-data")
_MAX_CPU_WORKERS = 8


class WorkerInfo(NamedTuple):
    """What sizes a worker's partitions, and what the report says of it."""

    backend: str
    reason: str  # why it has that backend
    device: str
    device_memory: int | None
    # dask-cuda spills results from the device beyond this many bytes.
    spill_limit: int | None = None
    versions: Mapping[str, str] = {}


def describe_worker(backend: str, reason: str) -> WorkerInfo:
    """Describes this process as a worker. It builds the device, which later tasks find cached."""
    if not (device := device_for(backend)):
        return WorkerInfo(backend, reason, "CPU", None, None, _versions())
    versions = _versions() | device.versions()
    return WorkerInfo(backend, reason, device.name, device.total_memory, None, versions)


def default_worker_count(backend: str, rows: int) -> int:
    """Returns one for each GPU or MIG instance, or as many as the cores and the rows keep busy."""
    if backend == "cuda":
        return max(find_gpus().visible, listed_mig_instances())
    return max(1, min(usable_cores(), _MAX_CPU_WORKERS, rows // MIN_SPREAD_ROWS))


@functools.cache
def _versions() -> dict[str, str]:
    found = {"tailrace": tailrace.__version__, "python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
