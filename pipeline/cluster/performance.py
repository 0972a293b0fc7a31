"""Dask's HTML performance report."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from distributed import Client, performance_report

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.outputs.durable import atomically

# Workers send their metrics with their next heartbeat.
_HEARTBEAT_SECONDS = 0.6


def check_place(path: Path) -> None:
    if path.suffix != ".html" or path.is_dir():
        raise UsageError(f"cluster.performance_report: it must be a .html file; got {path}")


@contextlib.contextmanager
def recorded(client: Client, path: Path) -> Iterator[None]:
    """The job matters more than its report, so failing to write one only warns."""
    recording = performance_report(mode="inline")  # it then opens without a network
    with client.as_current():
        recording.__enter__()
    yield
    time.sleep(_HEARTBEAT_SECONDS)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path) as draft, client.as_current():
            recording.filename = str(draft)
            client.sync(recording.__aexit__, None, None, None, code="")
    except Exception as error:
        warnings.warn(f"the performance report was not written: {error}", stacklevel=2)
