"""The statistics of every zone of rows, gathered as a file is written. It launches `zones.cu`."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.vortex.write.arrays import Arrays, Holds
from tailrace.kernels.vortex.write.work import BOUND_BYTES, ZONE, Jobs

NULLS, NANS, TEXT_BYTES, _KEYS = range(4)
_TEXT_WORDS = BOUND_BYTES // 8 + 1


class Zones(NamedTuple):
    """The statistics of some columns. Each array has a row per column, and an entry per zone.

    `low` and `high` are keys: bytes that sort as their values do. In a zone without a value, the
    low key is above the high one.
    """

    counts: Ints  # its first index is NULLS, NANS or TEXT_BYTES
    low: NDArray[np.bytes_]
    high: NDArray[np.bytes_]

    def merged(self, zones: slice = slice(None)) -> Zones:
        """Merges those zones into one."""
        low, high = self.low[:, zones], self.high[:, zones]
        return Zones(
            self.counts[:, :, zones].sum(axis=2, keepdims=True),
            np.take_along_axis(low, low.argmin(axis=1, keepdims=True), 1),
            np.take_along_axis(high, high.argmax(axis=1, keepdims=True), 1),
        )

    def part(self, zones: slice) -> Zones:
        return Zones(self.counts[:, :, zones], self.low[:, zones], self.high[:, zones])

    @staticmethod
    def joined(parts: Sequence[Zones]) -> Zones:
        if len(parts) == 1:
            return parts[0]
        return Zones(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


class Group(NamedTuple):
    """Columns whose statistics have one form."""

    holds: int
    width: int  # the bytes of a number, or 0 for text
    columns: Ints
    pieces: list[Zones]

    @property
    def key_words(self) -> int:
        return _TEXT_WORDS if self.holds == Holds.TEXT else max(self.width // 8, 1)


class ZoneMaps:
    """The zones of all the columns of a file, for the rows that have been written so far."""

    def __init__(self) -> None:
        self.rows = 0
        self.groups: list[Group] = []

    def extend(self, device: Device, columns: Arrays) -> Ints:
        """Takes in the next rows, and waits. Gives NULLS, NANS and TEXT_BYTES for each column."""
        self.groups = self.groups or _grouped(columns)
        lead, rows = self.rows % ZONE, int(columns.count[0])
        count = -(-(lead + rows) // ZONE)
        words = np.empty(len(columns), np.int64)
        for group in self.groups:
            words[group.columns] = group.key_words
        order = np.concatenate([group.columns for group in self.groups])
        sizes = count * (_KEYS + 2 * words[order])
        out, starts = device.empty(int(sizes.sum()), np.uint64), sizes.cumsum() - sizes
        jobs = columns[order].but(a=lead, b=words[order], out=device.address(out) + 8 * starts)
        Jobs(device, jobs, ZONE, least_tiles=count).launch("zones", "measure_zones")
        found, totals = device.download(out), np.empty((_KEYS, len(columns)), np.int64)
        for group in self.groups:
            shape = len(group.columns), count, _KEYS + 2 * group.key_words
            own, found = np.split(found, [np.prod(shape)])
            zones = _parsed(own.reshape(shape), group.key_words)
            totals[:, group.columns] = zones.counts.sum(axis=2)
            if lead:  # the last zone so far goes on in these rows
                before = group.pieces.pop()
                zones = Zones.joined([before.part(slice(-1, None)), zones])
                zones = Zones.joined([zones.merged(slice(2)), zones.part(slice(2, None))])
                group.pieces.extend([before.part(slice(-1))] * (before.low.shape[1] > 1))
            group.pieces.append(zones)
        self.rows += rows
        return totals

    def keeps_within(self, column: int, allowed: range) -> bool:
        """Whether the latest rows of a column of signed integers or decimals are all allowed."""
        group, place = self._places[column]
        zones, size = group.pieces[-1], 8 * group.key_words
        ends = max(allowed.start + 2 ** (8 * size - 1), 0), allowed[-1] + 2 ** (8 * size - 1)
        low, high = (min(end, 2 ** (8 * size) - 1).to_bytes(size, "big") for end in ends)
        return bool(((zones.low[place] >= low) & (zones.high[place] <= high)).all())

    @functools.cached_property
    def _places(self) -> dict[int, tuple[Group, int]]:
        return {c: (g, place) for g in self.groups for place, c in enumerate(g.columns.tolist())}


def _grouped(columns: Arrays) -> list[Group]:
    widths = np.where(columns.holds == Holds.TEXT, 0, columns.width)
    members = defaultdict(list)
    for index, form in enumerate(zip(columns.holds.tolist(), widths.tolist(), strict=True)):
        members[form].append(index)
    return [Group(holds, width, np.array(m), []) for (holds, width), m in members.items()]


def _parsed(records: NDArray[np.uint64], words: int) -> Zones:
    low, high = ~records[:, :, _KEYS : _KEYS + words], records[:, :, _KEYS + words :]
    keys = (key.astype(">u8", order="C").view(f"S{8 * words}")[:, :, 0] for key in (low, high))
    return Zones(np.moveaxis(records[:, :, :_KEYS], 2, 0).astype(np.int64), *keys)
