"""The array trees at the ends of segments, parsed in one pass and grouped by structure."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import holds, require
from tailrace.kernels.storage.source import MAX_METADATA_BYTES, Bytes, room_for
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.file import VortexFile

# So much is read with a tree's size. It mostly has the whole tree, and the constants before that.
_GUESSED_BYTES = 2048


class Tails:
    """The last bytes of some segments: of each as many as are `wanted`, or as most trees need.

    Its `data` are filled by `read`, or by whoever reads its `ranges`.
    """

    def __init__(self, file: VortexFile, segments: Ints, wanted: Ints | None = None) -> None:
        lengths = file.segment_lengths[segments]
        if wanted is None:
            guess = min(_GUESSED_BYTES, MAX_METADATA_BYTES // max(len(segments), 1))
            wanted = np.minimum(lengths, max(guess, trees.SIZE_BYTES))
        self._source, self._wanted, self._places = file.source, wanted, wanted.cumsum()
        self._starts = file.segment_offsets[segments] + lengths - wanted
        self.data, self.longest = room_for(self._places), int(wanted.max(initial=0))
        # For each segment of the file.
        self.ends, self.sizes = np.zeros((2, len(file.segment_lengths)), np.int64)
        self.ends[segments], self.sizes[segments] = self._places, wanted

    @property
    def ranges(self) -> Ints:
        return np.array([self._starts, self._places - self._wanted, self._places]).T

    def read(self) -> Tails:
        self._source.read_into(self._starts, self._wanted, self.data)
        return self


class Structure(NamedTuple):
    """Chunks that have the same one."""

    nodes: list[list[int]]  # the first chunk's flattened tree
    metadata: Ints  # by node, its place and its size, by chunk
    buffers: Ints  # by buffer, its BUFFER_ROWS, by chunk
    address_bits: list[int]  # by buffer, those that are set in any chunk
    # A node's number of buffers differs between chunks, and so its `buffers` hold anything.
    is_uneven: bool
    members: Ints  # the chunks, among those of their `Trailers`
    addresses: Ints  # of the file's segments


class Trailers:
    def __init__(self, file: VortexFile, segments: Ints, tails: Tails) -> None:
        self.file, self._segments = file, segments
        self._chunks = np.empty((trees.CHUNK_ROWS, len(segments)), np.int64)
        if not self._parse(tails, len(segments) * tails.longest):
            whole = Tails(file, segments, self._chunks[trees.TREE_SIZE] + trees.SIZE_BYTES).read()
            is_whole = self._parse(whole, len(whole.data))
            require(is_whole, "an array tree changed its size; did the file change?")

    @property
    def structures(self) -> Ints:
        """Equal for chunks of the same structure, which number their nodes alike."""
        return self._chunks[trees.STRUCTURE]  # type: ignore[no-any-return]

    def structure(self, members: Ints, addresses: Ints) -> Structure:
        """`addresses` says where on the device each segment of the file is."""
        _, first, nodes, _, count, *_ = self._chunks[:, members[0]].tolist()
        metadata = np.empty((nodes, 2, len(members)), np.int64)
        buffers = np.empty((count, trees.BUFFER_ROWS, len(members)), np.int64)
        bits = np.zeros(count, np.int64)
        flattened, places = (
            (self._chunks, self._nodes, self._buffers),
            (self._segments, self.file.segment_offsets, addresses),
        )
        is_uneven = trees.by_chunk(*flattened, *places, members, metadata, buffers, bits)
        tree = self._nodes[first : first + nodes].tolist()
        return Structure(tree, metadata, buffers, bits.tolist(), is_uneven, members, addresses)

    def buffer_counts(self, structure: Structure, node: int) -> Ints:
        rows = self._chunks[trees.FIRST_NODE].take(structure.members) + node
        counts: Ints = self._nodes[rows, trees.ITEM_COUNT]
        return counts

    def all_buffers(self, structure: Structure, node: int) -> tuple[Ints, Ints]:
        """The address and size of each that the node has, in all chunks; and each chunk's count."""
        counts = self.buffer_counts(structure, node)
        listed = np.empty((sum(counts.tolist()), 2), np.int64)
        flattened = self._chunks, self._nodes, self._buffers, self._segments
        trees.list_buffers(*flattened, structure.addresses, structure.members, node, listed)
        return listed, counts

    def contents(self, structure: Structure, offsets: Ints, sizes: Ints) -> tuple[Bytes, Ints]:
        """Bytes that hold a small range of each chunk, and where in them each one starts."""
        segments, file, tails = self._segments[structure.members], self.file, self._tails
        from_end = file.segment_offsets[segments] + file.segment_lengths[segments] - offsets
        if holds(from_end <= tails.sizes[segments]):
            return tails.data, tails.ends[segments] - from_end
        data, ends = file.source.gather(offsets, sizes)
        return data, ends - sizes

    def _parse(self, tails: Tails, most_bytes: int) -> bool:
        self._tails = tails
        self.data, capacity = tails.data, most_bytes // trees.SMALLEST_NODE_BYTES
        self._nodes = np.empty((capacity, trees.NODE_COLUMNS), np.int64)
        self._buffers = np.empty((capacity, 3), np.int64)
        found = tails.data, tails.ends, tails.sizes, self.file.segment_lengths, self._segments
        self.structure_count = trees.flatten_arrays(
            *found, self._chunks, self._nodes, self._buffers
        )
        return self.structure_count > 0
