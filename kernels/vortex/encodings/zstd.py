"""Zstandard frames that hold only the valid values, one after another."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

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
from tailrace.kernels.vortex.encodings.stored import StoredArrays
from tailrace.kernels.vortex.encodings.valid_values import in_valid_rows
from tailrace.kernels.vortex.recipes.messages import Messages

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

SOURCE = "vortex/encodings/zstd.cu"
_SPAN_BYTES = 16
# These are the words of `Frame` in zstd.cu.
_SOURCE, _SIZE, _TARGET, _DECODED_SIZE, _COUNT, _SPANS, _FAULTS, _FRAME_WORDS = range(8)


class _Frames(NamedTuple):
    counts: Ints  # each chunk's number of valid values
    table: Ints  # a row for each frame


class Zstd(Deferred):
    """Values compressed by Zstandard. Fixed kernels decompress them before any tree runs."""

    def __init__(self, dtype: DType, length: Ints, frames: _Frames, validity: Node | None) -> None:
        super().__init__(dtype, length)
        self._frames, self._validity = frames, validity

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT, Kind.BYTES)
        if encoded.same(encoded.metadata.value(1) != 0):
            raise Unsupported(encoded.name, "Tailrace has no kernel for Zstandard dictionaries")
        list_frames = functools.partial(_list_frames, dtype.width, encoded.child_count > 0)
        return cls(dtype, length, encoded.listed(list_frames, length), encoded.validity(0, length))

    def resolve(self, decoder: Decoder) -> Node:
        """Queues the decompression, into memory that for strings starts with a span for each."""
        device, queue = decoder.device, decoder.queue
        counts, frames = self._frames.counts, self._frames.table.copy()
        sizes, is_text = frames[:, _DECODED_SIZE], self.dtype.kind is Kind.BYTES
        span_bytes = int(counts.sum()) * _SPAN_BYTES * is_text
        memory = device.empty(span_bytes + int(sizes.sum()) + SLACK_BYTES)
        first = device.address(memory)
        frames[:, _TARGET] = first + span_bytes + starts_of(sizes)
        frames[:, _FAULTS] = queue.fault_address
        if is_text:
            frames[:, _SPANS] = first + starts_of(frames[:, _COUNT]) * _SPAN_BYTES
        if len(frames):
            queue.add_ahead(_decompress, frames, memory, waits=True)
        starts = first + starts_of(counts) * (self.dtype.width or _SPAN_BYTES)
        values = Plain(self.dtype, counts, [starts])
        values.memory = memory
        return in_valid_rows(decoder, values, self._validity)


def _list_frames(width: int, has_nulls: bool, stored: StoredArrays, length: Ints) -> _Frames:
    frame_places, frame_counts = protobuf.repeated(stored.data, stored.metadata, 2)
    stored.require(frame_counts == stored.buffer_counts, "miscounts its frames")
    listed = Messages.of(stored.data, frame_places)
    decoded_size, count = map(np.asarray, (listed.count(1), listed.count(2)))
    are_uncounted = _by_chunk((count == 0) & (decoded_size > 0), frame_counts) > 0
    stored.leave_to_cpu(are_uncounted, ("its frames do not say how many values they hold",))
    fits = decoded_size == count * width if width else decoded_size >= 4 * count
    stored.require(fits, "has a frame whose size does not fit its values")
    total = _by_chunk(count, frame_counts)
    stored.require(total <= length if has_nulls else total == length, "miscounts its values")
    frames = np.zeros((len(stored.buffers), _FRAME_WORDS), np.int64)
    frames[:, :_TARGET] = stored.buffers
    frames[:, _DECODED_SIZE], frames[:, _COUNT] = decoded_size, count
    return _Frames(total, frames)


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
