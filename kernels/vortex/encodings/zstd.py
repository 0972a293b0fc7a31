"""Zstandard frames that hold only the valid values, one after another."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tailrace.kernels.decode.codecs import zstd
from tailrace.kernels.decode.codecs.streams import SLACK_BYTES, Streams
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Deferred, Node, starts_of
from tailrace.kernels.decode.nodes.plain import Plain
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.storage.refusals import Unsupported
from tailrace.kernels.vortex.container.trees import ADDRESS, SIZE
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.valid_values import in_valid_rows

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

SOURCE = "vortex/encodings/zstd.cu"
_SPAN_BYTES = 16


class Zstd(Deferred):
    def __init__(self, dtype: DType, length: Ints, frames: Ints, validity: Node | None) -> None:
        """`frames` is [address, size, decoded size, value count] by chunk by frame."""
        super().__init__(dtype, length)
        self._frames = frames
        self._validity = validity

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT, Kind.BYTES)
        if encoded.same(encoded.metadata.value(1) != 0):
            raise Unsupported(encoded.name, "Tailrace has no kernel for Zstandard dictionaries")
        listed, counts = encoded.metadata.repeated(2)
        encoded.require(counts == encoded.buffer_count, "miscounts its frames")
        frames = np.empty((4, len(length), encoded.buffer_count), np.int64)
        frames[:2] = encoded.buffers()[:, [ADDRESS, SIZE]].transpose(1, 2, 0)
        frames[2:] = np.reshape([listed.count(1), listed.count(2)], frames[2:].shape)
        decoded_size, count = frames[2:]
        if encoded.same(((count == 0) & (decoded_size > 0)).any(axis=1)):
            raise Unsupported(encoded.name, "its frames do not say how many values they hold")
        fits = decoded_size == count * dtype.width if dtype.width else decoded_size >= 4 * count
        validity = encoded.validity(0, length)
        total = count.sum(axis=1)
        encoded.require(fits, "has a frame whose size does not fit its values")
        encoded.require(total <= length if validity else total == length, "miscounts its values")
        return cls(dtype, length, frames, validity)

    def resolve(self, decoder: Decoder) -> Node:
        counts = self._frames[3].sum(axis=1)
        memory = self._decompress(decoder)
        first = decoder.device.address(memory[-1]) + starts_of(counts) * (
            self.dtype.width or _SPAN_BYTES
        )
        values = Plain(self.dtype, counts, [first])
        values.memory = memory
        return in_valid_rows(decoder, values, self._validity)

    def _decompress(self, decoder: Decoder) -> list[DeviceArray]:
        """The decoded frames end to end and then, for strings, a span for each value."""
        device, queue = decoder.device, decoder.queue
        addresses, sizes, decoded_sizes, counts = self._frames.reshape(4, -1)
        if not len(addresses):
            return [device.empty(_SPAN_BYTES)]
        decoded_at = starts_of(decoded_sizes)
        decoded = device.empty(int(decoded_sizes.sum()) + SLACK_BYTES)
        targets, damage = device.address(decoded) + decoded_at, device.zeros(1, np.uint32)
        faults = np.full(len(sizes), device.address(damage))
        queue.flush()  # which waits for the frames to arrive
        streams = Streams(addresses, sizes, targets, decoded_sizes, faults)
        queue.launches += zstd.decompress(device, streams)
        queue.launch_serial(SOURCE, "report_damage", 1, damage)
        queue.raise_faults()
        if self.dtype.kind is not Kind.BYTES:
            return [decoded]
        spans = device.empty(int(counts.sum()) * _SPAN_BYTES)
        frames = device.upload(np.column_stack([targets, decoded_sizes, counts, starts_of(counts)]))
        queue.launch_serial(SOURCE, "find_strings", len(addresses), frames, spans)
        return [decoded, spans]
