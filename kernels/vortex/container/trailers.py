"""The array trees at the ends of segments, parsed in one pass and grouped by structure."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.source import TOO_LARGE, Bytes, Ints
from tailrace.kernels.vortex.limits import MAX_METADATA_BYTES, require

# Most trees are shorter, and so are read together with their sizes.
_GUESSED_BYTES = 768


class Tails:
    """Room for the last bytes of many segments, which someone else reads ahead of their use."""

    def __init__(self, file: VortexFile, segments: Ints) -> None:
        lengths = file.segment_lengths[segments]
        wanted = _guessed(lengths)
        ends = wanted.cumsum()
        self.data = np.empty(ends[-1], np.uint8)
        offsets = file.segment_offsets[segments] + lengths - wanted
        self.ranges = np.array([offsets, ends - wanted, ends]).T
        self.ends, self.sizes = np.zeros((2, len(file.segment_lengths)), np.int64)
        self.ends[segments], self.sizes[segments] = ends, wanted


class Trailers:
    def __init__(self, file: VortexFile, segments: Ints, tails: Tails | None = None) -> None:
        self.file = file
        self.offsets, lengths = file.segment_offsets[segments], file.segment_lengths[segments]
        require(lengths >= trees.SIZE_BYTES, "a segment is too short to hold an array")
        self._chunks = np.empty((trees.CHUNK_ROWS, len(segments)), np.int64)
        if tails:
            is_whole = self._parse(tails.data, tails.ends[segments], tails.sizes[segments], lengths)
        else:
            is_whole = self._read(_guessed(lengths), lengths)
        if not is_whole:
            is_whole = self._read(self._chunks[trees.TREE_SIZE] + trees.SIZE_BYTES, lengths)
            require(is_whole, "an array tree changed its size; did the file change?")

    @property
    def structures(self) -> Ints:
        """Equal for chunks of the same structure, which number their nodes and buffers alike."""
        return self._chunks[trees.STRUCTURE]  # type: ignore[no-any-return]

    def tables(self, members: Ints) -> tuple[Ints, Ints]:
        """For chunks of one structure: their nodes and buffers, each by row by column by chunk."""
        _, node, nodes, buffer, buffers, *_ = self._chunks[:, members[0]].tolist()
        if len(members) == 1:
            return self._nodes[node : node + nodes, :, None], self._buffers[
                buffer : buffer + buffers, :, None
            ]
        return (
            _by_chunk(self._nodes, self._chunks[trees.FIRST_NODE][members], nodes),
            _by_chunk(self._buffers, self._chunks[trees.FIRST_BUFFER][members], buffers),
        )

    def _read(self, sizes: Ints, lengths: Ints) -> bool:
        data, ends = self.file.source.gather(self.offsets + lengths - sizes, sizes)
        return self._parse(data, ends, sizes, lengths)

    def _parse(self, data: Bytes, ends: Ints, sizes: Ints, lengths: Ints) -> bool:
        self.data, nbytes = data, sum(sizes.tolist())
        require(nbytes <= MAX_METADATA_BYTES, TOO_LARGE)  # chunks can share a segment
        capacity = nbytes // trees.SMALLEST_NODE_BYTES
        self._nodes = np.empty((capacity, trees.NODE_COLUMNS), np.int64)
        self._buffers = np.empty((capacity, 3), np.int64)
        self.structure_count = trees.flatten_arrays(
            data, ends, sizes, lengths, self._chunks, self._nodes, self._buffers
        )
        return self.structure_count > 0


def _guessed(lengths: Ints) -> Ints:
    guess = max(min(_GUESSED_BYTES, MAX_METADATA_BYTES // len(lengths)), trees.SIZE_BYTES)
    sizes: Ints = np.minimum(lengths, guess)
    return sizes


def _by_chunk(table: Ints, firsts: Ints, count: int) -> Ints:
    return table.take(np.arange(count)[:, None] + firsts, 0).transpose(0, 2, 1)
