"""One read on a device, of a format whose chunks are trees of nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar
from weakref import WeakSet

import numpy as np

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Fallback, ReadReport
from tailrace.kernels.decode import codegen, fusion, nested, waves
from tailrace.kernels.decode.chunked_file import ChunkedFile, ColumnSlice
from tailrace.kernels.decode.decoder import CannotFuse, Decoder, needs_counting
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.node import ColumnPlan
from tailrace.kernels.decode.queue import LaunchQueue
from tailrace.kernels.decode.wave_loop import WaveLoop, WavePlanner
from tailrace.kernels.decode.waves import Wave
from tailrace.kernels.errors import DeviceError, TailraceError
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.runtime.idle import IdleDevice
from tailrace.kernels.runtime.modules import Module
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.storage.refusals import Unsupported, naming
from tailrace.kernels.storage.remote import RemoteSource

Decoded = TypeVar("Decoded")

_devices_that_have_read: WeakSet[Device] = WeakSet()


class DecodeRequest(NamedTuple):
    """The rows to decode, and how. `tailrace.read` explains the options."""

    file: ChunkedFile
    ranges: Sequence[range]
    dispatch: str = "auto"
    dictionaries: bool = False


class DeviceRead(WaveLoop[ColumnSlice, list[ColumnPlan]]):
    """Reads a `ChunkedFile`: each slice gets a plan of nodes, which generated kernels decode.

    An instance serves one call of `run`.
    """

    def __init__(self, device: Device, request: DecodeRequest) -> None:
        file, rows = request.file, sum(map(len, request.ranges))
        super().__init__(device, file.path, file.source, file.column_names, rows)
        self._request, self._file = request, file
        self._compiler = _Compiler(device, request)
        self._queue = LaunchQueue(device, file.path, self._names, self._compiler.require)
        self._fallbacks: dict[Fallback, None] = {}

    def run(self) -> tuple[list[DeviceColumn], ReadReport]:
        file, request, numbers = self._file, self._request, range(len(self._names))
        wholes = [waves.locate_slice(file, number, request.ranges) for number in numbers]
        ordered = list(waves.waves(file, wholes, request.dictionaries))
        segments = _segments(wholes)
        with contextlib.closing(self._compiler):
            if self._is_real:
                self._compiler.start_if_first()
            # This must come later: a dry run could not yet use the metadata that it makes room for.
            metadata = file.read_ahead(self._device.staging, segments) if self._is_real else None
            decoded = self._read(ordered, metadata)
        nbytes = file.stored_bytes(segments)
        self._queue.raise_faults()
        report = ReadReport(self._queue.launches, list(self._fallbacks), nbytes)
        return [decoded[number] for number in numbers], report

    def _byte_ranges(self, wave: Wave[ColumnSlice]) -> tuple[Ints, Ints]:
        segments = _segments(wave.slices)
        return self._file.segment_offsets[segments], self._file.segment_lengths[segments]

    def _planner(self, wave: Wave[ColumnSlice], addresses: Ints) -> WavePlanner[list[ColumnPlan]]:
        staging, segments = self._device.staging if self._is_real else None, _segments(wave.slices)
        plan_all, calls = self._file.planner(staging, wave.slices, segments, addresses)

        def plan() -> list[ColumnPlan]:
            with naming(self._path):
                return list(plan_all(self._fall_back))

        return WavePlanner(plan, calls)

    def _decode(
        self, wave: Wave[ColumnSlice], plan: list[ColumnPlan], transfer: Transfer
    ) -> list[DeviceColumn]:
        self._queue.awaited = transfer
        decoder = Decoder(self._device, self._queue, self._request.dispatch)
        pairs = list(zip((piece.column for piece in wave.slices), plan, strict=True))
        self._count_strings(decoder, pairs)
        # While the device counts, the host queues the columns that need no count.
        flat = {
            k: one for k, one in pairs if not (one.dtype.is_nested or one.dtype.kind is Kind.BYTES)
        }
        columns = {k: self._for_column(k, self._column, decoder, one) for k, one in flat.items()}
        self._queue.set_aside()
        decoder.counter.wait()
        # The device decodes the flat columns while the host queues the rest.
        if columns and self._rows >= fusion.MANY_ROWS:
            self._queue.flush_all()
        for k, one in pairs:
            if k not in flat:
                columns[k] = self._for_column(k, self._column, decoder, one)
        self._queue.flush_all()
        return [columns[k] for k, _ in pairs]

    def _count_strings(self, decoder: Decoder, pairs: Sequence[tuple[int, ColumnPlan]]) -> None:
        """Starts counting the wave's strings, with at most one wait for all their dictionaries."""
        texts = [
            (index, plan)
            for index, plan in pairs
            if plan.dtype.kind is Kind.BYTES and not self._stays_coded(plan)
        ]
        pools = [(index, plan.dictionary) for index, plan in texts if plan.dictionary]
        pools = [(index, pool) for index, pool in pools if needs_counting(pool)]
        for index, plan in (*pools, *texts):
            self._for_column(index, Decoder.count_ahead, decoder, plan)
        decoder.counter.launch()

    def _column(self, decoder: Decoder, plan: ColumnPlan) -> DeviceColumn:
        stays_coded = self._stays_coded(plan)
        if stays_coded or plan.dtype.is_nested:
            # Otherwise its counts would wait for the previous columns to be decoded.
            self._queue.set_aside()
        return nested.as_dictionary(decoder, plan) if stays_coded else decoder.column(plan)

    def _stays_coded(self, plan: ColumnPlan) -> bool:
        return self._request.dictionaries and nested.is_dictionary_coded(plan)

    def _for_column(
        self,
        index: int,
        work: Callable[[Decoder, ColumnPlan], Decoded],
        decoder: Decoder,
        plan: ColumnPlan,
    ) -> Decoded:
        """Calls `work`. Whatever goes wrong, here or on the device, is blamed on that column."""
        self._queue.column = index
        try:
            with naming(self._file.path, self._names[index]):
                return work(decoder, plan)
        except CannotFuse as error:
            raise self._not_fused(index, str(error), "its tree is too large") from None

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
    """Plans a read as usual, but on a device that does nothing. It reads only metadata."""

    _is_real = False

    def __init__(
        self, request: DecodeRequest, like: Device | None = None, only_lists: bool = False
    ) -> None:
        """If it `only_lists` its kernels, it makes no tables for them and counts no launches."""
        self.device = IdleDevice(like)
        super().__init__(self.device, request)
        self._queue.only_lists = only_lists


