"""Byte ranges of a file to the device, as they lie in the file."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints
from tailrace.kernels.storage.source import ByteSource

_ALIGNMENT = 16
# Kernels load, and ignore, a word before a buffer and up to two rows of bit-packed lanes after it.
_SLACK_BYTES = 256
_FEW_RANGES = 128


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
        runs, places = _one_run(offsets, lengths) or _runs(offsets, lengths)
        allocate, end = arena.take if arena else device.scratch, runs.item(-1) if len(runs) else 0
        memory = self._memory = allocate(end + -end % _ALIGNMENT + 2 * _SLACK_BYTES)[_SLACK_BYTES:]
        self.addresses: Ints = places + device.address(memory)
        if send:
            with stopwatch.stage("read"):
                source.prefetch(runs[:, 0], runs[:, 2] - runs[:, 1])
        self.transfer = device.staging.prepare(
            memory, source.descriptor, runs if send else runs[:0]
        )


def _runs(offsets: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Joins ranges with only padding between them into runs, each of which is read as one.

    It gives the runs as `Staging.prepare` takes them, and each range's place in the destination.
    """
    # The ranges are mostly in order already, and the stable sort is quickest at that.
    order = offsets.argsort(kind="stable")
    offsets = offsets[order]
    reached = np.maximum.accumulate(offsets + lengths[order])
    is_edge = np.ones(len(offsets) + 1, bool)
    is_edge[1:-1] = offsets[1:] >= reached[:-1] + _ALIGNMENT
    starts = offsets[is_edge[:-1]] & -_ALIGNMENT
    sizes = reached[is_edge[1:]] - starts
    padded = (sizes + (_ALIGNMENT - 1)) & -_ALIGNMENT
    begins, places = padded.cumsum() - padded, np.empty(len(offsets), np.int64)
    places[order] = offsets + (begins - starts)[is_edge[:-1].cumsum() - 1]
    return np.array([starts, begins, begins + sizes]).T, places


def _one_run(offsets: Ints, lengths: Ints) -> tuple[Ints, Ints] | None:
    """A quicker `_runs`, for a few ranges that fill their part of the file, as all columns do."""
    if not 0 < len(offsets) <= _FEW_RANGES:
        return None
    start = min(offsets.tolist()) & -_ALIGNMENT
    size = max((offsets + lengths).tolist()) - start
    is_filled = size < sum(lengths.tolist()) + _ALIGNMENT * len(offsets)
    return (np.array([[start, 0, size]]), offsets - start) if is_filled else None
