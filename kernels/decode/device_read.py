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

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.concat import Items, Joiner, count_items
from tailrace.kernels.columns.table import Fallback, ReadReport
from tailrace.kernels.decode import nested, waves
from tailrace.kernels.decode.chunked_file import ChunkedFile
from tailrace.kernels.decode.decoder import CannotFuse, Decoder, room_for_dictionary
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.node import ColumnPlan
from tailrace.kernels.decode.queue import LaunchQueue
from tailrace.kernels.decode.waves import Purpose, Wave
from tailrace.kernels.errors import DeviceError, TailraceError
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.runtime.idle import IdleDevice
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.storage.refusals import Unsupported, naming, require
from tailrace.kernels.storage.upload import Arena, Upload

Decoded = TypeVar("Decoded")


class DecodeRequest(NamedTuple):
    """The rows to decode, and how. `tailrace.read` explains the options."""

    file: ChunkedFile
    ranges: Sequence[range]
    dispatch: str = "auto"
    dictionaries: bool = False


class _StartedWave(NamedTuple):
    wave: Wave
    segments: Ints
    upload: Upload
    plans: list[ColumnPlan]  # one for each slice, once it has been planned


class DeviceRead:
    """The loop over a request's waves. It runs once."""

    _is_real = True

    def __init__(self, device: Device, request: DecodeRequest) -> None:
        self._device, self._request, self._file = device, request, request.file
        self._names = request.file.column_names
        compile_all = functools.partial(_compile_all, device, request)
        self._queue = LaunchQueue(device, self._file.path, self._names, compile_all)
        self._decoded: dict[int, DeviceColumn] = {}
        self._joiners: dict[int, Joiner] = {}
        self._measured: dict[int, deque[Items]] = defaultdict(deque)
        self._fallbacks: dict[Fallback, None] = {}

    def run(self) -> tuple[list[DeviceColumn], ReadReport]:
        file, request, numbers = self._file, self._request, range(len(self._names))
        wholes = [waves.locate_slice(file, number, request.ranges) for number in numbers]
        ordered = list(waves.waves(file, wholes, request.dictionaries))
        segments = np.concatenate([np.empty(0, np.int64), *(whole.segments for whole in wholes)])
        metadata = file.read_ahead(self._device, segments) if self._is_real else None
        arena = self._arena(ordered)
        started: deque[_StartedWave] = deque()
        try:
            if metadata:
                metadata.send()
            for wave in ordered:
                while not waves.has_room([*(other.wave for other in started), wave]):
                    self._decode_first(started, metadata)
                started.append(self._prepare(wave, arena))
                started[-1].upload.transfer.send()
            while started:
                self._decode_first(started, metadata)
        finally:
            for transfer in filter(None, [metadata, *(other.upload.transfer for other in started)]):
                transfer.abandon()
        self._decoded |= {index: joiner.column() for index, joiner in self._joiners.items()}
        nbytes = file.stored_bytes(segments)
        self._queue.raise_faults()
        report = ReadReport(self._queue.launches, list(self._fallbacks), nbytes)
        return [self._decoded[number] for number in numbers], report

    def _arena(self, ordered: Sequence[Wave]) -> Arena | None:
        nbytes = sum(wave.nbytes for wave in ordered)
        segments = sum(len(piece.segments) for wave in ordered for piece in wave.slices)
        is_one = len(ordered) > 1 and nbytes <= waves.WHOLE_COLUMN_BYTES
        return Arena(self._device, nbytes, segments, len(ordered)) if is_one else None

    def _prepare(self, wave: Wave, arena: Arena | None) -> _StartedWave:
        file, segments = self._file, np.concatenate([piece.segments for piece in wave.slices])
        ranges = file.segment_offsets[segments], file.segment_lengths[segments]
        upload = Upload(self._device, file.source, *ranges, self._is_real, arena)
        return _StartedWave(wave, segments, upload, [])

    def _decode_first(self, started: deque[_StartedWave], metadata: Transfer | None) -> None:
        """Until its bytes have arrived, the later waves are planned."""
        if metadata:
            with naming(self._file.path):
                metadata.finish()
        first = started[0]
        for other in started:
            if not other.plans and (other is first or not first.upload.transfer.is_done()):
                other.plans.extend(self._plan(other))
        self._queue.awaited = first.upload.transfer
        decoder = Decoder(self._device, self._queue, self._request.dispatch)
        indices = [piece.column for piece in first.wave.slices]
        pairs = list(zip(indices, first.plans, strict=True))
        self._count_strings(decoder, pairs)
        columns = [self._for_column(k, self._column, decoder, plan) for k, plan in pairs]
        self._queue.flush_all()
        for index, column in zip(indices, columns, strict=True):
            self._place(index, column, first.wave.purpose)
        started.popleft()

    def _count_strings(self, decoder: Decoder, pairs: Sequence[tuple[int, ColumnPlan]]) -> None:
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

    def _column(self, decoder: Decoder, plan: ColumnPlan) -> DeviceColumn:
        self._queue.set_aside()  # or each count of lists would wait for the last column's
        if self._stays_coded(plan):
            return nested.as_dictionary(decoder, plan)
        return decoder.column(plan)

    def _stays_coded(self, plan: ColumnPlan) -> bool:
        return self._request.dictionaries and nested.is_dictionary_coded(plan)

    def _for_column(
        self,
        index: int,
        work: Callable[[Decoder, ColumnPlan], Decoded],
        decoder: Decoder,
        plan: ColumnPlan,
    ) -> Decoded:
        """Whatever goes wrong, here or on the device, is blamed on that column."""
        self._queue.column = index
        try:
            with naming(self._file.path, self._names[index]):
                return work(decoder, plan)
        except CannotFuse as error:
            raise self._not_fused(index, str(error), "its tree is too large") from None

    def _place(self, index: int, column: DeviceColumn, purpose: Purpose) -> None:
        if purpose is Purpose.KEEP:
            self._decoded[index] = column
            return
        items, measured = count_items(column), self._measured[index]
        if purpose is Purpose.MEASURE:
            measured.append(items)
            return
        with naming(self._file.path, self._names[index]):
            if index not in self._joiners:
                rows = sum(map(len, self._request.ranges))
                self._joiners[index] = Joiner(column, rows, sum(measured, Counter()))
            is_alike = not measured or measured.popleft() == items
            require(is_alike, "it decoded differently the second time; did the file change?")
            self._joiners[index].append(column, items)

    def _plan(self, started: _StartedWave) -> Iterator[ColumnPlan]:
        file = self._file
        with naming(file.path):
            plan_slice = file.planner(self._device, started.segments, started.upload.addresses)
        for piece in started.wave.slices:
            with naming(file.path, self._names[piece.column]):
                plan = plan_slice(piece, functools.partial(self._fall_back, piece.column))
            yield plan

    def _fall_back(self, index: int, cause: Unsupported) -> bool:
        if self._request.dispatch == "fused":
            raise self._not_fused(index, cause.encoding, cause.reason)
        self._fallbacks[Fallback(self._names[index], cause.encoding, cause.reason)] = None
        return self._is_real

    def _not_fused(self, index: int, encoding: str, reason: str) -> DeviceError:
        return DeviceError(
            f'{self._file.path}, column {self._names[index]!r}: dispatch="fused" cannot decode '
            f'{encoding} ({reason}); use dispatch="auto"'
        )


class DryRead(DeviceRead):
    """The real plan, on a device that does nothing. It reads only metadata."""

    _is_real = False

    def __init__(self, request: DecodeRequest, like: Device | None = None) -> None:
        self.device = IdleDevice(like)
        super().__init__(self.device, request)


def _compile_all(device: Device, request: DecodeRequest) -> None:
    """A dry run finds the kernels of all waves, so that they are compiled side by side."""
    with stopwatch.stage("compile"):
        dry = DryRead(request, device)
        with contextlib.suppress(TailraceError):  # the real run will meet it too
            dry.run()
        with ThreadPoolExecutor(usable_cores(), "tailrace-compile") as threads:
            list(threads.map(lambda program: device.resident(*program), dry.device.programs))
