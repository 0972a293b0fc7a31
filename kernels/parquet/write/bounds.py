"""Statistics of pages and chunks, from `bounds.cu`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tailrace.kernels.encode.values import upload_structs
from tailrace.kernels.parquet.write.layout import Layout
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

LONGEST_BOUND = 64
_ROOM = LONGEST_BOUND + 8  # enough to see that a value is longer
_BLOCK = 256
_EXTREMES_BYTES = 24
_BOUNDS = np.dtype([("bytes", "i8"), ("sizes", "i8", 2), ("stored", "u1", (2, _ROOM))])


class Bounds(NamedTuple):
    """The lower or the upper bound of each page, and then of each chunk. None means unknown."""

    values: list[bytes | None]
    are_exact: list[bool]


class Statistics:
    """Finds pages' and chunks' statistics. The constructor queues the work; `wait` fetches it."""

    def __init__(self, device: Device, layout: Layout) -> None:
        pages, edges = len(layout.page_leaf), layout.edges
        words = layout.leaf_words[np.concatenate([layout.page_leaf, layout.chunk_leaf])]
        self._device, self._is_fixed = device, words[:, -1] > 0
        self._found: DeviceArray = device.empty(len(words) * _BOUNDS.itemsize)
        extremes, module = device.empty(pages * _EXTREMES_BYTES), device.resident(*program())
        values = upload_structs(device, words[:pages], layout.page_first_value, layout.page_values)
        firsts = np.concatenate([np.arange(pages), edges[:-1]])
        counts = np.concatenate([np.ones(pages, int), np.diff(edges)])
        arguments = upload_structs(device, words, firsts, counts), np.uint64(len(words)), extremes
        module.kernel("find_extremes").launch(values, extremes, grid=pages, block=_BLOCK)
        module.kernel("store_bounds").launch(*arguments, self._found, elements=len(words), block=32)

    def wait(self) -> Ints:
        """Returns the bytes of the values of each page, and then of each chunk."""
        self._bounds = self._device.download(self._found).view(_BOUNDS)
        return np.array(self._bounds["bytes"])

    def bounds(self, is_upper: bool) -> Bounds:
        sizes, stored = (self._bounds[name][:, int(is_upper)] for name in ("sizes", "stored"))
        data, starts = stored.tobytes(), range(0, len(sizes) * _ROOM, _ROOM)
        pairs = zip(starts, sizes.tolist(), strict=True)
        values = [None if size < 0 else data[at : at + size] for at, size in pairs]
        for k in np.flatnonzero(sizes > LONGEST_BOUND).tolist():
            values[k] = None if self._is_fixed[k] else _shortened(values[k] or b"", is_upper)
        return Bounds(values, (sizes <= LONGEST_BOUND).tolist())


def _shortened(value: bytes, is_upper: bool) -> bytes | None:
    """Shortens a long value to a bound, which stays valid UTF-8 if the value is."""
    for length in range(LONGEST_BOUND, -1, -1):
        if value[length] & 0xC0 == 0x80 and length:  # do not cut inside a character
            continue
        if not is_upper:
            return value[:length]
        if length and value[length - 1] not in (0x7F, 0xBF, 0xFF):
            return value[: length - 1] + bytes([value[length - 1] + 1])
    return None


def program() -> tuple[str, tuple[str, ...]]:
    return sources.load("parquet/write/bounds.cu"), (f"-DBLOCK={_BLOCK}u", f"-DBOUND_ROOM={_ROOM}")
