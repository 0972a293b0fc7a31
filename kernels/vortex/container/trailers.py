"""The chunks' trailers, parsed in one pass and grouped by structure.

A segment holds an array's buffers, then a flatbuffer with its tree of encodings, and then the size
of that flatbuffer. The last two are its trailer.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.host_scratch import ScratchTable
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.source import MAX_METADATA_BYTES, room_for
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.limits import MAX_DEPTH, TOO_DEEP

# This many bytes are read from a segment's end. They mostly hold the whole tree, and the buffers of
# constants that lie just before it.
_GUESSED_BYTES = 2048
_NODES, _BUFFERS = ScratchTable(), ScratchTable()
_ID_AND_CHILD_COUNT = slice(trees.ID, trees.CHILD_COUNT + 1, trees.CHILD_COUNT - trees.ID)


class Tails:
    """The last bytes of some segments: as many as are `wanted`, or by default what most trees need.

    `data` is filled by `read`, or by whoever reads the `ranges`.
    """

    def __init__(self, file: VortexFile, segments: Ints, wanted: Ints | None = None) -> None:
        lengths = file.segment_lengths[segments]
        if wanted is None:
            guess = min(_GUESSED_BYTES, MAX_METADATA_BYTES // max(len(segments), 1))
            wanted = np.minimum(lengths, max(guess, trees.SIZE_BYTES))
        self._source, self._wanted, self._places = file.source, wanted, wanted.cumsum()
        self._starts = file.segment_offsets[segments] + lengths - wanted
        self.data, self.longest = room_for(self._places), int(wanted.max(initial=0))
        # These say where a segment's bytes end in `data`, and how many there are, by its number in
        # the file.
        self.ends, self.sizes = np.zeros((2, len(file.segment_lengths)), np.int64)
        self.ends[segments], self.sizes[segments] = self._places, wanted

    @property
    def ranges(self) -> Ints:
        return np.array([self._starts, self._places - self._wanted, self._places]).T

    def read(self) -> Tails:
        self._source.read_into(self._starts, self._wanted, self.data)
        return self


class Structure(NamedTuple):
    """A tree of arrays without its numbers, in breadth-first order. It is the same in any file."""

    encodings: tuple[str | None, ...]  # None if the footer does not list the id
    children: tuple[int, ...]  # how many children each array has

    def name(self, node: int) -> str:
        name = self.encodings[node]
        if name is None:
            raise Refused("an array has an id that the footer does not list")
        return name

    def first_children(self) -> list[int]:
        return list(itertools.accumulate(self.children, initial=1))

    def __str__(self) -> str:
        firsts = self.first_children()

        def spelled(node: int, depth: int) -> str:
            require(depth < MAX_DEPTH, TOO_DEEP)
            below = ", ".join(spelled(k, depth + 1) for k in range(*firsts[node : node + 2]))
            return self.name(node).partition(".")[2] + (f"({below})" if below else "")

        return spelled(0, 0)


class Trailers:
    """The flattened trees of some segments, as `trees.flatten_arrays` gives them.

    They last until this thread makes other `Trailers`.
    """

    def __init__(self, file: VortexFile, segments: Ints, tails: Tails, addresses: Ints) -> None:
        """`addresses` says where on the device each segment of the file is."""
        self._file, self._segments, self._addresses = file, segments, addresses
        self.chunks = np.empty((trees.CHUNK_ROWS, len(segments)), np.int64)
        if not self._parse(tails, len(segments) * tails.longest):
            whole = Tails(file, segments, self.chunks[trees.TREE_SIZE] + trees.SIZE_BYTES).read()
            is_whole = self._parse(whole, len(whole.data))
            require(is_whole, "an array tree changed its size; did the file change?")

    def structure(self, chunk: int) -> Structure:
        first = self.chunks.item(trees.FIRST_NODE, chunk)
        end = first + self.chunks.item(trees.NODE_COUNT, chunk)
        ids, children = self.nodes[first:end, _ID_AND_CHILD_COUNT].T.tolist()
        return Structure(tuple(map(self._file.id_names.__getitem__, ids)), tuple(children))

    def _parse(self, tails: Tails, most_bytes: int) -> bool:
        file, capacity = self._file, most_bytes // trees.SMALLEST_NODE_BYTES
        self.data = tails.data
        self.nodes = _NODES.take(capacity, trees.NODE_COLUMNS)
        self.buffers = _BUFFERS.take(capacity, trees.BUFFER_COLUMNS)
        self.structure_count = trees.flatten_arrays(
            tails.data,
            tails.ends,
            tails.sizes,
            file.segment_lengths,
            file.segment_offsets,
            self._addresses,
            self._segments,
            self.chunks,
            self.nodes,
            self.buffers,
        )
        return self.structure_count > 0
