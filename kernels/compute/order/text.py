"""Ranking text on a device, so that it can be sorted as integers are.

A *run* is rows that are tied so far. Each round finds the first byte at which a run's texts differ,
sorts the run by a few bytes from there, and splits it. A run of equal texts is settled and drops
out. So neither a long common prefix nor a long repeated value costs a round.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.offsets import Offsets
from tailrace.kernels.compute import views
from tailrace.kernels.compute.order import radix
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

_LENGTH_BITS = 3


class _Ties(NamedTuple):
    """The rows that are still tied. This mirrors `Ties` in text.cu."""

    size: int
    runs: int = 1
    arrays: tuple[DeviceArray | None, ...] = (None,) * 5

    def argument(self, device: Device) -> np.void:
        return struct(self.size, *(take.address_of(device, array) for array in self.arrays))


def ranks(device: Device, column: DeviceColumn) -> DeviceArray:
    """Returns each row's rank as a uint32, with no gaps. A null counts as empty text."""
    rows, view = len(column), struct(*views.view_words(column))
    order, begins_run = device.empty(rows, np.uint32), device.zeros(rows)
    first = ties = _Ties(rows)
    while following := _round(device, view, ties, order, begins_run):
        ties = following
    found = device.zeros(rows, np.uint32)
    if ties is not first:
        heads = bitmaps.pack(device, begins_run, rows)
        before = take.count_before(device, heads, rows)
        arguments = order, np.uint64(rows), _counted(device, heads, before), found
        _launch(device, "write_ranks", rows, *arguments)
    return found


def _round(
    device: Device, view: np.void, ties: _Ties, order: DeviceArray, begins_run: DeviceArray
) -> _Ties | None:
    """Splits every run that has different texts. Returns None if there is no such run."""
    given, differences = ties.argument(device), device.zeros(ties.runs, np.uint32)
    _launch(device, "find_differences", ties.size, view, given, differences)
    is_kept, is_kept_head = (bitmaps.allocate(device, ties.size) for _ in range(2))
    _launch(device, "mark_unsettled", ties.size, given, differences, is_kept, is_kept_head)
    runs = take.count_before(device, is_kept_head, ties.size)
    if not runs.total:
        return None
    kept = take.select(device, is_kept, ties.size).rows
    count, run_bits = kept.length, (runs.total - 1).bit_length()
    text_bytes = (64 - _LENGTH_BITS - run_bits) // 8
    keys = device.empty(count, np.uint64)
    rows, places, shared = (device.empty(count, np.uint32) for _ in range(3))
    _launch(
        *(device, "next_keys", count, view, given, differences, kept.listed, np.uint64(count)),
        *(_counted(device, is_kept_head, runs), np.uint32(text_bytes), keys, rows, places, shared),
    )
    keys, rows = radix.sort_pairs(device, keys, rows, run_bits + 8 * text_bytes + _LENGTH_BITS)
    heads = bitmaps.allocate(device, count)
    arguments = keys, rows, places, np.uint64(count), heads, order, begins_run
    _launch(device, "split_runs", count, *arguments)
    before = take.count_before(device, heads, count)
    return _Ties(count, before.total, (rows, places, shared, heads, before.buffer))


def _counted(device: Device, bits: DeviceArray, before: Offsets) -> np.void:
    return struct(device.address(bits), device.address(before.buffer))


def _launch(device: Device, name: str, threads: int, *arguments: object) -> None:
    device.resident(*program()).kernel(name).launch(*arguments, elements=threads)


def program() -> tuple[str, tuple[str, ...]]:
    return sources.load("compute/order/text.cu"), views.OPTIONS
