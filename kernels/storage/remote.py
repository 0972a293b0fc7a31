"""Positioned reads from a file behind an fsspec URL."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.source import Bytes, ByteSource
from tailrace.kernels.storage.urls import filesystem, remote_info, storage_errors

_BLOCK = 1 << 15
_BLOCKS_PER_REQUEST = 256


class RemoteSource(ByteSource):
    """What is read is first fetched, once, into a sparse copy of the file in memory."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._url = url
        self._filesystem, self._path = filesystem(url, options)
        self.size = remote_info(url, options)["size"]
        self._serves_ranges = False
        self.descriptor = os.memfd_create("tailrace")
        self._has_block = np.zeros(self.size // _BLOCK + 1, bool)
        self._lock = threading.Lock()

    def read_into(self, offsets: Ints, lengths: Ints, into: Bytes) -> None:
        self.prefetch(offsets, lengths)
        super().read_into(offsets, lengths, into)

    def prefetch(self, offsets: Ints, lengths: Ints) -> None:
        depth = np.zeros(len(self._has_block) + 1, np.int64)
        ends = np.minimum(offsets + lengths, self.size)
        np.add.at(depth, np.minimum(offsets, ends) // _BLOCK, 1)
        np.add.at(depth, -(-ends // _BLOCK), -1)
        with self._lock:
            (blocks,) = np.nonzero((np.cumsum(depth[:-1]) > 0) & ~self._has_block)
            if len(blocks):
                self._fetch(blocks)
                self._has_block[blocks] = True

    def _read(self, offset: int, length: int) -> bytes:
        self.prefetch(np.array([offset]), np.array([length]))
        return super()._read(offset, length)

    def _fetch(self, blocks: Ints) -> None:
        is_break = (np.diff(blocks) > 1) | (blocks[1:] % _BLOCKS_PER_REQUEST == 0)
        runs = np.split(blocks, np.flatnonzero(is_break) + 1)
        starts = [int(run[0]) * _BLOCK for run in runs]
        ends = [min((int(run[-1]) + 1) * _BLOCK, self.size) for run in runs]
        with storage_errors(self._url):
            pieces = self._ranges(starts, ends)
        for start, end, piece in zip(starts, ends, pieces, strict=True):
            is_whole = len(piece) == end - start == os.pwrite(self.descriptor, piece, start)
            require(
                is_whole, "the store gave other bytes than were asked for; did the file change?"
            )

    def _ranges(self, starts: list[int], ends: list[int]) -> list[bytes]:
        if self._serves_ranges:
            pieces: list[bytes] = self._filesystem.cat_ranges(
                [self._path] * len(starts), starts, ends
            )
            for piece in pieces:
                if isinstance(piece, Exception):
                    raise piece
            return pieces
        # A server that ignores ranges would send the whole file. An open file notices that at once.
        with self._filesystem.open(self._path, cache_type="none") as file:
            pieces = [
                file.read(end - file.seek(start)) for start, end in zip(starts, ends, strict=True)
            ]
        self._serves_ranges = starts[-1] > 0
        return pieces
