"""What `fit` and `predict` are given, as a data set."""

from __future__ import annotations

from typing import Any

from tailrace.kernels.columns.arrays import is_table
from tailrace.kernels.errors import UsageError
from tailrace.pipeline.dataset import Dataset, are_paths, scan
from tailrace.pipeline.inputs.refusals import refuse_lazy_frame


def as_dataset(data: Any, backend: str) -> Dataset:
    """A table in memory needs no cluster. A data set keeps its own backend and executor."""
    if isinstance(data, Dataset):
        own = data._cluster.backend
        if backend not in ("auto", own):
            raise UsageError(f"the data set has the backend {own}; give {backend!r} to its scan")
        return data
    if not (is_table(data) or are_paths(data)):
        refuse_lazy_frame(data)
        raise UsageError(
            f"data must be a table, a mapping of arrays, paths or a data set; "
            f"got {type(data).__name__}"
        )
    return scan(data, backend=backend, executor="local" if is_table(data) else "dask")
