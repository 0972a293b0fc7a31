"""Positioned reads from a file behind an fsspec URL."""

from __future__ import annotations

import mmap
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.source import Bytes, ByteSource
from tailrace.kernels.storage.urls import filesystem, is_url, remote_info, storage_errors

_BLOCK = 1 << 15
_BLOCKS_PER_REQUEST = 256
# A store sends this many blocks in less time than it takes to answer one more request.
_BRIDGED_BLOCKS = 8
# Up to this many requests are made together, and their answers held in memory.
_REQUESTS_AT_ONCE = 32


def open_source(location: Location, serves_ranges: bool = False) -> ByteSource:
    """Opens a local or remote file.

    `serves_ranges` says that its store is known to serve ranges.
    """
    if not is_url(location.path):
        return ByteSource(location.path)
    size = location.version.size if location.version else None
    return RemoteSource(location.path, location.storage_options, size, serves_ranges)


class RemoteSource(ByteSource):
    """A remote file. Each block is fetched once, into a sparse copy of the file in memory."""

    def __init__(
        self,
        url: str,
        options: Mapping[str, Any] | None,
        size: int | None = None,
        serves_ranges: bool = False,
    ) -> None:
        self._url = url
        self._filesystem, self._path = filesystem(url, options)
        self.size = remote_info(url, options)["size"] if size is None else size
        self._serves_ranges = serves_ranges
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
            requests = _requests(blocks)
            while requests:
                # The first request goes alone and shows whether the store serves ranges, unless it
                # starts at byte 0.
                count = _REQUESTS_AT_ONCE if self._serves_ranges else 1
                self._fetch(requests[-count:])
                del requests[-count:]

    def mapped(self) -> mmap.mmap:
        """Maps the copy, which then outlasts the source. It has zeros where nothing was fetched."""
        os.ftruncate(self.descriptor, self.size)
        return mmap.mmap(self.descriptor, self.size, access=mmap.ACCESS_READ)

    def _read(self, offset: int, length: int) -> bytes:
        self.prefetch(np.array([offset]), np.array([length]))
        return super()._read(offset, length)

    def _fetch(self, requests: Sequence[range]) -> None:
        starts = [blocks.start * _BLOCK for blocks in requests]
        ends = [min(blocks.stop * _BLOCK, self.size) for blocks in requests]
        with storage_errors(self._url):
            pieces = self._ranges(starts, ends)
        for blocks, start, end, piece in zip(requests, starts, ends, pieces, strict=True):
            is_whole = len(piece) == end - start == os.pwrite(self.descriptor, piece, start)
            require(
                is_whole, "the store gave other bytes than were asked for; did the file change?"
            )
            self._has_block[blocks.start : blocks.stop] = True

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
        (start,), (end,) = starts, ends
        with self._filesystem.open(self._path, cache_type="none") as file:
            piece = file.read(end - file.seek(start))
        self._serves_ranges = start > 0
        return [piece]


def _requests(blocks: Ints) -> list[range]:
    """Groups the blocks into ranges to request, which also cover small gaps between them."""
    runs = np.split(blocks, np.flatnonzero(np.diff(blocks) > _BRIDGED_BLOCKS + 1) + 1)
    spans = (range(int(run[0]), int(run[-1]) + 1) for run in runs if len(run))
    return [
        span[k : k + _BLOCKS_PER_REQUEST]
        for span in spans
        for k in range(0, len(span), _BLOCKS_PER_REQUEST)
    ]
