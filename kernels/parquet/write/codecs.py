"""Compressing pages. One that would hardly shrink is stored as it is, where the format allows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.encode.image import ALL_COLUMNS, Unencodable
from tailrace.kernels.encode.values import allocate_each, cut, upload_structs
from tailrace.kernels.parquet.spec import Codec
from tailrace.kernels.parquet.write.pages import Spans
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

CODECS = {"none": Codec.UNCOMPRESSED, "snappy": Codec.SNAPPY, "zstd": Codec.ZSTD}
_LEAST_SAVING = 1 / 32
_PIECE_BYTES, _HASH_BITS, _SKIP_BYTES, _WARP = 1 << 16, 13, 64, 32


class Compressed(NamedTuple):
    """The stored form of some pages. That of each is its `spans`, end to end."""

    is_compressed: NDArray[np.bool_]
    sizes: Ints
    spans: Spans
    span_page: Ints
    memory: DeviceArray = None


class Compression:
    """Compresses pages. The constructor queues what it can, and `wait` returns the result."""

    def __init__(self, device: Device, codec: str, pages: Spans, must: NDArray[np.bool_]) -> None:
        """A page with `must` set is compressed even if it grows. No such page may be empty."""
        self._device, self._codec, self._pages, self._must = device, codec, pages, must
        if codec == "snappy":
            self._start_snappy()
        elif codec == "zstd" and (problem := device.zstd_problem()):
            raise Unencodable(ALL_COLUMNS, problem)

    def wait(self) -> Compressed:
        pages, count = self._pages, len(self._must)
        if self._codec == "none" or not pages.sizes.any():
            return Compressed(np.zeros(count, bool), pages.sizes, pages, np.arange(count))
        owners, spans = self._finish_snappy() if self._codec == "snappy" else self._zstd()
        sizes = np.bincount(owners, spans.sizes, count).astype(np.int64)
        is_compressed = self._must | ((sizes > 0) & _pays(sizes, pages.sizes))
        kept, (raw,) = is_compressed[owners], np.nonzero(~is_compressed)
        stored = Spans(
            *(np.concatenate([a[kept], b[raw]]) for a, b in zip(spans, pages, strict=True))
        )
        sizes[raw] = pages.sizes[raw]
        span_page = np.concatenate([owners[kept], raw])
        return Compressed(is_compressed, sizes, stored, span_page, self._memory)

    def _start_snappy(self) -> None:
        device, pages = self._device, self._pages
        self._owners, starts, sizes = cut(pages.sizes, _PIECE_BYTES)
        self._pieces = Spans(pages.addresses[self._owners] + starts, sizes)
        # At worst a literal of 61 bytes and a copy of 4 take 66.
        self._memory, self._targets = allocate_each(device, sizes + sizes // 64 + 16)
        self._found = device.empty((len(sizes), 2), np.int64)
        if len(sizes):
            page_sizes = pages.sizes[self._owners] * (starts == 0)
            table = upload_structs(device, *self._pieces, page_sizes, self._targets)
            kernel = device.resident(*snappy_program()).kernel("compress_snappy")
            kernel.launch(table, self._found, grid=len(sizes), block=_WARP)

    def _finish_snappy(self) -> tuple[Ints, Spans]:
        sizes = self._device.download(self._found)
        tails = self._pieces.addresses + self._pieces.sizes - sizes[:, 1]
        addresses = np.column_stack([self._targets, tails])
        return np.repeat(self._owners, 2), Spans(addresses.ravel(), sizes.ravel())

    def _zstd(self) -> tuple[Ints, Spans]:
        (addresses, sizes), (tried,) = self._pages, np.nonzero(self._pages.sizes)
        self._memory, *found = self._device.compress_zstd(addresses[tried], sizes[tried])
        return tried, Spans(*found)


def _pays(compressed: Ints, plain: Ints) -> NDArray[np.bool_]:
    return compressed < plain * (1 - _LEAST_SAVING)


def snappy_program() -> tuple[str, tuple[str, ...]]:
    options = f"-DHASH_BITS={_HASH_BITS}", f"-DSKIP_BYTES={_SKIP_BYTES}u"
    return sources.load("parquet/write/snappy.cu"), options
