"""Pco, which compact files use for numbers. Its pages hold only the valid values."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tailrace.kernels.decode.codecs import pco
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.decode.node import Deferred, Node, starts_of
from tailrace.kernels.decode.nodes.plain import Plain
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.storage.refusals import Unsupported, holds
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.container import protobuf
from tailrace.kernels.vortex.container.protobuf import NUMBERS
from tailrace.kernels.vortex.container.trees import SIZE
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.valid_values import in_valid_rows

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

# Why the CPU may have to decode an array.
_OBSTACLES = (
    None,
    "Tailrace has kernels only for versions 3 to 4.1 of Pco",
    f"it has a page of over {pco.MAX_BUFFER_BYTES >> 20} MiB",
)
_OTHER_VERSION, _VAST_BUFFER = 1, 2
_MAX_BUFFER_BYTES = pco.MAX_BUFFER_BYTES


class Pco(Deferred):
    def __init__(
        self, dtype: DType, length: Ints, counts: Ints, jobs: Ints, validity: Node | None
    ) -> None:
        """`counts` has each array's number of valid values."""
        super().__init__(dtype, length)
        self._counts, self._jobs, self._validity = counts, jobs, validity

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        """Each of Vortex's chunks has one array, which Pco divides into chunks of its own."""
        encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT)
        metadata, (buffers, buffer_counts) = encoded.metadata, encoded.all_buffers()
        chunk_places, chunks = protobuf.repeated(metadata.data, metadata.places, 2)
        page_places, pages = protobuf.repeated(metadata.data, chunk_places, 1)
        (page_counts, _), stated = protobuf.repeated(metadata.data, page_places, 1, NUMBERS)
        is_sane = page_counts.view(np.uint64) <= MAX_CHUNK_VALUES
        encoded.require(holds(stated == 1) and holds(is_sane), "miscounts a page's values")
        counts, listed, obstacles = found = np.zeros((3, len(length)), np.int64)
        header = metadata.data, metadata.value(1), metadata.size(1)
        _survey(*header, buffers, buffer_counts, chunks, pages, page_counts, found)
        if obstacle := _OBSTACLES[encoded.same(obstacles)]:
            raise Unsupported(encoded.name, obstacle)
        encoded.require(listed == buffer_counts, "miscounts its pages")
        validity = encoded.validity(0, length)
        encoded.require(counts <= length if validity else counts == length, "miscounts its values")
        jobs = pco.list_jobs(dtype, buffers, chunks, pages, page_counts)
        return cls(dtype, length, counts, jobs, validity)

    def resolve(self, decoder: Decoder) -> Node:
        device, queue, width = decoder.device, decoder.queue, self.dtype.width
        memory = device.empty(max(sum(self._counts.tolist()), 1) * width)
        first = device.address(memory)
        if len(self._jobs):
            queue.add_ahead(pco.decode, pco.placed(self._jobs, first, queue.fault_address), memory)
        values = Plain(self.dtype, self._counts, [first + starts_of(self._counts) * width])
        values.memory = memory
        return in_valid_rows(decoder, values, self._validity)


@compiled()
def _survey(
    data: Bytes,
    headers: Ints,
    header_sizes: Ints,
    buffers: Ints,
    buffer_counts: Ints,
    chunks: Ints,
    pages: Ints,
    page_counts: Ints,
    found: Ints,
) -> None:
    """Finds each array's values, the buffers that its metadata lists, and any obstacle."""
    chunk = page = buffer = 0
    for array in range(len(chunks)):
        for _ in range(chunks[array]):
            for _ in range(pages[chunk]):
                found[0, array] += page_counts[page]
                page += 1
            found[1, array] += 1 + pages[chunk]
            chunk += 1
        for _ in range(buffer_counts[array]):
            if buffers[buffer, SIZE] > _MAX_BUFFER_BYTES:
                found[2, array] = _VAST_BUFFER
            buffer += 1
        at, size = headers[array], header_sizes[array]
        is_third = size == 1 and data[at] == 3
        if not (is_third or (size == 2 and data[at] == 4 and data[at + 1] <= 1)):
            found[2, array] = _OTHER_VERSION
