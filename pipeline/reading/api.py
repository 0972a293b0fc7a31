"""`tailrace.read`. It imports little, so that the GPU starts before the rest is imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from tailrace.kernels.runtime.waking import wake_first_gpu
from tailrace.pipeline.reading.readable import Options

if TYPE_CHECKING:
    from tailrace.kernels.columns.hints import Backend
    from tailrace.kernels.columns.table import Table
    from tailrace.pipeline.job.hints import FileKeywords, Paths


def read(
    path: Paths,
    columns: Sequence[str] | None = None,
    filter: str | None = None,
    rows: slice | None = None,
    backend: Backend = "auto",
    dispatch: Literal["auto", "fused", "standalone"] | str = "auto",
    *,
    dictionaries: bool = False,
    prune: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    **options: Unpack[FileKeywords],
) -> Table:
    """Reads files into one table on one device, in this process and without a cluster.

    `path` is a file, a folder, a glob, a URL or a list of them. Only what the `columns` and the
    slice of `rows` need is read. `filter` is a SQL condition, and applies after `rows`. With
    `prune`, parts of files whose statistics rule it out are skipped.

    `dispatch` is "auto", "fused" (raise rather than run a kernel per encoding or fall back to the
    CPU) or "standalone" (a kernel per Vortex encoding). With `dictionaries`, columns of strings
    that one Vortex or Parquet file stores through a dictionary stay Arrow dictionaries.
    `storage_options` go to fsspec for a URL. The `options` are the other keys of a job's `input`,
    such as `format` and `csv`.

    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"id": [1, 2, 3], "price": [3, 5, 4]}), "sales.parquet")
    >>> tailrace.read("sales.parquet", columns=["id"], filter="price > 3").to_arrow().to_pydict()
    {'id': [2, 3]}
    """
    if backend in ("auto", "cuda"):
        wake_first_gpu()
    from tailrace.pipeline.reading.table import read_files

    how = Options(backend, dispatch, dictionaries, prune, storage_options, options)
    return read_files(path, columns, filter, rows, how)
