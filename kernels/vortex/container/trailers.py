"""Reading the chunks' trailers, and naming the structure that one describes.

A segment holds an array's buffers, then a flatbuffer with its tree of encodings, and then the size
of that flatbuffer. The last two are its trailer.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.source import MAX_METADATA_BYTES, room_for
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.limits import MAX_DEPTH, TOO_DEEP

# This many bytes are read from a segment's end. They mostly hold the whole tree, and the buffers of
# constants that lie just before it.
_GUESSED_BYTES = 2048
_ID_AND_CHILD_COUNT = slice(trees.ID, trees.CHILD_COUNT + 1, trees.CHILD_COUNT - trees.ID)


class Tails:
    """The last bytes of some segments: as many as are `wanted`, or by default what most trees need.

    `data` is filled by `read`, or by whoever reads the `ranges`.
    """

    def __init__(self, file: VortexFile, segments: Ints, wanted: Ints | None = None) -> None:
        lengths, self.has_whole_trees = file.segment_lengths[segments], wanted is not None
        if wanted is None:
            guess = min(_GUESSED_BYTES, MAX_METADATA_BYTES // max(len(segments), 1))
            wanted = np.minimum(lengths, max(guess, trees.SIZE_BYTES))
        self._source, self._wanted, self._places = file.source, wanted, wanted.cumsum()
        self._starts = file.segment_offsets[segments] + lengths - wanted
        self.data = room_for(self._places)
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

    @classmethod
    def of(cls, file: VortexFile, nodes: Ints) -> Structure:
        """The structure of one flattened tree of that file."""
        ids, children = nodes[:, _ID_AND_CHILD_COUNT].T.tolist()
        return cls(tuple(map(file.id_names.__getitem__, ids)), tuple(children))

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
