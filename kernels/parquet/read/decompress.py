"""A wave's pages, checked against their checksums and decompressed."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np

from tailrace.kernels.decode.codecs.streams import SLACK_BYTES, TARGET_ALIGNMENT, Streams
from tailrace.kernels.parquet.read import faults, headers
from tailrace.kernels.parquet.read.launches import Launcher, Program
from tailrace.kernels.parquet.read.pages import Pages
from tailrace.kernels.parquet.spec import Codec
from tailrace.kernels.runtime.device import DeviceArray, Ints

# The module in `decode/codecs/`, and its function.
DECOMPRESSORS = {
    Codec.SNAPPY: ("snappy", "decompress"),
    Codec.GZIP: ("gzip", "decompress"),
    Codec.LZ4: ("lz4", "decompress_hadoop"),
    Codec.ZSTD: ("zstd", "decompress"),
    Codec.LZ4_RAW: ("lz4", "decompress"),
}


def programs(codecs: Iterable[int]) -> Iterator[Program]:
    for codec in filter(None, codecs):
        yield from _module(DECOMPRESSORS[Codec(codec)][0]).programs()


def decompress(launcher: Launcher, pages: Pages, fault_words: Ints) -> DeviceArray:
    """Points the pages' table to the memory that it returns."""
    device = launcher.device
    if len(checked := np.flatnonzero(pages.checksums != headers.MISSING)):
        launcher.launches += _module("crc").verify(
            *(device, pages.bodies[checked], pages.stored_bytes[checked]),
            *(pages.checksums[checked] % 2**32, fault_words[checked], faults.BITS["BAD_CHECKSUM"]),
        )
    is_packed = pages.codecs != Codec.UNCOMPRESSED
    rooms = (pages.decoded_bytes + (TARGET_ALIGNMENT - 1) & -TARGET_ALIGNMENT) * is_packed
    memory = device.empty(int(rooms.sum()) + 2 * SLACK_BYTES)
    targets = device.address(memory) + SLACK_BYTES + rooms.cumsum() - rooms
    pages.table["data"] = np.where(is_packed, targets, pages.sources)
    streams = np.array([pages.sources, pages.sizes, targets, pages.decoded_bytes, fault_words])
    for codec in np.flatnonzero(np.bincount(pages.codecs[is_packed])).tolist():
        module, name = DECOMPRESSORS[Codec(codec)]
        own = Streams(*streams.compress(pages.codecs == codec, axis=1))
        launcher.launches += getattr(_module(module), name)(device, own)
    return memory


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"tailrace.kernels.decode.codecs.{name}")
