"""Dask's HTML performance report."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from distributed import Client, performance_report

from tailrace.kernels.storage.durable import atomically
from tailrace.pipeline.cluster import internals

# Workers send their metrics with their next heartbeat.
_HEARTBEAT_SECONDS = 0.6


@contextlib.contextmanager
def recorded(client: Client, path: Path | None) -> Iterator[None]:
    """Records a report at `path`, if one is given. Failing to write it only gives a warning."""
    if path is None:
        yield
        return
    recording = performance_report(mode="inline")  # it then opens without a network
    with client.as_current():
        recording.__enter__()
    yield
    time.sleep(_HEARTBEAT_SECONDS)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path) as draft, client.as_current():
            internals.write_performance_report(recording, client, str(draft))
    except Exception as error:
        warnings.warn(f"the performance report was not written: {error}", stacklevel=2)
