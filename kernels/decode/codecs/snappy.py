"""Raw Snappy blocks. snappy.cu describes the stages."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.decode.codecs import lz
from tailrace.kernels.decode.codecs.streams import Streams
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, Ints

PIECE_BYTES = 64 << 10  # the output that one warp decodes
CHUNK_BYTES = 8 << 10  # the input that one warp surveys


def programs() -> list[tuple[str, tuple[str, ...]]]:
    options = *lz.OPTIONS, f"-DPIECE_BYTES={PIECE_BYTES}u", f"-DCHUNK_BYTES={CHUNK_BYTES}u"
    return [(sources.load("decode/codecs/snappy.cu"), options)]


def decompress(device: Device, streams: Streams) -> int:
    """Queues the work, and returns the number of launches."""
    if not len(streams.sizes):
        return 0
    streams = lz.longest_first(streams)
    pieces, chunks = -(-streams.decoded_sizes // PIECE_BYTES), _chunks_to_survey(streams)
    table = lz.upload_table(device, streams, chunks, pieces)
    count, split = np.uint32(len(pieces)), int(np.count_nonzero(pieces > 1))
    crossings = device.empty((int(chunks.sum()), lz.WARP), np.uint64)
    places = device.empty(int(pieces[:split].sum()), np.uint64)
    stages = [
        ("survey_snappy", len(crossings), (count, crossings)),
        ("split_snappy", split, (crossings, places)),
        ("decode_snappy", int(pieces.sum()), (count, places)),
        ("redo_snappy", split, (places,)),
    ]
    module = device.resident(*programs()[0])
    for name, warps, arguments in stages:
        if warps:
            module.kernel(name).launch(table, *arguments, grid=warps, block=lz.WARP)
    return sum(warps > 0 for _, warps, _ in stages)


def _chunks_to_survey(streams: Streams) -> Ints:
    """How many chunks of each stream to survey: all but the last, if the stream will be split.

    A stream gets none if its size suggests that it is just a few long literals.
    """
    growth = streams.sizes - streams.decoded_sizes
    is_stored = (growth > 0) & (growth <= streams.decoded_sizes >> 12)
    ends = streams.sources % lz.SEGMENT_BYTES + streams.sizes
    return np.where(
        (streams.decoded_sizes > PIECE_BYTES) & ~is_stored, (ends - 1) // CHUNK_BYTES, 0
    )
