"""Cutting a stream of tables of any lengths into batches of one length."""

from __future__ import annotations

from collections.abc import Iterator

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import slice_rows


def in_batches(tables: Iterator[Table], size: int) -> Iterator[Table]:
    """Yields the same rows in order, in tables of `size` rows. Only the last can be shorter."""
    pieces: list[Table] = []
    missing = size
    for table in tables:
        start = 0
        while start < len(table):
            stop = min(start + missing, len(table))
            pieces = [
                *(conformed(piece, table.schema) for piece in pieces),
                slice_rows(table, start, stop),
            ]
            start, missing = stop, missing - (stop - start)
            if not missing:
                yield concat_tables(pieces)
                pieces, missing = [], size
    if pieces:
        yield concat_tables(pieces)
