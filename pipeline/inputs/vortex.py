"""Vortex files, which are decoded on the device."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.compute.widen import widened
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.vortex.container.cuts import cheap_cuts
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import chunk_starts, locate
from tailrace.kernels.vortex.read import Request, read_table
from tailrace.kernels.vortex.statistics import of_file, pruned
from tailrace.pipeline.inputs.file import (
    FOR_JOBS,
    Decoding,
    InputFile,
    Survey,
    next_piece_rows,
    row_bytes_rule,
    with_dictionaries,
)
from tailrace.pipeline.inputs.partitions import Extent

_FIRST_STREAMED_ROWS = 1024
_STRIPE_ROWS = 8192  # writers cut chunks at multiples of it
SMALL_BYTES = 1 << 20
# One read takes at most this many stored bytes of a column of strings or lists. More would likely
# need 64-bit offsets.
_JOINABLE_BYTES = 2**31 // 3


class VortexInput(InputFile):
    """A Vortex file. It is sent to workers without its metadata, which each load reads."""

    has_statistics = True

    def __init__(self, location: Location) -> None:
        self.location = location.pinned()
        with self._open() as file:
            self.schema = pa.schema(file.fields(file.columns))
            self.num_rows, self._size = file.num_rows, file.source.size
            is_readable = all(column.dtype.is_readable for column in file.columns)
            self.is_small = self._size <= SMALL_BYTES and is_readable and not file.has_chunks

    @classmethod
    def described(
        cls, location: Location, schema: pa.Schema, rows: int, size: int, is_small: bool
    ) -> Self:
        """Makes the object for a file that was opened in a batch, without reading it again."""
        file = object.__new__(cls)
        file.location, file.schema = location, schema
        file.num_rows, file._size, file.is_small = rows, size, is_small
        return file

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        # A data set can be run long after it was made, and then reads the file as it is by then.
        file = copy.copy(self)
        file.location = self.location.pinned()
        if file.location == self.location and self.is_small and not conditions:
            return file._small_survey(schema, [range(self.num_rows)], 0)
        return file._survey(schema, conditions)

    def _survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        with self._open() as file:
            if pa.schema(file.fields(file.columns)) != self.schema:
                raise self.location.changed()
            columns = file.select(schema.names)
            ranges, skipped = pruned(file, columns, [range(file.num_rows)], conditions)
            if self.is_small and file.source.size == self._size:
                return self._small_survey(schema, ranges, skipped)
            located, rows = [locate(file, c, ranges) for c in columns], sum(map(len, ranges))
            sizes = [
                (x.dtype, file.stored_bytes([x.segments()])) for x in located if not x.dtype.width
            ]
            varying = [size for _, size in sizes]
            row_bytes = row_bytes_rule(schema)(sum(varying) / max(rows, 1))
            text = [size for dtype, size in sizes if dtype.fixed_bits is None]
            joinable = rows * _JOINABLE_BYTES // max([1, *text])
            stored = file.stored_bytes([x.segments() for x in located]) if conditions else 0
            extent = Extent(
                rows, row_bytes, *chunk_starts(located), joinable, stored / max(rows, 1)
            )
            return Survey(self, ranges, extent, skipped)

    def load(
        self,
        device: Device | None,
        schema: pa.Schema,
        ranges: Sequence[range],
        how: Decoding = FOR_JOBS,
    ) -> Table:
        with self._open() as file:
            columns = file.select(schema.names)
            table = read_table(
                device, Request(file, columns, ranges, how.dispatch, how.dictionaries)
            )
            return widened(table, with_dictionaries(schema, table) if how.dictionaries else schema)

    def bytes_skipped(self, schema: pa.Schema, rows: range, conditions: Sequence[Program]) -> int:
        with self._open() as file:
            return pruned(file, file.select(schema.names), [rows], conditions)[1]

    def statistics(self, name: str) -> Statistics | None:
        with self._open() as file:
            return of_file(file, file.select([name])).get(name)

    def stripe_starts(self) -> Ints:
        return np.arange(0, self.num_rows, _STRIPE_ROWS)

    def cheap_cuts(self, schema: pa.Schema, least_rows: int) -> list[int]:
        if self.is_small:
            return []
        with self._open() as file:
            return cheap_cuts(file, file.select(schema.names), least_rows)

    def stream(self, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        count = _FIRST_STREAMED_ROWS
        while rows:
            piece = self.load(None, schema, [rows[:count]]).to_arrow()
            yield piece
            rows, count = rows[count:], next_piece_rows(count, piece.nbytes)

    def _small_survey(self, schema: pa.Schema, ranges: Sequence[range], skipped: int) -> Survey:
        """Surveys by the file's size alone, since walking thousands of files' layouts is slow."""
        row_bytes = row_bytes_rule(schema)(self._size / max(self.num_rows, 1))
        return Survey(self, ranges, Extent.unchunked(sum(map(len, ranges)), row_bytes), skipped)

    @contextlib.contextmanager
    def _open(self) -> Iterator[VortexFile]:
        with self._checked(), VortexFile(self.location.path, self.location.storage_options) as file:
            yield file
