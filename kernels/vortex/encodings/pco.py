"""Pco, which compact files use for numbers. Its pages hold only the valid values."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tailrace.kernels.decode.codecs import pco
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.decode.node import Deferred, Node, starts_of
from tailrace.kernels.decode.nodes.plain import Plain
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.container import protobuf
from tailrace.kernels.vortex.container.protobuf import NUMBERS
from tailrace.kernels.vortex.container.trees import SIZE
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.stored import StoredArrays
from tailrace.kernels.vortex.encodings.valid_values import in_valid_rows

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

# These are the reasons for which the CPU may have to decode an array.
_OBSTACLES = (
    "Tailrace has kernels only for versions 3 to 4.1 of Pco",
    f"it has a page of over {pco.MAX_BUFFER_BYTES >> 20} MiB",
)
_OTHER_VERSION, _VAST_BUFFER = 1, 2
# `_survey` returns these bits for what it finds in any of the arrays.
_BAD_PAGE, _OBSTACLE, _OTHER_BUFFERS, _MORE_VALUES, _FEWER_VALUES = (1 << bit for bit in range(5))
_MAX_BUFFER_BYTES = pco.MAX_BUFFER_BYTES


class _Pages(NamedTuple):
    counts: Ints  # each array's number of valid values
    jobs: Ints


class Pco(Deferred):
    """Numbers compressed by Pco. Fixed kernels decode them before any tree runs."""

    def __init__(self, dtype: DType, length: Ints, pages: _Pages, validity: Node | None) -> None:
        super().__init__(dtype, length)
        self._pages, self._validity = pages, validity

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        """Each of Vortex's chunks has one array, which Pco divides into chunks of its own."""
        encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT)
        list_pages = functools.partial(_list_pages, dtype, encoded.child_count > 0)
        pages = encoded.listed(
            list_pages, length, encoded.metadata.value(1), encoded.metadata.size(1)
        )
        return cls(dtype, length, pages, encoded.validity(0, length))

    def resolve(self, decoder: Decoder) -> Node:
        memory, counts = self._valid_values(decoder), self._pages.counts
        starts = decoder.device.address(memory) + starts_of(counts) * self.dtype.width
        values = Plain(self.dtype, counts, [starts])
        values.memory = memory
        return in_valid_rows(decoder, values, self._validity)

    def as_buffer(self, decoder: Decoder) -> DeviceArray | None:
        return self._valid_values(decoder) if self._validity is None else None

    def _valid_values(self, decoder: Decoder) -> DeviceArray:
        device, queue, (counts, jobs) = decoder.device, decoder.queue, self._pages
        memory = device.empty(max(sum(counts.tolist()), 1) * self.dtype.width)
        if len(jobs):
            jobs = pco.placed(jobs, device.address(memory), queue.fault_address)
            queue.add_ahead(pco.decode, jobs, memory)
        return memory


def _list_pages(
    dtype: DType,
    has_nulls: bool,
    stored: StoredArrays,
    length: Ints,
    headers: Ints,
    header_sizes: Ints,
) -> _Pages:
    data, buffers = stored.data, stored.buffers
    chunk_places, chunks = protobuf.repeated(data, stored.metadata, 2)
    page_places, pages = protobuf.repeated(data, chunk_places, 1)
    (page_counts, _), stated = protobuf.repeated(data, page_places, 1, NUMBERS)
    counts, obstacles = np.zeros((2, len(length)), np.int64)
    listed = buffers, stored.buffer_counts, chunks, pages, page_counts, stated
    found = _survey(data, headers, header_sizes, *listed, length, counts, obstacles)
    stored.require(not found & _BAD_PAGE, "miscounts a page's values")
    if found & _OBSTACLE:
        stored.leave_to_cpu(obstacles, _OBSTACLES)
    stored.require(not found & _OTHER_BUFFERS, "miscounts its pages")
    is_miscounted = found & _MORE_VALUES or (found & _FEWER_VALUES and not has_nulls)
    stored.require(not is_miscounted, "miscounts its values")
    return _Pages(counts, pco.list_jobs(dtype, buffers, chunks, pages, page_counts))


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
    stated: Ints,
    length: Ints,
    counts: Ints,
    obstacles: Ints,
) -> int:
    """Checks the arrays' metadata, and fills in each one's count of values and any obstacle.

    `stated` says how many times each page's message states its count, which must be once.
    """
    for page in range(len(stated)):
        if stated[page] != 1 or not 0 <= page_counts[page] <= MAX_CHUNK_VALUES:
            return _BAD_PAGE
    found = chunk = page = buffer = 0
    for array in range(len(chunks)):
        listed = 0
        for _ in range(chunks[array]):
            for _ in range(pages[chunk]):
                counts[array] += page_counts[page]
                page += 1
            listed += 1 + pages[chunk]
            chunk += 1
        for _ in range(buffer_counts[array]):
            if buffers[buffer, SIZE] > _MAX_BUFFER_BYTES:
                obstacles[array] = _VAST_BUFFER
            buffer += 1
        at, size = headers[array], header_sizes[array]
        is_third = size == 1 and data[at] == 3
        if not (is_third or (size == 2 and data[at] == 4 and data[at + 1] <= 1)):
            obstacles[array] = _OTHER_VERSION
        found |= _OBSTACLE * (obstacles[array] != 0)
        found |= _OTHER_BUFFERS * (listed != buffer_counts[array])
        found |= _MORE_VALUES * (counts[array] > length[array])
        found |= _FEWER_VALUES * (counts[array] < length[array])
    return found
