"""Runs a codec on streams that lie end to end, and checks that it writes only to its targets."""

import numpy as np

from tailrace.kernels.decode.codecs.streams import DAMAGED, SLACK_BYTES, TARGET_ALIGNMENT, Streams

UNTOUCHED = 0x5A


def decode(codec, device, cases):
    """For each stream and its stated size, the output, or None if it was flagged."""
    sizes = np.array([len(stream) for stream, _ in cases])
    stated = np.array([size for _, size in cases])
    padding = bytes([0xFF] * SLACK_BYTES)
    joined = b"".join([padding, *(stream for stream, _ in cases), padding])
    stored = device.upload(np.frombuffer(joined, np.uint8))
    rooms = stated + TARGET_ALIGNMENT - stated % TARGET_ALIGNMENT
    starts = SLACK_BYTES + rooms.cumsum() - rooms
    output = device.upload(np.full(rooms.sum() + 2 * SLACK_BYTES, UNTOUCHED, np.uint8))
    faults = device.zeros(len(cases), np.uint32)
    sources = device.address(stored) + SLACK_BYTES + sizes.cumsum() - sizes
    words = device.address(faults) + 4 * np.arange(len(cases))
    codec.decompress(
        device, Streams(sources, sizes, device.address(output) + starts, stated, words)
    )
    data, found = device.download(output), []
    for start, size, fault in zip(starts, stated, device.download(faults), strict=True):
        assert fault in (0, DAMAGED)
        found.append(None if fault else data[start : start + size].tobytes())
        data[start : start + size] = UNTOUCHED
    assert (data == UNTOUCHED).all()
    return found
