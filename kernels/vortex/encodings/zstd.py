"""Zstandard frames that hold only the valid values, one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.decode import codegen
from tailrace.kernels.decode.codecs import zstd
from tailrace.kernels.decode.codecs.streams import SLACK_BYTES, Streams
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Deferred, Node, starts_of
from tailrace.kernels.decode.nodes.plain import Plain
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.refusals import Unsupported
from tailrace.kernels.vortex.container import protobuf
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.valid_values import in_valid_rows
from tailrace.kernels.vortex.recipes.messages import Messages

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

SOURCE = "vortex/encodings/zstd.cu"
_SPAN_BYTES = 16
# These are the words of `Frame` in zstd.cu.
_SOURCE, _SIZE, _TARGET, _DECODED_SIZE, _COUNT, _SPANS, _FAULTS, _FRAME_WORDS = range(8)


class Zstd(Deferred):
    """Values compressed by Zstandard. Fixed kernels decompress them before any tree runs."""

    def __init__(
        self, dtype: DType, length: Ints, counts: Ints, frames: Ints, validity: Node | None
    ) -> None:
        """`counts` has each chunk's number of valid values, and `frames` a row for each frame."""
        super().__init__(dtype, length)
        self._counts, self._frames, self._validity = counts, frames, validity

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT, Kind.BYTES)
        if encoded.same(encoded.metadata.value(1) != 0):
            raise Unsupported(encoded.name, "Tailrace has no kernel for Zstandard dictionaries")
        (data, places), length = encoded.metadata.as_stored(), np.asarray(length)
        frame_places, frame_counts = protobuf.repeated(data, places, 2)
        listed = Messages.of(data, frame_places)
        buffers, buffer_counts = encoded.all_buffers()
        encoded.require(frame_counts == buffer_counts, "miscounts its frames")
        decoded_size, count = map(np.asarray, (listed.count(1), listed.count(2)))
        if encoded.same(_by_chunk((count == 0) & (decoded_size > 0), frame_counts) > 0):
            raise Unsupported(encoded.name, "its frames do not say how many values they hold")
        fits = decoded_size == count * dtype.width if dtype.width else decoded_size >= 4 * count
        validity, total = encoded.validity(0, length), _by_chunk(count, frame_counts)
        encoded.require(fits, "has a frame whose size does not fit its values")
        encoded.require(total <= length if validity else total == length, "miscounts its values")
        frames = np.zeros((len(buffers), _FRAME_WORDS), np.int64)
        frames[:, :_TARGET] = buffers
        frames[:, _DECODED_SIZE], frames[:, _COUNT] = decoded_size, count
        return cls(dtype, length, total, frames, validity)

    def resolve(self, decoder: Decoder) -> Node:
        """Queues the decompression, into memory that for strings starts with a span for each."""
        device, queue, frames = decoder.device, decoder.queue, self._frames.copy()
        sizes, is_text = frames[:, _DECODED_SIZE], self.dtype.kind is Kind.BYTES
        span_bytes = int(self._counts.sum()) * _SPAN_BYTES * is_text
        memory = device.empty(span_bytes + int(sizes.sum()) + SLACK_BYTES)
        first = device.address(memory)
        frames[:, _TARGET] = first + span_bytes + starts_of(sizes)
        frames[:, _FAULTS] = queue.fault_address
        if is_text:
            frames[:, _SPANS] = first + starts_of(frames[:, _COUNT]) * _SPAN_BYTES
        if len(frames):
            queue.add_ahead(_decompress, frames, memory, waits=True)
        starts = first + starts_of(self._counts) * (self.dtype.width or _SPAN_BYTES)
        values = Plain(self.dtype, self._counts, [starts])
        values.memory = memory
        return in_valid_rows(decoder, values, self._validity)


def _by_chunk(of_frames: NDArray[Any], frame_counts: Ints) -> Ints:
    """Sums a number of each frame over the frames of each chunk."""
    before, ends = np.concatenate([[0], of_frames.cumsum()]), frame_counts.cumsum()
    sums: Ints = before[ends] - before[ends - frame_counts]
    return sums


def _decompress(device: Device, tables: Sequence[Ints]) -> int:
    """Decompresses the frames of all columns together, so that they share launches and a wait."""
    frames = np.concatenate(tables)
    count = len(frames)
    damage = device.zeros(count, np.uint32)
    faults = device.address(damage) + 4 * np.arange(count)
    source, size, target, decoded_size = frames.T[:_COUNT]
    launches = zstd.decompress(device, Streams(source, size, target, decoded_size, faults))
    kernel = device.resident(sources.load(SOURCE), codegen.OPTIONS).kernel("finish_frames")
    kernel.launch(device.upload_table(frames), damage, grid=count, block=1)
    return launches + 1
