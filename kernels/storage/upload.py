"""Byte ranges of a file to the device, as they lie in the file."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints
from tailrace.kernels.storage.source import ByteSource

_ALIGNMENT = 16
# Kernels load, and ignore, a word before a buffer and up to two rows of bit-packed lanes after it.
_SLACK_BYTES = 256


class Arena:
    """One allocation that several uploads take their memory from.

    If each had its own, the pool would later cut columns out of those blocks, and waste the rest of
    each.
    """

    def __init__(self, device: Device, nbytes: int, ranges: int, uploads: int) -> None:
        padding = 3 * _ALIGNMENT * ranges + 2 * _SLACK_BYTES * uploads
        self._left = device.empty(nbytes + padding)

    def take(self, nbytes: int) -> DeviceArray:
        assert nbytes <= len(self._left)
        taken, self._left = self._left[:nbytes], self._left[nbytes:]
        return taken


class Upload:
    """Device memory for some ranges, which may overlap and be in any order.

    `addresses` says where each range will be; it keeps the alignment that it has in the file.
    Reading starts with `transfer.send()`. Without `send`, as in a dry run, nothing is ever read.
    """

    def __init__(
        self,
        device: Device,
        source: ByteSource,
        offsets: Ints,
        lengths: Ints,
        send: bool = True,
        arena: Arena | None = None,
    ) -> None:
        # The ranges are mostly in order already, and the stable sort is quickest at that.
        order = offsets.argsort(kind="stable")
        offsets = offsets[order]
        reached = np.maximum.accumulate(offsets + lengths[order])
        # Ranges with only padding between them form a run, which is read as one.
        is_edge = np.ones(len(offsets) + 1, bool)
        is_edge[1:-1] = offsets[1:] >= reached[:-1] + _ALIGNMENT
        starts = offsets[is_edge[:-1]] & -_ALIGNMENT
        sizes = reached[is_edge[1:]] - starts
        padded = (sizes + (_ALIGNMENT - 1)) & -_ALIGNMENT
        places = padded.cumsum() - padded
        allocate = arena.take if arena else device.scratch
        memory = self._memory = allocate(int(padded.sum()) + 2 * _SLACK_BYTES)[_SLACK_BYTES:]
        shifts = device.address(memory) + places - starts
        self.addresses: Ints = np.empty(len(offsets), np.int64)
        self.addresses[order] = offsets + shifts[is_edge[:-1].cumsum() - 1]
        runs = np.array([starts, places, places + sizes]).T
        if send:
            with stopwatch.stage("read"):
                source.prefetch(starts, sizes)
        self.transfer = device.staging.prepare(
            memory, source.descriptor, runs if send else runs[:0]
        )
