"""The loop of a read on a device, for any format.

Columns go in waves. While one wave is planned and decoded, the next ones' bytes are on their way,
so the bus stays busy and only a bounded part of the file is on the device at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.concat import Items, Joiner, concat_columns, count_items
from tailrace.kernels.decode import waves
from tailrace.kernels.decode.waves import Purpose, Slice, Wave
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.storage.refusals import naming, require
from tailrace.kernels.storage.source import ByteSource
from tailrace.kernels.storage.upload import Arena, Upload

Plan = TypeVar("Plan")


class WavePlanner(NamedTuple, Generic[Plan]):
    """How to plan a wave. `plan` is called once, normally while the wave's bytes are uploaded."""

    plan: Callable[[], Plan]
    awaited: Transfer | None = None  # work for the upload's threads, which precedes `plan`


class _StartedWave(Generic[Slice, Plan]):
    """A wave whose upload has begun, and that has not been decoded yet."""

    def __init__(self, wave: Wave[Slice], upload: Upload, planner: WavePlanner[Plan]) -> None:
        self.wave, self.upload, self._planner = wave, upload, planner
        self.transfers = list(filter(None, [planner.awaited, upload.transfer]))
        self._plan: Plan | None = None

    def can_plan(self) -> bool:
        return self._planner.awaited is None or self._planner.awaited.is_done()

    def plan(self) -> Plan:
        if self._plan is None:
            if self._planner.awaited:
                self._planner.awaited.finish()
            self._plan = self._planner.plan()
        return self._plan


class WaveLoop(ABC, Generic[Slice, Plan]):
    """The base of a format's reader. An instance serves one read.

    A subclass says where a wave's bytes lie, plans the wave and decodes it. This class overlaps
    those steps with the uploads, and joins the slices of large columns.
    """

    _is_real = True  # a dry run reads no data

    def __init__(
        self, device: Device, path: str, source: ByteSource, names: Sequence[str], rows: int
    ) -> None:
        self._device, self._path, self._source = device, path, source
        self._names, self._rows, self.bytes_read = names, rows, 0
        # For a column that is read in slices, this bounds its text and list items by what the file
        # states. Such a column needs no pass that measures it.
        self._stated_items: dict[int, Items] = {}
        self._measured: dict[int, deque[Items]] = defaultdict(deque)
        self._joiners: dict[int, Joiner] = {}
        self._kept: dict[int, list[DeviceColumn]] = defaultdict(list)

    @abstractmethod
    def _byte_ranges(self, wave: Wave[Slice]) -> tuple[Ints, Ints]:
        """The offsets and lengths of the file's bytes that the wave needs."""

    @abstractmethod
    def _planner(self, wave: Wave[Slice], addresses: Ints) -> WavePlanner[Plan]:
        """Prepares the planning of a wave. `addresses` say where each byte range will be."""

    @abstractmethod
    def _decode(self, wave: Wave[Slice], plan: Plan, transfer: Transfer) -> list[DeviceColumn]:
        """Gives a column for each slice. It must finish the transfer before its first launch."""

    def _has_room(self, started: Sequence[Wave[Slice]]) -> bool:
        return waves.has_room(started)

    def _count_items(self, column: DeviceColumn) -> Items:
        return count_items(column)

    def _read(
        self, ordered: Iterable[Wave[Slice]], metadata: Transfer | None = None
    ) -> dict[int, DeviceColumn]:
        """Decodes the waves, and gives the columns by number.

        `metadata` is sent first, and finished before anything else is sent. If the waves are all
        known beforehand, they may share one allocation.
        """
        arena = self._arena(ordered) if isinstance(ordered, Sequence) else None
        started: deque[_StartedWave[Slice, Plan]] = deque()
        try:
            if metadata:
                metadata.send()
            for wave in ordered:
                while not self._has_room([*(other.wave for other in started), wave]):
                    self._decode_first(started)
                self._start(started, wave, arena, metadata)
            while started:
                self._decode_first(started)
        finally:
            begun = (transfer for other in started for transfer in other.transfers)
            for transfer in filter(None, [metadata, *begun]):
                transfer.abandon()
        for index, joiner in self._joiners.items():
            self._kept[index].insert(0, joiner.column())
        return {index: self._joined(index) for index in list(self._kept)}

    def _joined(self, index: int) -> DeviceColumn:
        parts = self._kept.pop(index)
        if len(parts) == 1:
            return parts[0]
        with naming(self._path, self._names[index]):
            return concat_columns(parts)

    def _arena(self, ordered: Sequence[Wave[Slice]]) -> Arena | None:
        nbytes = sum(wave.nbytes for wave in ordered)
        if len(ordered) < 2 or nbytes > waves.WHOLE_COLUMN_BYTES:
            return None
        ranges = sum(len(self._byte_ranges(wave)[0]) for wave in ordered)
        with naming(self._path):
            return Arena(self._device, nbytes, ranges, len(ordered))

    def _start(
        self,
        started: deque[_StartedWave[Slice, Plan]],
        wave: Wave[Slice],
        arena: Arena | None,
        metadata: Transfer | None,
    ) -> None:
        ranges = self._byte_ranges(wave)
        self.bytes_read += wave.nbytes * (wave.purpose is not Purpose.MEASURE)
        with naming(self._path):
            upload = Upload(self._device, self._source, *ranges, self._is_real, arena)
        started.append(_StartedWave(wave, upload, self._planner(wave, upload.addresses)))
        if metadata:
            with naming(self._path):
                metadata.finish()
        for transfer in started[-1].transfers:
            transfer.send()

    def _decode_first(self, started: deque[_StartedWave[Slice, Plan]]) -> None:
        """Decodes the oldest wave.

        While its bytes are still on their way, later waves are planned.
        """
        first = started[0]
        for other in started:
            if other is first or (other.can_plan() and not first.upload.transfer.is_done()):
                other.plan()
        columns = self._decode(first.wave, first.plan(), first.upload.transfer)
        for piece, column in zip(first.wave.slices, columns, strict=True):
            self._place(piece.column, column, first.wave.purpose)
        started.popleft()

    def _place(self, index: int, column: DeviceColumn, purpose: Purpose) -> None:
        """Keeps a decoded slice, notes its size, or copies it into its column."""
        if purpose is Purpose.KEEP or index in self._kept:
            self._kept[index].append(column)
            return
        items, measured = self._count_items(column), self._measured[index]
        if purpose is Purpose.MEASURE:
            measured.append(items)
            return
        with naming(self._path, self._names[index]):
            if index not in self._joiners:
                room = self._stated_items.get(index) or sum(measured, Counter())
                self._joiners[index] = Joiner(column, self._rows, room)
            is_alike = not measured or measured.popleft() == items
            require(is_alike, "it decoded differently the second time; did the file change?")
            if self._joiners[index].has_room(items):
                self._joiners[index].append(column, items)
            else:  # the file stated too few, so the rest is joined on at the end
                self._kept[index].append(column)
