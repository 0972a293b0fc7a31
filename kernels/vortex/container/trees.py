"""Layout and array trees, which have a node per chunk, flattened by compiled code.

A flattened tree has a row of integers per node, in breadth-first order, so siblings are neighbours.
"""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.container.flatbuffer import OUT_OF_RANGE
from tailrace.kernels.vortex.limits import MAX_SHAPES, TOO_MANY_SHAPES

# These are the columns of a flattened tree. A layout's ITEMS_AT is its first segment, and an
# array's is the number of its first buffer within its chunk.
ID, ROWS, METADATA_AT, METADATA_SIZE, FIRST_CHILD, CHILD_COUNT, ITEMS_AT, ITEM_COUNT = range(8)
NODE_COLUMNS = 8
SMALLEST_NODE_BYTES = 8
# These are the rows of what `flatten_arrays` says of each chunk. STRUCTURE is the first chunk that
# has the same encodings and children.
TREE_SIZE, FIRST_NODE, NODE_COUNT, FIRST_BUFFER, STRUCTURE, _DISTINCT, CHUNK_ROWS = range(7)
SIZE_BYTES = 4
_CACHE_LINE_BYTES, _ITEM_BYTES = 64, 2
# These are the columns of the table of buffers. PLACE is a buffer's position among the bytes that
# were read with the trailers, and is negative if it is not among them.
ADDRESS, SIZE, FILE_OFFSET, PLACE, _SCRATCH, BUFFER_COLUMNS = range(6)


