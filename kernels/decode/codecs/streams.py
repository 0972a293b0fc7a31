"""What every codec is given. Each module beside this has `decompress(device, streams) -> launches`.

A codec trusts no byte. Whatever a stream holds, it reads and writes only within the stream's two
spans and their slack, and it ends. Unless the stream is sound and has exactly its stated decoded
size, it sets the bit `DAMAGED` of the stream's fault word; the target may then hold anything.
"""

from __future__ import annotations

from typing import NamedTuple

from tailrace.kernels.runtime.device import Ints

DAMAGED = 1
# This many bytes before and after a span may be loaded. They can hold anything, and must not be
# written.
SLACK_BYTES = 64
TARGET_ALIGNMENT = 16
MAX_STREAM_BYTES = 2**31 - 1


class Streams(NamedTuple):
    """Arrays with an entry for each stream. No size is 0, and a source has any alignment."""

    sources: Ints  # device addresses
    sizes: Ints
    targets: Ints
    decoded_sizes: Ints
    faults: Ints  # the addresses of uint32 words, which streams may share
