"""`tailrace.read`. It imports little, so that the GPU starts before the rest is imported."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tailrace.kernels.runtime.waking import wake_first_gpu

if TYPE_CHECKING:
    from tailrace.kernels.columns.table import Table


def read(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    filter: str | None = None,
    rows: slice | None = None,
    backend: str = "auto",
    dispatch: str = "auto",
    *,
    dictionaries: bool = False,
    prune: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """Decode a Vortex file on one device, reading only the segments of those columns and rows.

    `dispatch` is "auto", "fused" (raise rather than run a kernel per encoding or use the CPU) or
    "standalone" (a kernel per encoding). With `dictionaries`, columns of strings that the file
    stores through a dictionary stay Arrow dictionaries. `filter` is a SQL condition; with `prune`,
    chunks whose statistics rule it out are not read. `storage_options` go to fsspec for a URL.
    """
    if backend in ("auto", "cuda"):
        wake_first_gpu()
    from tailrace.kernels.vortex.read import Options, read_file

    options = Options(backend, dispatch, dictionaries, prune, storage_options)
    return read_file(path, columns, filter, rows, options)
