"""Segments to the device, whole and still compressed."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.staging import PIECE_BYTES, Piece
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.source import Ints

_ALIGNMENT = 16
# Bit-packing at width 0 has no bytes, yet its kernel loads (and ignores) one row of lanes.
_SLACK_BYTES = 128


class SegmentUpload:
    """Starts reading at once. Buffers keep the alignment that they have in the file."""

    def __init__(self, device: Device, file: VortexFile, segments: Ints, send: bool = True) -> None:
        self._source = file.source
        self.addresses = np.zeros(len(file.segment_offsets), np.int64)
        segments = segments[np.argsort(file.segment_offsets[segments], kind="stable")]
        offsets = file.segment_offsets[segments]
        reached = np.maximum.accumulate(offsets + file.segment_lengths[segments])
        # A run is segments with only padding between them.
        starts_run = np.r_[True, offsets[1:] >= reached[:-1] + _ALIGNMENT][: len(offsets)]
        self._offsets = offsets[starts_run] // _ALIGNMENT * _ALIGNMENT
        self._lengths = reached[np.roll(starts_run, -1)] - self._offsets
        padded = -(-self._lengths // _ALIGNMENT) * _ALIGNMENT
        self._places = np.cumsum(padded) - padded
        self.nbytes = int(padded.sum())
        self._memory = device.empty(self.nbytes + _SLACK_BYTES)
        shifts = device.address(self._memory) + self._places - self._offsets
        self.addresses[segments] = offsets + shifts[np.cumsum(starts_run) - 1]
        if send:
            with stopwatch.stage("read"):
                self._source.prefetch(self._offsets, self._lengths)
        self.transfer = device.staging.start(self._memory, self._pieces() if send else ())

    def _pieces(self) -> Iterator[Piece]:
        ends = self._places + self._lengths
        for begin in range(0, self.nbytes, PIECE_BYTES):
            end = min(begin + PIECE_BYTES, self.nbytes)
            runs = slice(ends.searchsorted(begin, "right"), self._places.searchsorted(end))
            places = np.maximum(self._places[runs], begin)
            lengths = np.minimum(ends[runs], end) - places
            offsets = self._offsets[runs] + places - self._places[runs]
            fill = functools.partial(self._source.scatter, offsets, lengths, places - begin)
            yield Piece(begin, end - begin, fill)
