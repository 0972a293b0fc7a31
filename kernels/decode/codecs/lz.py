"""The options and the table of streams that the kernels for Snappy and LZ4 share."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.decode.codecs.streams import DAMAGED, MAX_STREAM_BYTES, Streams
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

WARP = 32
SEGMENT_BYTES = 32
OPTIONS = (
    f"-DDAMAGED={DAMAGED}u",
    f"-DMAX_STREAM_BYTES={MAX_STREAM_BYTES}u",
    f"-DSEGMENT_BYTES={SEGMENT_BYTES}u",
)


def longest_first(streams: Streams) -> Streams:
    """Sorts the streams so that long ones start first, and the last to end is a short one."""
    order = np.argsort(-streams.decoded_sizes)
    return Streams(*(field[order] for field in streams))


def upload_table(
    device: Device, streams: Streams, chunks: Ints | int = 0, pieces: Ints | int = 0
) -> DeviceArray:
    """Uploads a `Stream` of lz.cuh for each stream, and a last one that only marks the end."""
    table = np.zeros((len(streams.sizes) + 1, 5), np.int64)
    table[:-1, 0], table[:-1, 1], table[:-1, 2] = streams.sources, streams.targets, streams.faults
    table[:-1, 3] = streams.sizes | streams.decoded_sizes << 32
    table[1:, 4] = np.cumsum(chunks | pieces << 32)
    return device.upload_table(table)
