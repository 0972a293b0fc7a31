"""One read on a device.

Columns go in waves. While one wave is planned and decoded, the next ones' segments are on their
way, so the bus stays busy and only a bounded part of the file is on the device at a time.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.columns.table import Fallback, ReadReport
from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.vortex import host
from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import Kind
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import VALIDITY, Gap, Located, locate, stored_bytes
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.decode import nested
from tailrace.kernels.vortex.decode.decoder import CannotFuse, Decoder
from tailrace.kernels.vortex.decode.queue import LaunchQueue
from tailrace.kernels.vortex.encodings.node import Plan
from tailrace.kernels.vortex.limits import naming
from tailrace.kernels.vortex.plan import Planner, Shape, is_dictionary_coded
from tailrace.kernels.vortex.segments import SegmentUpload

WAVE_BYTES = 384 << 20
WAVES_AHEAD = 1


class DeviceRead:
    def __init__(
        self,
        device: Device,
        file: VortexFile,
        columns: Sequence[FileColumn],
        ranges: Sequence[range],
        dispatch: str,
        dictionaries: bool = False,
    ) -> None:
        self.shapes: list[Shape] = []
        self._device = device
        self._file = file
        self._ranges = ranges
        self._dispatch = dispatch
        self._dictionaries = dictionaries
        self._columns = list(columns)
        # A null row of a nullable root is null in every column.
        self._masks_rows = bool(columns) and file.dtype.kind is Kind.STRUCT and file.dtype.nullable
        if self._masks_rows:
            self._columns.append(FileColumn(columns[0].name, dtypes.BOOL, (VALIDITY,)))
        self._queue = LaunchQueue(device, file.path, [column.name for column in self._columns])
        self._located: list[Located] = []
        self._decoded: dict[int, DeviceColumn] = {}
        self._fallbacks: dict[Fallback, None] = {}

    def run(self) -> tuple[list[DeviceColumn], ReadReport]:
        for column in self._columns:
            with naming(self._file.path, column.name):
                self._located.append(locate(self._file, column, self._ranges))
        started: deque[tuple[list[int], SegmentUpload]] = deque()
        try:
            for wave in self._waves():
                segments = np.concatenate([self._located[k].segments() for k in wave])
                started.append((wave, self._upload(segments)))
                if len(started) > WAVES_AHEAD:
                    self._decode(*started[0])
                    started.popleft()
            while started:
                self._decode(*started[0])
                started.popleft()
        finally:
            for _, upload in started:
                upload.transfer.abandon()
        columns = [self._decoded[k] for k in range(len(self._columns))]
        if self._masks_rows:
            columns = self._masked(columns[:-1], columns[-1])
        self._queue.raise_faults()
        nbytes = stored_bytes(self._file, self._located)
        return columns, ReadReport(self._queue.launches, list(self._fallbacks), nbytes)

    def _upload(self, segments: Ints) -> SegmentUpload:
        return SegmentUpload(self._device, self._file, segments)

    def _waves(self) -> list[list[int]]:
        """Fixed-width columns first: their launches can wait for each other, and so be shared."""
        order = sorted(range(len(self._columns)), key=lambda k: not self._columns[k].dtype.width)
        waves: list[list[int]] = []
        room = -1
        for index in order:
            size = int(self._file.segment_lengths[self._located[index].segments()].sum())
            if size > room:
                waves.append([])
                room = max(WAVE_BYTES, size)
            waves[-1].append(index)
            room -= size
        return waves

    def _decode(self, wave: Sequence[int], upload: SegmentUpload) -> None:
        plans = [self._plan(index, upload) for index in wave]
        upload.transfer.finish()
        decoder = Decoder(self._device, self._queue, self._dispatch)
        for index, plan in zip(wave, plans, strict=True):
            self._queue.column, column = index, self._columns[index]
            try:
                with naming(self._file.path, column.name):
                    if self._dictionaries and is_dictionary_coded(plan):
                        self._decoded[index] = nested.as_dictionary(decoder, plan)
                    else:
                        self._decoded[index] = decoder.column(plan)
            except CannotFuse as error:
                raise self._not_fused(column, str(error), "its tree is too large") from None
        self._queue.flush()

    def _plan(self, index: int, upload: SegmentUpload) -> Plan:
        column = self._columns[index]
        fall_back = functools.partial(self._fall_back, column)
        planner = Planner(self._file, upload.addresses, fall_back, self._device.zstd_problem())
        with naming(self._file.path, column.name):
            plan = planner.plan(self._located[index])
        self.shapes += planner.shapes
        return plan

    def _fall_back(self, column: FileColumn, part: Located, gap: Gap) -> list[pa.Array]:
        assert gap.cause is not None
        if self._dispatch == "fused":
            raise self._not_fused(column, gap.cause.encoding, gap.cause.reason)
        self._fallbacks[Fallback(column.name, gap.cause.encoding, gap.cause.reason)] = None
        return self._decode_on_host(column, part, gap)

    def _decode_on_host(self, column: FileColumn, part: Located, gap: Gap) -> list[pa.Array]:
        (whole,) = self._file.select([column.name])
        ranges = part_of(self._ranges, gap.out_row, gap.out_row + gap.length)
        return host.read_part(self._file, whole, part.path, ranges)

    def _not_fused(self, column: FileColumn, encoding: str, reason: str) -> DeviceError:
        return DeviceError(
            f'{self._file.path}, column {column.name!r}: dispatch="fused" cannot decode '
            f'{encoding} ({reason}); use dispatch="auto"'
        )

    def _masked(self, columns: Sequence[DeviceColumn], valid: DeviceColumn) -> list[DeviceColumn]:
        self._queue.launches += len(columns)
        return [
            column.with_validity(
                bitmaps.intersect(self._device, len(column), column.validity, valid.buffers[1], 1)
            )
            for column in columns
        ]
