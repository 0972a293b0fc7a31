"""Decoding by the `vortex-data` library: the `cpu` backend, and what our kernels lack."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.vortex.container.dtypes import Kind
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import VALIDITY
from tailrace.kernels.vortex.container.remote import RemoteSource
from tailrace.kernels.vortex.limits import Refused

_MIN_PIECE_ROWS = 1 << 17


class _Readable:
    def __init__(self, source: RemoteSource) -> None:
        self._source = source

    def size(self) -> int:
        return self._source.size

    def read_at(self, offset: int, length: int) -> memoryview:
        data = np.empty(length, np.uint8)
        self._source.read_into(np.array([offset]), np.array([length]), data)
        return data.data


def read_columns(
    file: VortexFile, columns: Sequence[FileColumn], ranges: Sequence[range]
) -> list[pa.ChunkedArray]:
    if not any(ranges) or not columns:
        return [pa.chunked_array([], column.dtype.arrow) for column in columns]
    root = _scan(file, columns, ranges)
    return list(root.flatten()) if file.dtype.kind is Kind.STRUCT else [root]


def read_part(
    file: VortexFile, column: FileColumn, path: tuple[int, ...], ranges: Sequence[range]
) -> list[pa.Array]:
    """The chunks of the column, or of the field or validity in it that `path` leads to."""
    chunks = _scan(file, [column], ranges).chunks
    # The scan keeps only this column, so it is the root's first field.
    steps = (0, *path[1:]) if path and path[0] != VALIDITY else path
    for step in steps:
        chunks = [chunk.is_valid() if step == VALIDITY else chunk.field(step) for chunk in chunks]
    return list(chunks)


def _scan(
    file: VortexFile, columns: Sequence[FileColumn], ranges: Sequence[range]
) -> pa.ChunkedArray:
    import vortex

    names, arrow_type = None, file.dtype.arrow
    if file.dtype.kind is Kind.STRUCT:
        names = [column.name for column in columns]
        arrow_type = pa.struct([column.dtype.field(column.name) for column in columns])
    try:
        # An absolute path cannot be mistaken for a URL. The library's record batch readers are
        # avoided because a panic inside them aborts the process.
        if isinstance(file.source, RemoteSource):
            opened = vortex.open_readable(_Readable(file.source), without_segment_cache=True)
        else:
            opened = vortex.open(os.path.abspath(file.path), without_segment_cache=True)
        scan = opened.to_repeated_scan(names)

        def convert(rows: tuple[int, int]) -> list[pa.Array]:
            arrow = scan.execute(row_range=rows).to_arrow_array(arrow_type=arrow_type)
            return list(getattr(arrow, "chunks", [arrow]))

        # One scan converts to Arrow on one thread only.
        with ThreadPoolExecutor(usable_cores(), "tailrace-vortex") as threads:
            pieces = threads.map(
                convert, [p for rows in ranges if rows for p in _pieces(rows.start, rows.stop)]
            )
            found = pa.chunked_array(itertools.chain.from_iterable(pieces), arrow_type)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        cause = " ".join(str(error).partition("Backtrace:")[0].split())[:500]
        if system := re.search(r"\(os error (\d+)\)", cause):
            raise OSError(int(system[1]), os.strerror(int(system[1]))) from None
        raise Refused(f"vortex-data could not decode it: {cause}") from None
    if len(found) != (due := sum(map(len, ranges))):
        raise Refused(f"vortex-data gave {len(found):,} rows where {due:,} were due")
    return found


def _pieces(start: int, stop: int) -> list[tuple[int, int]]:
    """A few ranges per core. Chunks mostly hold a power of two of rows, so the ranges do too."""
    size = max(1 << ((stop - start) // (8 * usable_cores())).bit_length(), _MIN_PIECE_ROWS)
    return list(itertools.pairwise([start, *range((start // size + 1) * size, stop, size), stop]))
