"""`Table.write`: one table as one file, with no job around it."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

from tailrace.kernels.columns.arrays import as_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError, require_choice
from tailrace.kernels.formats.choice import format_named, problem_with_compression
from tailrace.kernels.parquet.write.codecs import CODECS
from tailrace.kernels.storage.durable import atomically
from tailrace.kernels.storage.urls import is_url
from tailrace.kernels.vortex.read import FallbackWarning, describe_fallbacks

_SUFFIXES = (".parquet", ".vortex", ".csv")


def write_table(
    table: Table, given: str | os.PathLike[str], compression: str, overwrite: bool
) -> None:
    if not isinstance(given, str | os.PathLike) or is_url(os.fspath(given)):
        raise UsageError("a table writes a local file; for a URL, use scan(table).write(url)")
    path = Path(given).expanduser()
    if path.suffix not in _SUFFIXES or path.is_dir():
        raise UsageError(
            f"the path must be a file that ends with {', '.join(_SUFFIXES)}; got {path}"
        )
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists; replace it with overwrite=True")
    require_choice("compression", compression, tuple(CODECS))
    if problem := problem_with_compression(path.suffix[1:], compression):
        raise UsageError(problem)
    chosen = format_named(path.suffix[1:], compression=compression)
    encoded = chosen.encode(as_table(table.device, table), table.backend)
    with atomically(path) as draft:
        path.parent.mkdir(parents=True, exist_ok=True)
        encoded.write(draft)
    if encoded.fallbacks:
        message = f"{path}: {describe_fallbacks(encoded.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=3)
    if encoded.escaped_cells:
        problem = "cells that a spreadsheet would run got a leading apostrophe"
        warnings.warn(f"{path}: {encoded.escaped_cells:,} {problem}", stacklevel=3)
