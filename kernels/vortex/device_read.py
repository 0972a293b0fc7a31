"""One read on a device.

Columns go in waves. While one wave is planned and decoded, the next ones' segments are on their
way, so the bus stays busy and only a bounded part of the file is on the device at a time.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.concat import Items, Joiner, count_items
from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.columns.table import Fallback, ReadReport
from tailrace.kernels.errors import DeviceError, TailraceError
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.idle import IdleDevice
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.vortex import host, waves
from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import Kind
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import VALIDITY, Gap, Located
from tailrace.kernels.vortex.container.remote import RemoteSource
from tailrace.kernels.vortex.container.trailers import Tails
from tailrace.kernels.vortex.decode import nested
from tailrace.kernels.vortex.decode.decoder import CannotFuse, Decoder, room_for_dictionary
from tailrace.kernels.vortex.decode.queue import LaunchQueue
from tailrace.kernels.vortex.encodings.node import Plan
from tailrace.kernels.vortex.limits import naming, require
from tailrace.kernels.vortex.plan import Planner, Shape, is_dictionary_coded, no_values
from tailrace.kernels.vortex.segments import Block, SegmentUpload
from tailrace.kernels.vortex.waves import Part, Purpose

Made = TypeVar("Made")

# For so many chunks. Fewer are not worth waking threads for, and more would take much memory.
TAILS_READ_AHEAD = range(256, 1 << 17)


class Request(NamedTuple):
    file: VortexFile
    columns: Sequence[FileColumn]
    ranges: Sequence[range]
    dispatch: str = "auto"
    dictionaries: bool = False


class _Wave(NamedTuple):
    parts: Sequence[Part]
    upload: SegmentUpload
    plans: list[Plan]


class DeviceRead:
    _sends = True

    def __init__(self, device: Device, request: Request) -> None:
        self._device, self._request, self._file = device, request, request.file
        columns = self._columns = list(request.columns)
        # A null row of a nullable root is null in every column.
        root = self._file.dtype
        self._masks_rows = bool(columns) and root.kind is Kind.STRUCT and root.nullable
        if self._masks_rows:
            columns.append(FileColumn(columns[0].name, dtypes.BOOL, (VALIDITY,)))
        compile_all = functools.partial(_compile_all, device, request)
        self._queue = LaunchQueue(device, self._file.path, [c.name for c in columns], compile_all)
        self._tails: Tails | None = None
        self._decoded: dict[int, DeviceColumn] = {}
        self._joiners: dict[int, Joiner] = {}
        self._measured: dict[int, deque[Items]] = defaultdict(deque)
        self._fallbacks: dict[Fallback, None] = {}

    def run(self) -> tuple[list[DeviceColumn], ReadReport]:
        file, request = self._file, self._request
        wholes = waves.whole_columns(file, self._columns, request.ranges)
        ordered = list(waves.waves(file, self._columns, wholes, request.dictionaries))
        tails, block = self._prepare_tails(wholes), self._block(ordered)
        started: deque[_Wave] = deque()
        try:
            if tails:
                tails.send()
            for parts in ordered:
                while not waves.has_room([*(wave.parts for wave in started), parts]):
                    self._decode_first(started, tails)
                segments = np.concatenate([part.segments for part in parts])
                upload = SegmentUpload(self._device, file, segments, self._sends, block)
                started.append(_Wave(parts, upload, []))
                upload.transfer.send()
                del upload
            while started:
                self._decode_first(started, tails)
        finally:
            for transfer in filter(None, [tails, *(wave.upload.transfer for wave in started)]):
                transfer.abandon()
        self._decoded |= {index: joiner.column() for index, joiner in self._joiners.items()}
        columns = [self._decoded[k] for k in range(len(self._columns))]
        if self._masks_rows:
            columns = self._masked(columns[:-1], columns[-1])
        nbytes = file.stored_bytes([part.segments for part in wholes])
        self._queue.raise_faults()
        return columns, ReadReport(self._queue.launches, list(self._fallbacks), nbytes)

    def _prepare_tails(self, wholes: Sequence[Part]) -> Transfer | None:
        """Reading the chunks' trailers is half of planning, and the upload's threads share it."""
        count, source = sum(len(part.segments) for part in wholes), self._file.source
        if not (self._sends and count in TAILS_READ_AHEAD) or isinstance(source, RemoteSource):
            return None
        self._tails = Tails(self._file, np.concatenate([part.segments for part in wholes]))
        gather = self._device.staging.prepare_gather
        return gather(self._tails.data, source.descriptor, self._tails.ranges)

    def _block(self, ordered: Sequence[Sequence[Part]]) -> Block | None:
        parts = [part for wave in ordered for part in wave]
        nbytes, segments = sum(part.nbytes for part in parts), sum(len(p.segments) for p in parts)
        is_one = len(ordered) > 1 and nbytes <= waves.WHOLE_COLUMN_BYTES
        return Block(self._device, nbytes, segments, len(ordered)) if is_one else None

    def _decode_first(self, started: deque[_Wave], tails: Transfer | None) -> None:
        """Until its bytes have arrived, the later waves are planned."""
        if tails:
            with naming(self._file.path):
                tails.finish()
        wave = started[0]
        for other in started:
            if not other.plans and (other is wave or not wave.upload.transfer.is_done()):
                other.plans.extend(self._plan(other))
        self._queue.awaited = wave.upload.transfer
        decoder = Decoder(self._device, self._queue, self._request.dispatch)
        pairs = [(part.column, plan) for part, plan in zip(wave.parts, wave.plans, strict=True)]
        self._count_strings(decoder, pairs)
        columns = [self._for_column(k, self._column, decoder, plan) for k, plan in pairs]
        self._queue.flush_all()
        for part, column in zip(wave.parts, columns, strict=True):
            self._place(part, column)
        started.popleft()

    def _count_strings(self, decoder: Decoder, pairs: Sequence[tuple[int, Plan]]) -> None:
        """With at most one wait for all their dictionaries, and one for the columns."""
        texts = [
            (index, plan)
            for index, plan in pairs
            if plan.dtype.kind is Kind.BYTES and not self._stays_coded(plan)
        ]
        pools = [(index, plan.dictionary) for index, plan in texts if plan.dictionary]
        pools = [(index, pool) for index, pool in pools if not room_for_dictionary(pool)]
        for index, plan in (*pools, *texts):
            self._for_column(index, Decoder.count_ahead, decoder, plan)
        decoder.counter.wait()

    def _column(self, decoder: Decoder, plan: Plan) -> DeviceColumn:
        self._queue.set_aside()  # or each count of lists would wait for the last column's
        if self._stays_coded(plan):
            return nested.as_dictionary(decoder, plan)
        return decoder.column(plan)

    def _stays_coded(self, plan: Plan) -> bool:
        return self._request.dictionaries and is_dictionary_coded(plan)

    def _for_column(
        self, index: int, work: Callable[[Decoder, Plan], Made], decoder: Decoder, plan: Plan
    ) -> Made:
        """Whatever goes wrong, here or on the device, is blamed on that column."""
        self._queue.column, column = index, self._columns[index]
        try:
            with naming(self._file.path, column.name):
                return work(decoder, plan)
        except CannotFuse as error:
            raise self._not_fused(column, str(error), "its tree is too large") from None

    def _place(self, part: Part, column: DeviceColumn) -> None:
        index = part.column
        if part.purpose is Purpose.KEEP:
            self._decoded[index] = column
            return
        items, measured = count_items(column), self._measured[index]
        if part.purpose is Purpose.MEASURE:
            measured.append(items)
            return
        with naming(self._file.path, self._columns[index].name):
            if index not in self._joiners:
                rows = sum(map(len, self._request.ranges))
                self._joiners[index] = Joiner(column, rows, sum(measured, Counter()))
            is_alike = not measured or measured.popleft() == items
            require(is_alike, "it decoded differently the second time; did the file change?")
            self._joiners[index].append(column, items)

    def _plan(self, wave: _Wave) -> Iterator[Plan]:
        file, upload = self._file, wave.upload
        with naming(file.path):
            tails = self._tails or Tails(file, upload.segments).read()
        planner = Planner(file, tails, upload.addresses, self._device.zstd_problem)
        for part in wave.parts:
            with naming(file.path, self._columns[part.column].name):
                plan = planner.plan(part.located, functools.partial(self._fall_back, part))
            self._note(part, planner.shapes)
            planner.shapes = []
            yield plan

    def _note(self, part: Part, shapes: Sequence[Shape]) -> None:
        pass

    def _fall_back(self, part: Part, field: Located, gap: Gap) -> list[pa.Array]:
        assert gap.cause is not None
        column = self._columns[part.column]
        if self._request.dispatch == "fused":
            raise self._not_fused(column, gap.cause.encoding, gap.cause.reason)
        self._fallbacks[Fallback(column.name, gap.cause.encoding, gap.cause.reason)] = None
        return self._decode_on_host(part, field, gap)

    def _decode_on_host(self, part: Part, field: Located, gap: Gap) -> list[pa.Array]:
        (whole,) = self._file.select([self._columns[part.column].name])
        ranges = part_of(part.ranges, gap.out_row, gap.out_row + gap.length)
        return host.read_part(self._file, whole, field.path, ranges)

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


class DryRead(DeviceRead):
    """The real plan, on a device that does nothing. It keeps the shapes that it meets."""

    _sends = False

    def __init__(self, request: Request, like: Device | None = None) -> None:
        self.device = IdleDevice(like)
        self.shapes: list[Shape] = []
        super().__init__(self.device, request)

    def _note(self, part: Part, shapes: Sequence[Shape]) -> None:
        if part.purpose is not Purpose.MEASURE:
            self.shapes += shapes

    def _decode_on_host(self, part: Part, field: Located, gap: Gap) -> list[pa.Array]:
        return no_values(field, gap)


def _compile_all(device: Device, request: Request) -> None:
    """A dry run finds the kernels of all waves, so that they are compiled side by side."""
    with stopwatch.stage("compile"):
        dry = DryRead(request, device)
        with contextlib.suppress(TailraceError):  # the real run will meet it too
            dry.run()
        with ThreadPoolExecutor(usable_cores(), "tailrace-compile") as threads:
            list(threads.map(lambda program: device.resident(*program), dry.device.programs))
