"""LZ4 blocks, bare or in Hadoop's frames."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.decode.codecs import lz
from tailrace.kernels.decode.codecs.streams import Streams
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device


def programs() -> list[tuple[str, tuple[str, ...]]]:
    return [(sources.load("decode/codecs/lz4.cu"), lz.OPTIONS)]


def decompress(device: Device, streams: Streams) -> int:
    """Queues the work for bare blocks, and returns the number of launches."""
    return _launch(device, streams, tries_frames=False)


def decompress_hadoop(device: Device, streams: Streams) -> int:
    """Writers disagree on what this codec means, so a stream that fails as frames is a block."""
    return _launch(device, streams, tries_frames=True)


def _launch(device: Device, streams: Streams, tries_frames: bool) -> int:
    if not len(streams.sizes):
        return 0
    table = lz.upload_table(device, lz.longest_first(streams))
    kernel = device.resident(*programs()[0]).kernel("decode_lz4")
    kernel.launch(table, np.uint32(tries_frames), grid=len(streams.sizes), block=lz.WARP)
    return 1
