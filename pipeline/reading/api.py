"""`tailrace.read`. It imports little, so that the GPU starts before the rest is imported."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tailrace.kernels.runtime.waking import wake_first_gpu
from tailrace.pipeline.reading.readable import Options

if TYPE_CHECKING:
    from tailrace.kernels.columns.table import Table


def read(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    columns: Sequence[str] | None = None,
    filter: str | None = None,
    rows: slice | None = None,
    backend: str = "auto",
    dispatch: str = "auto",
    *,
    dictionaries: bool = False,
    prune: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Table:
    """Decode files as one table on one device, reading only what those columns and rows need.

    `path` is whatever `scan` takes as files, and `options` are the other keys of a job's `input`,
    such as `format` and `csv`. `filter` is a SQL condition; with `prune`, parts of files whose
    statistics rule it out are not read. `dispatch` is "auto", "fused" (raise rather than run a
    kernel per encoding or fall back to the CPU) or "standalone" (a kernel per Vortex encoding).
    With `dictionaries`, columns of strings that one Vortex or Parquet file stores through a
    dictionary stay Arrow dictionaries. `storage_options` go to fsspec for a URL.
    """
    if backend in ("auto", "cuda"):
        wake_first_gpu()
    from tailrace.pipeline.reading.table import read_files

    how = Options(backend, dispatch, dictionaries, prune, storage_options, options)
    return read_files(path, columns, filter, rows, how)
