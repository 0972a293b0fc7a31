"""Checking a wave's pages against their checksums, and decompressing them."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np

from tailrace.kernels.decode.codecs.streams import SLACK_BYTES, Streams
from tailrace.kernels.parquet.read import faults, headers, pages
from tailrace.kernels.parquet.read.launches import Launcher, Program
from tailrace.kernels.parquet.read.pages import Pages
from tailrace.kernels.parquet.spec import Codec
from tailrace.kernels.runtime.device import Device, DeviceArray

# This names each codec's module in `decode/codecs/`, and the function in it.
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


def make_room(device: Device, wave: Pages) -> DeviceArray:
    """Allocates memory for the decompressed pages, points them to it, and returns it."""
    memory = device.scratch(wave.scratch_bytes + 2 * SLACK_BYTES)
    scratch = device.address(memory) + SLACK_BYTES
    wave.table["data"] += scratch * (wave.notes[pages.CODEC] != Codec.UNCOMPRESSED)
    wave.notes[pages.TARGET] += scratch
    return memory


def decompress(launcher: Launcher, wave: Pages) -> None:
    device, notes = launcher.device, wave.notes
    if len(checked := np.flatnonzero(wave.headers[:, headers.CHECKSUM] != headers.MISSING)):
        sizes, expected = wave.headers[checked].T[[headers.STORED_BYTES, headers.CHECKSUM]]
        bodies = notes[pages.SOURCE, checked] + notes[pages.SIZE, checked] - sizes
        reports = notes[pages.FAULTS, checked], faults.BITS["BAD_CHECKSUM"]
        launcher.launches += _module("crc").verify(
            device, bodies, sizes, expected % 2**32, *reports
        )
    codecs = notes[pages.CODEC]
    for codec, count in enumerate(np.bincount(codecs).tolist()):
        if codec and count:
            own = notes[: len(Streams._fields)]
            own = own if count == len(codecs) else own.compress(codecs == codec, axis=1)
            module, name = DECOMPRESSORS[Codec(codec)]
            launcher.launches += getattr(_module(module), name)(device, Streams(*own))


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"tailrace.kernels.decode.codecs.{name}")
