"""Launches for `offsets.cu`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime import sources
from tailrace.kernels.runtime.device import Device, DeviceArray

LAUNCHES = 3
MAX_SMALL_OFFSET = 2**31 - 1
_BLOCK = 256
_TILE = 4096
OPTIONS = (f"-DBLOCK={_BLOCK}u", f"-DTILE={_TILE}u")


class Offsets(NamedTuple):
    buffer: DeviceArray
    width: int
    total: int


def from_lengths(device: Device, lengths: DeviceArray, count: int, width: int = 4) -> Offsets:
    """The `count + 1` offsets of uint32 lengths: `width` bytes each if that is enough, else 8."""
    module = device.resident(sources.load("columns/offsets.cu"), OPTIONS)
    tiles = count // _TILE + 1
    sums = device.empty(tiles + 1, np.uint64)
    module.kernel("sum_tiles").launch(lengths, np.uint64(count), sums, grid=tiles, block=_BLOCK)
    module.kernel("scan_sums").launch(sums, np.uint64(tiles), grid=1, block=_BLOCK)
    total = int(device.download(sums[tiles:])[0])
    width = width if total <= MAX_SMALL_OFFSET else 8
    buffer = device.empty((count + 1) * width)
    write = module.kernel(f"write_offsets_{width}")
    write.launch(lengths, np.uint64(count), sums, buffer, grid=tiles, block=_BLOCK)
    return Offsets(buffer, width, total)
