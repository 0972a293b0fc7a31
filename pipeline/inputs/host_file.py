"""Files that PyArrow decodes, in blocks: row groups, record batches or runs of lines."""

from __future__ import annotations

import contextlib
import copy
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.concat import concat_arrow
from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.ranges import flagged
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.inputs.cursor import BlockReader, Cursor, continued
from tailrace.pipeline.inputs.file import PIECE_BYTES, InputFile, Survey, estimated_row_bytes
from tailrace.pipeline.inputs.partitions import Extent

_SAMPLED_ROWS = 256


class HostFile(InputFile):
    """A format says what its blocks are and how to read one. This finds rows among them."""

    block_rows: Ints

    def __init__(self, location: Location) -> None:
        self.location = location.pinned()
        with self._checked():
            self._describe()

    @abstractmethod
    def _describe(self) -> None:
        """Finds `schema` and `block_rows`."""

    @abstractmethod
    def _reader(self, schema: pa.Schema) -> AbstractContextManager[BlockReader]:
        """Opens the file, for at least one column."""

    @abstractmethod
    def _block_bytes(self, schema: pa.Schema) -> Ints:
        """What it takes to read those columns from each block."""

    def _statistics(self, names: set[str]) -> dict[str, Statistics]:
        """Those columns' statistics, with a zone for each block that has rows."""
        return {}

    def _row_bytes(self, schema: pa.Schema, first_row: int) -> float:
        """An estimate of a row's decoded size, for a read that starts at `first_row`."""
        return estimated_row_bytes(schema, self._block_bytes(schema).sum() / self.block_rows.sum())

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        file = self._pinned_again()
        starts = np.cumsum(self.block_rows) - self.block_rows
        rows, is_read = int(self.block_rows.sum()), self.block_rows > 0
        if conditions and rows:
            names = {name for program in conditions for name in program.columns}
            zones, is_possible = possible_zones(
                conditions, file._statistics(names & {*schema.names})
            )
            is_read &= is_possible[np.searchsorted(zones, starts, "right") - 1]
        ranges, kept = flagged(starts, is_read, rows), self.block_rows[is_read]
        row_bytes = file._row_bytes(schema, ranges[0].start) if ranges else 0
        extent = Extent(int(kept.sum()), row_bytes, np.cumsum(kept) - kept, np.ones_like(kept))
        skipped = self._block_bytes(schema)[~is_read & (self.block_rows > 0)].sum()
        return Survey(file, ranges, extent, int(skipped))

    def load(self, device: Device | None, schema: pa.Schema, ranges: Sequence[range]) -> Table:
        if not schema.names:
            return Table(device, [], [], sum(map(len, ranges)))
        key = self.location, self.location.pinned_on, schema
        with (
            stopwatch.stage("read"),
            self._checked(),
            continued(key, ranges[0].start, lambda: self._cursor(schema)) as cursor,
        ):
            pieces = [piece for rows in ranges for piece in self._decoded(cursor, schema, rows)]
        ends, is_read = np.cumsum(self.block_rows), np.zeros(len(self.block_rows), bool)
        for rows in ranges:
            first, last = ends.searchsorted([rows.start, rows.stop - 1], "right")
            is_read[first : last + 1] = True
        report = ReadReport(bytes_read=int(self._block_bytes(schema)[is_read].sum()))
        with stopwatch.stage("upload" if device else "read"):
            return Table.from_arrow(device, concat_arrow(pieces), report)

    def stream(self, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        with self._checked(), contextlib.closing(self._cursor(schema)) as cursor:
            yield from self._decoded(cursor, schema, rows)

    def _pinned_again(self) -> Self:
        file = copy.copy(self)
        file.location = self.location.pinned_again()
        return file

    def _sampled_row_bytes(self, schema: pa.Schema, first_row: int) -> float:
        rows = range(first_row, int(self.block_rows.sum()))[:_SAMPLED_ROWS]
        return float(sum(piece.nbytes for piece in self.stream(schema, rows)) / len(rows))

    def _cursor(self, schema: pa.Schema) -> Cursor:
        return Cursor(self._reader(schema), self.block_rows)

    def _decoded(self, cursor: Cursor, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        with storage_errors(self.location.path), naming(str(self.location)):
            for table in cursor.tables(rows):
                for piece in _in_pieces(table):
                    yield conformed_arrow(piece, schema)


def _in_pieces(table: pa.Table) -> Iterator[pa.Table]:
    """Cut so that none has much over PIECE_BYTES of text, once its dictionaries are spelt out."""
    coded = [k for k, kind in enumerate(table.schema.types) if _is_coded_text(kind)]
    sizes = np.zeros(len(table), np.int64) if coded else ()
    for column in map(table.column, coded):
        lengths = [
            pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks
        ]
        sizes += np.asarray(pa.chunked_array(lengths).fill_null(0))
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // PIECE_BYTES)) + 1
    return (table[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(table)]))


def _is_coded_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and is_bytes(kind.value_type)
