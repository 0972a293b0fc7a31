"""Files that PyArrow decodes, in blocks: row groups, record batches or runs of lines."""

from __future__ import annotations

import contextlib
import copy
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.concat import concat_arrow
from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.ranges import between, rows_before
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import possible_zones
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.inputs.cursor import BlockReader, Cursor, continued
from tailrace.pipeline.inputs.file import (
    FOR_JOBS,
    PIECE_BYTES,
    Decoding,
    InputFile,
    Survey,
    estimated_row_bytes,
)
from tailrace.pipeline.inputs.parallel import on_all_cores
from tailrace.pipeline.inputs.partitions import Extent

_SAMPLED_ROWS = 256


class HostFile(InputFile):
    """A file of blocks. A subclass says how to read a block, and this class finds rows in them."""

    block_rows: Ints

    def __init__(self, location: Location) -> None:
        self.location = location.pinned()
        with self._checked():
            self._describe()
        self.num_rows = int(self.block_rows.sum())

    @abstractmethod
    def _describe(self) -> None:
        """Sets `schema` and `block_rows`."""

    @abstractmethod
    def _reader(self, schema: pa.Schema) -> AbstractContextManager[BlockReader]:
        """Opens the file to read the schema's columns, of which there is at least one."""

    @abstractmethod
    def _block_bytes(self, schema: pa.Schema) -> Ints:
        """Returns the stored bytes that reading those columns takes, for each block."""

    def _pruned(
        self, schema: pa.Schema, rows: range, conditions: Sequence[Program]
    ) -> tuple[Sequence[range], int]:
        """Returns the ranges that statistics leave of those rows, and the bytes that they save."""
        if conditions and not possible_zones(conditions, {})[1].any():
            return [], self._stored_bytes(schema, [rows])
        return [rows], 0

    def _joinable_rows(self, schema: pa.Schema, row_bytes: float) -> int:
        """Returns `Extent.joinable_rows`. PyArrow gains nothing by reading partitions together."""
        return 0

    def _row_bytes(self, schema: pa.Schema, first_row: int) -> float:
        """Estimates a row's decoded size, for a read that starts at `first_row`."""
        return estimated_row_bytes(schema, self._block_bytes(schema).sum() / self.num_rows)

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        file = self._pinned_again()
        everything = range(self.num_rows)
        ranges, skipped = file._pruned(schema, everything, conditions) if everything else ([], 0)
        row_bytes = file._row_bytes(schema, ranges[0].start) if ranges else 0
        joinable = file._joinable_rows(schema, row_bytes)
        extent = Extent.of_blocks(self._rows_by_block(ranges), row_bytes, joinable)
        if conditions and extent.rows:
            stored = self._stored_bytes(schema, ranges)
            extent = extent._replace(stored_row_bytes=stored / extent.rows)
        return Survey(file, ranges, extent, skipped)

    def bytes_skipped(self, schema: pa.Schema, rows: range, conditions: Sequence[Program]) -> int:
        return self._pruned(schema, rows, conditions)[1]

    def load(
        self,
        device: Device | None,
        schema: pa.Schema,
        ranges: Sequence[range],
        how: Decoding = FOR_JOBS,
    ) -> Table:
        if not schema.names:
            return Table(device, [], [], sum(map(len, ranges)))
        key = None if how.is_last else (self.location, self.location.pinned_on, schema)
        with (
            stopwatch.stage("read"),
            self._checked(),
            continued(key, ranges[0].start, lambda: self._cursor(schema)) as cursor,
        ):
            pieces = [piece for rows in ranges for piece in self._decoded(cursor, schema, rows)]
        return uploaded(device, concat_arrow(pieces), self._stored_bytes(schema, ranges))

    def cheap_cuts(self, schema: pa.Schema, least_rows: int) -> list[int]:
        cuts = [0]
        for end in self.block_rows.cumsum().tolist():
            if cuts[-1] + least_rows <= end < self.num_rows:
                cuts.append(end)
        return cuts[1:]

    def stream(self, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        with self._checked(), contextlib.closing(self._cursor(schema)) as cursor:
            yield from self._decoded(cursor, schema, rows)

    def _side_by_side(
        self,
        schema: pa.Schema,
        ranges: Sequence[range],
        how: Decoding,
        bundled: Callable[[Ints], list[list[int]]],
        reader: Callable[[list[int]], AbstractContextManager[BlockReader]],
    ) -> pa.Table:
        """Decodes blocks that can be read in any order, with a bundle of them for each thread."""
        blocks, edges = self._blocks(ranges), np.append(0, self.block_rows.cumsum())
        # Another partition may have the rows before these in the first block, or after them in the
        # last. Those two go alone, through cursors that are kept.
        ends = (blocks[0], ranges[0].start), (blocks[-1], ranges[-1].stop)
        shared = {int(k) for k, row in ends if not how.is_last and row not in edges}
        others = np.array([k for k in blocks.tolist() if k not in shared], np.int64)
        bundles = sorted([[k] for k in shared] + bundled(others))

        def decode(bundle: list[int]) -> list[pa.Table]:
            def start() -> Cursor:
                return Cursor(reader(bundle), self.block_rows[: bundle[-1] + 1])

            own = between(ranges, int(edges[bundle[0]]), int(edges[bundle[-1] + 1]))
            key = self.location, self.location.pinned_on, schema, bundle[0]
            with continued(key if bundle[0] in shared else None, own[0].start, start) as cursor:
                return [piece for rows in own for piece in self._decoded(cursor, schema, rows)]

        with stopwatch.stage("read"):
            return concat_arrow([piece for own in on_all_cores(decode, bundles) for piece in own])

    def _blocks(self, ranges: Sequence[range]) -> Ints:
        return np.flatnonzero(self._rows_by_block(ranges))

    def _rows_by_block(self, ranges: Sequence[range]) -> Ints:
        return np.diff(rows_before(ranges, np.cumsum(self.block_rows)), prepend=0)

    def _stored_bytes(self, schema: pa.Schema, ranges: Sequence[range]) -> int:
        """Returns the stored size of the blocks that those rows lie in."""
        return int(self._block_bytes(schema)[self._rows_by_block(ranges) > 0].sum())

    def _pinned_again(self) -> Self:
        file = copy.copy(self)
        file.location = self.location.pinned_again()
        return file

    def _sampled_row_bytes(self, schema: pa.Schema, first_row: int) -> float:
        if not self.may_sample:
            return 0
        rows = range(first_row, self.num_rows)[:_SAMPLED_ROWS]
        return float(sum(piece.nbytes for piece in self.stream(schema, rows)) / len(rows))

    def _cursor(self, schema: pa.Schema) -> Cursor:
        return Cursor(self._reader(schema), self.block_rows)

    def _decoded(self, cursor: Cursor, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        with storage_errors(self.location.path), naming(str(self.location)):
            for table in cursor.tables(rows):
                for piece in _in_pieces(table):
                    yield conformed_arrow(piece, schema)


def uploaded(device: Device | None, table: pa.Table, bytes_read: int) -> Table:
    with stopwatch.stage("upload" if device else "read"):
        return Table.from_arrow(device, table, ReadReport(bytes_read=bytes_read))


def _in_pieces(table: pa.Table) -> Iterator[pa.Table]:
    """Cuts a table so that no piece has much over PIECE_BYTES of text in decoded dictionaries."""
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
