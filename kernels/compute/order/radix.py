"""A stable radix sort of keys with their rows. The kernels are in `radix.cu`."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

_DIGIT_BITS = 8
_BLOCK = 1 << _DIGIT_BITS
_TILE = 4096


def sort_pairs(
    device: Device, keys: DeviceArray, rows: DeviceArray | None, bits: int
) -> tuple[DeviceArray, DeviceArray]:
    """Sorts unsigned keys of 4 or 8 bytes by their low `bits`. Returns them and their rows.

    The rows are uint32, and default to 0, 1, 2 and so on. At least one key and one bit are needed.
    """
    module, count, width = device.resident(*program()), len(keys), keys.dtype.itemsize
    tiles, passes = -(-count // _TILE), -(-bits // _DIGIT_BITS)
    digit_bits = -(-bits // passes)
    digits = 1 << digit_bits
    counts, totals = device.empty(digits * tiles, np.uint32), device.empty(digits, np.uint32)
    for shift in range(0, bits, digit_bits):
        this = struct(count, shift, digits - 1)
        moved = device.empty(count, keys.dtype), device.empty(count, np.uint32)
        module.kernel(f"count_digits_{width}").launch(this, keys, counts, grid=tiles, block=_BLOCK)
        module.kernel("scan_digits").launch(
            counts, np.uint32(digits), np.uint32(tiles), totals, grid=digits, block=32
        )
        module.kernel(f"move_pairs_{width}").launch(
            *(this, keys, np.uint64(0) if rows is None else rows, counts, totals, *moved),
            grid=tiles,
            block=_BLOCK,
        )
        keys, rows = moved
    return keys, rows


def program() -> tuple[str, tuple[str, ...]]:
    return sources.load("compute/order/radix.cu"), (f"-DBLOCK={_BLOCK}u", f"-DTILE={_TILE}u")
