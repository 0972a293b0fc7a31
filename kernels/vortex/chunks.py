"""A Vortex file as the decoder sees it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.columns.table import ReadReport
from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.chunked_file import ChunkedFile, ColumnSlice, FallBack, SlicePlanner
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.node import ColumnPlan
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.staging import Staging, Transfer
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.remote import RemoteSource
from tailrace.kernels.vortex import host
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import VALIDITY, Gap, Located, locate
from tailrace.kernels.vortex.container.trailers import Tails
from tailrace.kernels.vortex.plan import Planner, no_values
from tailrace.kernels.vortex.shapes import Shape, ShapeParser

# The upload's threads read and parse the chunks' trailers if their number is in this range. Fewer
# are not worth waking threads for, and more would take much memory.
TAILS_READ_AHEAD = range(256, 1 << 17)


class VortexChunks(ChunkedFile):
    """Some columns of a file, for one read.

    A null row of a nullable root is null in every column. The root's validity is then decoded as
    one more column, which `masked` applies to the others.
    """

    def __init__(self, file: VortexFile, columns: Sequence[FileColumn]) -> None:
        self._file, self._columns = file, list(columns)
        self._masks_rows = bool(columns) and file.dtype.kind is Kind.STRUCT and file.dtype.nullable
        if self._masks_rows:
            self._columns.append(FileColumn(columns[0].name, dtypes.BOOL, (VALIDITY,)))
        self.path, self.source = file.path, file.source
        self.column_names = [column.name for column in self._columns]
        self.segment_offsets, self.segment_lengths = file.segment_offsets, file.segment_lengths
        self._tails: Tails | None = None

    def locate(self, column: int, ranges: Sequence[range]) -> Located:
        return locate(self._file, self._columns[column], ranges)

    def read_ahead(self, staging: Staging, segments: Ints) -> Transfer | None:
        """Has the upload's threads read the chunks' trailers, which would slow planning down."""
        if len(segments) not in TAILS_READ_AHEAD or isinstance(self.source, RemoteSource):
            return None
        tails = self._tails = Tails(self._file, segments)
        return staging.prepare_gather(tails.data, self.source.descriptor, tails.ranges)

    def planner(
        self,
        staging: Staging | None,
        slices: Sequence[ColumnSlice],
        segments: Ints,
        addresses: Ints,
    ) -> tuple[SlicePlanner, Transfer | None]:
        by_segment = np.zeros(len(self.segment_offsets), np.int64)
        by_segment[segments] = addresses
        file, parser, calls = self._file, None, None
        if self._tails:
            parser = ShapeParser(file, self._tails, by_segment)
        located = [cast(Located, own.chunks) for own in slices]
        if parser and staging:
            calls = parser.prepare_ahead(staging, located)

        def plan_all(fall_back: FallBack) -> Iterator[ColumnPlan]:
            own = parser or ShapeParser(file, Tails(file, segments).read(), by_segment)
            if not calls:
                own.run_ahead(located)
            planner = Planner(own)
            for piece in slices:
                with naming(file.path, self.column_names[piece.column]):
                    on_host = functools.partial(self._decode_gap, piece, fall_back)
                    plan = planner.plan(cast(Located, piece.chunks), on_host)
                self.note_shapes(piece, planner.shapes)
                planner.shapes = []
                yield plan

        return plan_all, calls

    def stored_bytes(self, segments: Ints) -> int:
        return self._file.stored_bytes([segments])

    def _decode_gap(
        self, piece: ColumnSlice, fall_back: FallBack, field: Located, gap: Gap
    ) -> list[pa.Array]:
        assert gap.cause is not None
        if not fall_back(piece.column, gap.cause):
            return no_values(field, gap)
        ranges = part_of(piece.ranges, gap.out_row, gap.out_row + gap.length)
        return self._on_host(self.column_names[piece.column], field.path, ranges)

    def _on_host(self, name: str, path: tuple[int, ...], ranges: Sequence[range]) -> list[pa.Array]:
        return host.read_part(self._file, self._file.select([name])[0], path, ranges)

    def note_shapes(self, piece: ColumnSlice, shapes: Sequence[Shape]) -> None:
        """Is told the shapes that a slice was planned with. `tailrace explain` overrides it."""

    def masked(
        self, columns: list[DeviceColumn], report: ReadReport
    ) -> tuple[list[DeviceColumn], ReadReport]:
        """The wanted columns, with the validity of a nullable root applied to each."""
        if not self._masks_rows:
            return columns, report
        *wanted, valid = columns
        masked = [
            column.with_validity(
                bitmaps.intersect(column.device, len(column), column.validity, valid.buffers[1], 1)
            )
            for column in wanted
        ]
        return masked, dataclasses.replace(report, launches=report.launches + len(wanted))