def _segments(slices: Sequence[ColumnSlice]) -> Ints:
    return np.concatenate([piece.segments for piece in slices] or [np.empty(0, np.int64)])


class _Compiler:
    """Finds the kernels of all a read's waves by a dry run, and compiles them side by side."""

    def __init__(self, device: Device, request: DecodeRequest) -> None:
        self._device, self._request = device, request
        self._threads: ThreadPoolExecutor | None = None
        self._modules: list[Future[Module]] = []

    def start_if_first(self) -> None:
        """Starts at once in a device's first read, so that its kernels compile beside host code.

        A remote file waits, since a dry run would fetch its metadata in many small requests.
        """
        is_local = not isinstance(self._request.file.source, RemoteSource)
        if is_local and self._device not in _devices_that_have_read:
            _devices_that_have_read.add(self._device)
            self._start()

    def require(self, source: str) -> None:
        """Waits for all the kernels, unless none is under way and this one is compiled already."""
        if not (self._threads or self._device.has_compiled(source, codegen.OPTIONS)):
            self._start()
        with stopwatch.stage("compile"):
            while self._modules:
                self._modules.pop().result()

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    def _start(self) -> None:
        device, self._threads = self._device, ThreadPoolExecutor(usable_cores(), "tailrace-compile")
        with stopwatch.stage("compile"):
            dry = DryRead(self._request, device, only_lists=True)
            with contextlib.suppress(TailraceError):  # the real run will raise the same error
                dry.run()
            programs = *dry.device.programs, *device.table_programs()
            self._modules = [self._threads.submit(device.resident, *each) for each in programs]
