"""Segments to the device, whole and still compressed."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.source import Ints

_ALIGNMENT = 16
# Kernels load, and ignore, a word before a buffer and up to two rows of bit-packed lanes after it.
_SLACK_BYTES = 256


class Block:
    """One allocation for several uploads.

    A pool would cut a later read's columns out of separate ones, and waste the rest of each.
    """

    def __init__(self, device: Device, nbytes: int, segments: int, uploads: int) -> None:
        padding = 3 * _ALIGNMENT * segments + 2 * _SLACK_BYTES * uploads
        self._left = device.empty(nbytes + padding)

    def take(self, nbytes: int) -> DeviceArray:
        assert nbytes <= len(self._left)
        taken, self._left = self._left[:nbytes], self._left[nbytes:]
        return taken


class SegmentUpload:
    """Reading starts with `transfer.send()`. Buffers keep their alignment in the file."""

    def __init__(
        self,
        device: Device,
        file: VortexFile,
        segments: Ints,
        send: bool = True,
        block: Block | None = None,
    ) -> None:
        # They are mostly in order, which the stable sort is quickest at.
        segments = self.segments = segments[file.segment_offsets[segments].argsort(kind="stable")]
        offsets = file.segment_offsets[segments]
        reached = np.maximum.accumulate(offsets + file.segment_lengths[segments])
        # A run is segments with only padding between them.
        is_edge = np.ones(len(segments) + 1, bool)
        is_edge[1:-1] = offsets[1:] >= reached[:-1] + _ALIGNMENT
        starts = offsets[is_edge[:-1]] & -_ALIGNMENT
        lengths = reached[is_edge[1:]] - starts
        padded = (lengths + (_ALIGNMENT - 1)) & -_ALIGNMENT
        places = padded.cumsum() - padded
        allocate = block.take if block else device.empty
        memory = self._memory = allocate(int(padded.sum()) + 2 * _SLACK_BYTES)[_SLACK_BYTES:]
        shifts = device.address(memory) + places - starts
        self.addresses = np.zeros(len(file.segment_offsets), np.int64)
        self.addresses[segments] = offsets + shifts[is_edge[:-1].cumsum() - 1]
        ranges = np.array([starts, places, places + lengths]).T
        if send:
            with stopwatch.stage("read"):
                file.source.prefetch(starts, lengths)
        self.transfer = device.staging.prepare(
            memory, file.source.descriptor, ranges if send else ranges[:0]
        )
