"""Prefix sums on a device, which turn lengths into offsets. The kernels are in `offsets.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

ARRAYS_PER_SCAN = 8
MAX_SMALL_OFFSET = 2**31 - 1
_BLOCK = 256
_TILE = 4096


class Offsets(NamedTuple):
    """A buffer of offsets, the width of one in bytes, and the value of the last."""

    buffer: DeviceArray
    width: int
    total: int


def from_lengths(device: Device, lengths: DeviceArray, count: int, width: int = 4) -> Offsets:
    """Turns `count` uint32 lengths into `count + 1` offsets, and waits for their total.

    An offset has `width` bytes if that is enough, and otherwise 8.
    """
    tiles = count // _TILE + 1
    if tiles == 1 and width == 4:  # one launch is quicker for a small table
        buffer, found = device.empty((count + 1) * width), device.empty(1, np.uint64)
        _launch(device, "write_few_offsets", 1, lengths, np.uint64(count), buffer, found)
        if width_for(total := int(device.download(found)[0])) == width:
            return Offsets(buffer, width, total)
    sums = device.empty(tiles, np.uint64)
    _launch(device, "sum_tiles", tiles, lengths, np.uint64(count), sums)
    (total,) = scan_sums(device, [sums])
    width = max(width, width_for(total))
    buffer = device.empty((count + 1) * width)
    _launch(device, f"write_offsets_{width}", tiles, lengths, np.uint64(count), sums, buffer)
    return Offsets(buffer, width, total)


def scan_sums(device: Device, arrays: Sequence[DeviceArray]) -> list[int]:
    """Replace each uint64 by the sum of those before it. Waits for each array's total."""
    found: list[int] = device.download(start_scans(device, arrays)).tolist()
    return found


def start_scans(device: Device, arrays: Sequence[DeviceArray]) -> DeviceArray:
    """Works like `scan_sums`, but leaves the totals on the device and does not wait."""
    totals = device.empty(len(arrays), np.uint64)
    for at in range(0, len(arrays), ARRAYS_PER_SCAN):
        some = arrays[at : at + ARRAYS_PER_SCAN]
        words = [word for sums in some for word in (device.address(sums), len(sums))]
        listed = struct(*words, *[0] * (2 * ARRAYS_PER_SCAN - len(words)))
        _launch(device, "scan_sums", len(some), listed, np.uint64(device.address(totals) + 8 * at))
    return totals


def width_for(total: int) -> int:
    return 4 if total <= MAX_SMALL_OFFSET else 8


def _launch(device: Device, name: str, blocks: int, *arguments: object) -> None:
    kernel = device.resident(*program()).kernel(name)
    kernel.launch(*arguments, grid=blocks, block=_BLOCK)


def program() -> tuple[str, tuple[str, ...]]:
    options = f"-DBLOCK={_BLOCK}u", f"-DTILE={_TILE}u", f"-DARRAYS={ARRAYS_PER_SCAN}u"
    return sources.load("columns/offsets.cu"), options