def flatten_layouts(data: Bytes) -> Ints:
    nodes = np.empty((len(data) // SMALLEST_NODE_BYTES, NODE_COLUMNS), np.int64)
    return nodes[: _flatten_layouts(data, nodes)]


@shared_subroutine
def unsigned(data: Bytes, at: int, size: int) -> int:
    if at < 0 or at + size > len(data):
        raise Refused(OUT_OF_RANGE)
    value = 0
    for k in range(size):
        value |= int(data[at + k]) << (8 * k)
    return value


@shared_subroutine
def field_at(data: Bytes, table: int, slot: int) -> int:
    """The position of a field of a flatbuffer's table, or 0 if the field is absent."""
    vtable = table - (unsigned(data, table, 4) << 32 >> 32)
    if 4 + 2 * slot >= unsigned(data, vtable, 2):
        return 0
    offset = unsigned(data, vtable + 4 + 2 * slot, 2)
    return table + offset if offset != 0 else 0


@shared_subroutine
def vector_at(data: Bytes, table: int, slot: int, item_size: int) -> tuple[int, int]:
    """Where a vector's items begin, and how many there are."""
    at = field_at(data, table, slot)
    if at == 0:
        return at, at
    at += unsigned(data, at, 4)
    count = unsigned(data, at, 4)
    if at + 4 + count * item_size > len(data):
        raise Refused(OUT_OF_RANGE)
    return at + 4, count


@shared_subroutine
def id_at(footer: Bytes, ids: int, index: int) -> tuple[int, int]:
    """Where the text of an id in one of a footer's lists starts, and its length."""
    at = ids + 4 * index
    return vector_at(footer, at + unsigned(footer, at, 4), 0, 1)


@shared_subroutine
def flatten(data: Bytes, root: int, shift: int, nodes: Ints, first: int) -> int:
    """Write the tree at `root` from row `first` on, and return its size. A cycle runs out of room.

    A layout's slots are an array's but for its row count, so its `shift` is 1.
    """
    room = len(data) // SMALLEST_NODE_BYTES
    if room == 0:
        raise Refused(OUT_OF_RANGE)
    # Until a node's turn comes, its ID holds the position of its table.
    nodes[first, ID] = root
    count, row = 1, first
    while row < first + count:
        table = nodes[row, ID]
        at = field_at(data, table, 0)
        nodes[row, ID] = unsigned(data, at, 2) if at != 0 else 0
        at = field_at(data, table, 1) if shift != 0 else 0
        nodes[row, ROWS] = unsigned(data, at, 8) if at != 0 else 0
        nodes[row, METADATA_AT], nodes[row, METADATA_SIZE] = vector_at(data, table, 1 + shift, 1)
        nodes[row, ITEMS_AT], nodes[row, ITEM_COUNT] = vector_at(data, table, 3 + shift, 2 << shift)
        at, children = vector_at(data, table, 2 + shift, 4)
        nodes[row, FIRST_CHILD], nodes[row, CHILD_COUNT] = count, children
        if count + children > room:
            raise Refused("its metadata is damaged: a tree has more nodes than its bytes can hold")
        for k in range(children):
            nodes[first + count + k, ID] = at + 4 * k + unsigned(data, at + 4 * k, 4)
        count += children
        row += 1
    return count


@compiled()
def _flatten_layouts(data: Bytes, nodes: Ints) -> int:
    count = flatten(data, unsigned(data, 0, 4), 1, nodes, 0)
    for k in range(count):
        has_segment = nodes[k, ITEM_COUNT] != 0
        nodes[k, ITEMS_AT] = unsigned(data, nodes[k, ITEMS_AT], 4) if has_segment else -1
    return count


@shared_subroutine
def flatten_arrays(
    data: Bytes,
    ends: Ints,
    read: Ints,
    lengths: Ints,
    offsets: Ints,
    addresses: Ints,
    segments: Ints,
    chunks: Ints,
    nodes: Ints,
    buffers: Ints,
) -> int:
    """Flattens the trees at the ends of `segments` into `chunks`, `nodes` and `buffers`.

    The five arrays from `ends` to `addresses` are indexed by a segment's number in the file. It
    returns the number of distinct structures. If a tree is longer than what was `read`, it returns
    0 instead, and only TREE_SIZE is valid. If a table may be too short, it returns -1.
    """
    is_whole = True
    for chunk in range(chunks.shape[1]):
        segment = segments[chunk]
        if read[segment] < SIZE_BYTES:
            raise Refused("a segment is too short to hold an array")
        size = chunks[TREE_SIZE, chunk] = unsigned(data, ends[segment] - SIZE_BYTES, SIZE_BYTES)
        if size + SIZE_BYTES > lengths[segment]:
            raise Refused("a segment's array tree is longer than the segment")
        if size + SIZE_BYTES > read[segment]:
            is_whole = False
            continue
        # Another thread has read the tree. A walk would wait for its cache lines one after another,
        # whereas these loads overlap. Their sum is stored only so that the compiler keeps them.
        total = 0
        for at in range(ends[segment] - SIZE_BYTES - size, ends[segment], _CACHE_LINE_BYTES):
            total += data[at]
        chunks[STRUCTURE, chunk] = total
    node_count = buffer_count = structures = 0
    for chunk in range(chunks.shape[1] if is_whole else 0):
        segment = segments[chunk]
        start = ends[segment] - SIZE_BYTES - chunks[TREE_SIZE, chunk]
        tree = data[start : ends[segment] - SIZE_BYTES]
        most_buffers = buffer_count + len(tree) // _ITEM_BYTES
        most_nodes = node_count + len(tree) // SMALLEST_NODE_BYTES
        if most_nodes > len(nodes) or most_buffers > len(buffers):
            return -1
        array = unsigned(tree, 0, 4)
        listed, listed_count = vector_at(tree, array, 1, 8)
        end = 0
        for k in range(listed_count):
            if tree[listed + 8 * k + 3] != 0:
                raise Refused("a buffer is compressed as a whole, which Tailrace does not read")
            buffers[k, _SCRATCH] = end + unsigned(tree, listed + 8 * k, 2)
            end = buffers[k, _SCRATCH] + unsigned(tree, listed + 8 * k + 4, 4)
        if end + len(tree) + SIZE_BYTES > lengths[segment]:
            raise Refused("a buffer lies past the end of its segment")
        at = field_at(tree, array, 0)
        if at == 0:
            raise Refused("a segment holds no array")
        count = flatten(tree, at + unsigned(tree, at, 4), 0, nodes, node_count)
        chunks[FIRST_NODE, chunk], chunks[FIRST_BUFFER, chunk] = node_count, buffer_count
        for row in range(node_count, node_count + count):
            nodes[row, METADATA_AT] += start
            at = nodes[row, ITEMS_AT]
            nodes[row, ITEMS_AT] = buffer_count - chunks[FIRST_BUFFER, chunk]
            for item in range(nodes[row, ITEM_COUNT]):
                k = unsigned(tree, at + _ITEM_BYTES * item, _ITEM_BYTES)
                if k >= listed_count or buffer_count == most_buffers:
                    raise Refused("an array refers to a buffer that its segment does not have")
                offset = buffers[k, _SCRATCH]
                from_end = lengths[segment] - offset
                place = ends[segment] - from_end if from_end <= read[segment] else -1
                buffers[buffer_count, ADDRESS] = addresses[segment] + offset
                buffers[buffer_count, SIZE] = unsigned(tree, listed + 8 * k + 4, 4)
                buffers[buffer_count, FILE_OFFSET] = offsets[segment] + offset
                buffers[buffer_count, PLACE] = place
                buffer_count += 1
        chunks[NODE_COUNT, chunk] = count
        structures = _number_structure(nodes, chunks, chunk, structures)
        node_count += count
    return structures


@shared_subroutine
def _number_structure(nodes: Ints, chunks: Ints, chunk: int, structures: int) -> int:
    """Sets a chunk's STRUCTURE, and returns the number of distinct structures so far."""
    count = chunks[NODE_COUNT, chunk]
    for k in range(structures):
        known = chunks[_DISTINCT, k]
        is_same, j = chunks[NODE_COUNT, known] == count, 0
        while is_same and j < count:
            a, b = chunks[FIRST_NODE, chunk] + j, chunks[FIRST_NODE, known] + j
            is_same = (nodes[a, ID] == nodes[b, ID]) & (
                nodes[a, CHILD_COUNT] == nodes[b, CHILD_COUNT]
            )
            j += 1
        if is_same:
            chunks[STRUCTURE, chunk] = known
            return structures
    if structures == MAX_SHAPES:
        raise Refused(TOO_MANY_SHAPES)
    chunks[STRUCTURE, chunk] = chunks[_DISTINCT, structures] = chunk
    return structures + 1
