"""Decoding by the `vortex-data` library: the `cpu` backend, and what our kernels lack."""

from __future__ import annotations

import itertools
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.remote import RemoteSource
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import VALIDITY
from tailrace.kernels.vortex.library import library_errors, vortex_library

# A thread decodes at least this many rows, or stored bytes of one column, at a time. Most chunks
# have no more.
_PIECE_ROWS, _PIECE_BYTES = 1 << 17, 4 << 20

_callers = threading.local()


class _Readable:
    """A remote file, in the form that `vortex.open_readable` takes."""

    def __init__(self, source: RemoteSource) -> None:
        self._source = source

    def size(self) -> int:
        return self._source.size

    def read_at(self, offset: int, length: int) -> memoryview:
        data = np.empty(length, np.uint8)
        self._source.read_into(np.array([offset]), np.array([length]), data)
        return data.data


def read_columns(
    file: VortexFile, columns: Sequence[FileColumn], ranges: Sequence[range], most_bytes: int
) -> list[pa.ChunkedArray]:
    """Decodes the rows of the ranges. `most_bytes` is what the largest column stores for them."""
    if not any(ranges) or not columns:
        return [pa.chunked_array([], column.dtype.arrow) for column in columns]
    pieces = _pieces(ranges, most_bytes)
    if file.dtype.kind is not Kind.STRUCT:
        return _scan(file, [columns], pieces)
    # A small file has too few pieces to keep the cores busy.
    size = -(-len(columns) // max(usable_cores() // len(pieces), 1))
    groups = [columns[at : at + size] for at in range(0, len(columns), size)]
    return [column for root in _scan(file, groups, pieces) for column in root.flatten()]


def read_part(
    file: VortexFile, column: FileColumn, path: tuple[int, ...], ranges: Sequence[range]
) -> list[pa.Array]:
    """Decodes a column, or the field or validity in it that `path` leads to, as chunks."""
    chunks = _scan(file, [[column]], _pieces(ranges, 0))[0].chunks
    # The scan keeps only this column, so it is the root's first field.
    steps = (0, *path[1:]) if path and path[0] != VALIDITY else path
    for step in steps:
        chunks = [chunk.is_valid() if step == VALIDITY else chunk.field(step) for chunk in chunks]
    return list(chunks)


def _scan(
    file: VortexFile, groups: Sequence[Sequence[FileColumn]], pieces: Sequence[tuple[int, int]]
) -> list[pa.ChunkedArray]:
    """For each group of columns, the file's root array with only those columns."""
    vortex = vortex_library()

    def convert(scan: Any, rows: tuple[int, int], arrow_type: pa.DataType) -> list[pa.Array]:
        arrow = scan.execute(row_range=rows).to_arrow_array(arrow_type=arrow_type)
        return list(getattr(arrow, "chunks", [arrow]))

    def start(columns: Sequence[FileColumn]) -> tuple[pa.DataType, list[Future[list[pa.Array]]]]:
        names, arrow_type = None, file.dtype.arrow
        if file.dtype.kind is Kind.STRUCT:
            names = [column.name for column in columns]
            arrow_type = pa.struct([column.dtype.field(column.name) for column in columns])
        scan, first = opened.to_repeated_scan(names), len(started)
        started.extend(threads.submit(convert, scan, rows, arrow_type) for rows in pieces)
        return arrow_type, started[first:]

    started: list[Future[list[pa.Array]]] = []
    # One scan converts to Arrow on one thread only.
    threads = _threads()
    with library_errors(_failure):
        # An absolute path cannot be mistaken for a URL. The library's record batch readers are
        # avoided because a panic inside them aborts the process.
        if isinstance(file.source, RemoteSource):
            opened = vortex.open_readable(_Readable(file.source), without_segment_cache=True)
        else:
            opened = vortex.open(os.path.abspath(file.path), without_segment_cache=True)
        try:
            roots = [
                pa.chunked_array([chunk for part in parts for chunk in part.result()], arrow_type)
                for arrow_type, parts in list(map(start, groups))
            ]
        finally:
            wait([part for part in started if not part.cancel()])  # the file is about to be closed
    due = sum(stop - start for start, stop in pieces)
    for root in roots:
        require(len(root) == due, f"vortex-data gave {len(root):,} rows where {due:,} were due")
    return roots


def _threads() -> ThreadPoolExecutor:
    """The calling thread's own pool, so that callers never wait for each other.

    It is kept, because starting threads is a noticeable part of a small read.
    """
    key = os.getpid(), usable_cores()  # a fork has no threads
    if getattr(_callers, "key", None) != key:
        _callers.key, _callers.threads = key, ThreadPoolExecutor(key[1], "tailrace-vortex")
    threads: ThreadPoolExecutor = _callers.threads
    return threads


def _failure(cause: str) -> Exception:
    if system := re.search(r"\(os error (\d+)\)", cause):
        return OSError(int(system[1]), os.strerror(int(system[1])))
    return Refused(f"vortex-data could not decode it: {cause}")


def _pieces(ranges: Sequence[range], most_bytes: int) -> list[tuple[int, int]]:
    """Cuts the ranges into a few pieces for each core.

    Chunks mostly hold a power of two of rows, so the pieces do too.
    """
    count, pieces = sum(map(len, ranges)), list[tuple[int, int]]()
    least = min(_PIECE_ROWS - 1, _PIECE_BYTES * count // max(most_bytes, 1))
    size = 1 << max(count // (8 * usable_cores()), least).bit_length()
    for rows in filter(None, ranges):
        cuts = range((rows.start // size + 1) * size, rows.stop, size)
        pieces += itertools.pairwise([rows.start, *cuts, rows.stop])
    return pieces
