"""Checking spans of device memory against their CRC-32."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, Ints

POLYNOMIAL = 0xEDB88320
PIECE_BYTES = 32 << 10
_WARP, _BLOCK = 32, 256
_SPAN = np.dtype(
    [("data", "i8"), ("faults", "i8"), ("size", "u4"), ("first_piece", "u4"), ("difference", "u4")],
    align=True,
)


def verify(
    device: Device, addresses: Ints, sizes: Ints, expected: Ints, faults: Ints, bit: int
) -> int:
    """Sets `bit` in the uint32 at `faults` for each span whose CRC-32 is not the expected one.

    The CRC is zlib's. A span may have any alignment, and must be under 2 GiB. This does not wait
    for the device, and returns the number of launches.
    """
    if not len(sizes):
        return 0
    powers, pieces = _powers(), np.maximum(-(-sizes // PIECE_BYTES), 1)
    table = np.zeros(powers.nbytes + len(sizes) * _SPAN.itemsize, np.uint8)
    table[: powers.nbytes] = powers.view(np.uint8).ravel()
    spans = table[powers.nbytes :].view(_SPAN)
    spans["data"], spans["faults"], spans["size"] = addresses, faults, sizes
    spans["first_piece"], spans["difference"] = pieces.cumsum() - pieces, expected

    uploaded, module = device.upload_table(table), device.resident(*programs()[0])
    listed, total = (uploaded[powers.nbytes :], np.uint32(len(sizes))), int(pieces.sum())
    module.kernel("add_pieces").launch(
        uploaded, *listed, np.uint32(total), grid=-(-total * _WARP // _BLOCK), block=_BLOCK
    )
    module.kernel("report_mismatches").launch(*listed, np.uint32(bit), elements=len(sizes))
    return 2


def programs() -> list[tuple[str, tuple[str, ...]]]:
    options = f"-DPOLYNOMIAL={POLYNOMIAL}u", f"-DPIECE_BYTES={PIECE_BYTES}u"
    return [(sources.load("decode/codecs/crc.cu"), options)]


@functools.cache
def _powers() -> NDArray[np.uint32]:
    """The table `Powers` of crc.cu. Each row is doubled by multiplying it by the next power."""
    one = 1 << 31
    rows, power = [], one >> 8
    for _ in range(4):
        row = np.array([one], np.uint32)
        while len(row) < 256:
            *products, power = _times(np.append(row, np.uint32(power)), power).tolist()
            row = np.append(row, np.array(products, np.uint32))
        rows.append(row)
    return np.array(rows)


def _times(polynomials: NDArray[np.uint32], factor: int) -> NDArray[np.uint32]:
    sums = np.zeros_like(polynomials)
    for bit in reversed(range(32)):
        sums ^= (polynomials >> bit & 1) * np.uint32(factor)
        factor = factor >> 1 ^ (factor & 1) * POLYNOMIAL
    return sums
