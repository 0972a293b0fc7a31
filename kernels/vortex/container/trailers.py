"""The array trees at the ends of segments, parsed in one pass and grouped by structure."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.flatbuffer import (
    CHILD_COUNT,
    ID,
    ITEM_COUNT,
    ITEMS_AT,
    METADATA_AT,
    NODE_COLUMNS,
    SMALLEST_NODE_BYTES,
    field,
    flatten,
    unsigned,
    vector,
)
from tailrace.kernels.vortex.container.source import Bytes, Ints
from tailrace.kernels.vortex.limits import MAX_SHAPES, Refused, require

TOO_MANY_SHAPES = f"its chunks have more than {MAX_SHAPES:,} different encoding trees"


class Trailers:
    """Chunks of the same structure number their nodes alike: node j is row `roots[chunk] + j`.

    A node's ITEMS_AT is the row of its first buffer in `buffers`, each an offset into the segment
    and a size. Its FIRST_CHILD counts from the chunk's root.
    """

    def __init__(self, file: VortexFile, segments: Ints) -> None:
        self.file = file
        self.offsets = file.segment_offsets[segments]
        lengths = file.segment_lengths[segments] - 4
        require(lengths >= 0, "a segment is too short to hold an array")
        suffixes, _ = file.source.gather(self.offsets + lengths, np.full(len(segments), 4))
        sizes = suffixes.view("<u4").astype(np.int64)
        require(sizes <= lengths, "a segment's array tree is longer than the segment")
        self.data, starts = file.source.gather(self.offsets + lengths - sizes, sizes)
        self.nodes, self.buffers, self.roots = _parse(self.data, starts, sizes, lengths - sizes)
        self.structures: Ints = _number_structures(self.nodes, self.roots)


@compiled()
def _parse(data: Bytes, starts: Ints, sizes: Ints, body_sizes: Ints) -> tuple[Ints, Ints, Ints]:
    capacity = len(data) // SMALLEST_NODE_BYTES
    nodes = np.empty((capacity, NODE_COLUMNS), np.int64)
    buffers, listed = np.empty((capacity, 2), np.int64), np.empty((capacity, 2), np.int64)
    roots = np.empty(len(starts) + 1, np.int64)
    node_count = buffer_count = 0
    for chunk in range(len(starts)):
        trailer = data[starts[chunk] : starts[chunk] + sizes[chunk]]
        array = unsigned(trailer, 0, 4)
        at, listed_count = vector(trailer, array, 1, 8)
        end = 0
        for k in range(listed_count):
            if trailer[at + 8 * k + 3]:
                raise Refused("a buffer is compressed as a whole, which Tailrace does not read")
            listed[k, 0] = end + unsigned(trailer, at + 8 * k, 2)
            listed[k, 1] = unsigned(trailer, at + 8 * k + 4, 4)
            end = listed[k, 0] + listed[k, 1]
        if end > body_sizes[chunk]:
            raise Refused("a buffer lies past the end of its segment")
        at = field(trailer, array, 0)
        if not at:
            raise Refused("a segment holds no array")
        room = nodes[node_count : node_count + len(trailer) // SMALLEST_NODE_BYTES]
        roots[chunk] = node_count
        for k in range(flatten(trailer, at + unsigned(trailer, at, 4), False, room)):
            node = room[k]
            node[METADATA_AT] += starts[chunk]
            at, node[ITEMS_AT] = node[ITEMS_AT], buffer_count
            for item in range(node[ITEM_COUNT]):
                index = unsigned(trailer, at + 2 * item, 2)
                if index >= listed_count or buffer_count == capacity:
                    raise Refused("an array refers to a buffer that its segment does not have")
                buffers[buffer_count, 0], buffers[buffer_count, 1] = (
                    listed[index, 0],
                    listed[index, 1],
                )
                buffer_count += 1
            node_count += 1
    roots[len(starts)] = node_count
    return nodes, buffers, roots


@compiled()
def _number_structures(nodes: Ints, roots: Ints) -> Ints:
    """For each chunk, the first chunk with the same encodings, children and buffer counts."""
    firsts = np.empty(len(roots) - 1, np.int64)
    distinct = np.empty(MAX_SHAPES, np.int64)
    count = 0
    for chunk in range(len(firsts)):
        size = roots[chunk + 1] - roots[chunk]
        firsts[chunk] = chunk
        for known in distinct[:count]:
            same, j = roots[known + 1] - roots[known] == size, 0
            while same and j < size:
                a, b = nodes[roots[chunk] + j], nodes[roots[known] + j]
                same = a[ID] == b[ID] and a[CHILD_COUNT] == b[CHILD_COUNT]
                same = same and a[ITEM_COUNT] == b[ITEM_COUNT]
                j += 1
            if same:
                firsts[chunk] = known
                break
        if firsts[chunk] == chunk:
            if count == MAX_SHAPES:
                raise Refused(TOO_MANY_SHAPES)
            distinct[count] = chunk
            count += 1
    return firsts
