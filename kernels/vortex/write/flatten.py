"""A forest's trees as flatbuffers, by compiled code, since a table has thousands of nodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.write.forest import (
    ALIGNMENT,
    CHILDREN,
    CHILDREN_AT,
    DETAIL,
    ID,
    IS_ON_HOST,
    ITEMS,
    ITEMS_AT,
    METADATA_AT,
    METADATA_SIZE,
    NONE,
    PLACE,
    SIZE,
    Forest,
)

SEGMENT_ALIGNMENT = 16  # every buffer is aligned so too, which lets a kernel store whole words
HOST = -1
# A node's table has its vtable's distance, three vectors' distances, its id and, for a layout, its
# rows. Each vtable below has its own size, its table's, and where in that each slot lies.
_ARRAY_VTABLE = np.array([12, 20, 16, 4, 8, 12], "<u2").view(np.uint8)
_LAYOUT_VTABLE = np.array([14, 32, 16, 24, 4, 8, 12, 0], "<u2").view(np.uint8)
_ROOT_VTABLE = np.array([8, 12, 4, 8], "<u2").view(np.uint8)
_VTABLE_AT, _ROOT_VTABLE_AT, _ROOT_AT, _NODES_AT = 4, 20, 28, 40
_MOST_NODE_BYTES = 64  # apart from its metadata, children and buffers
_MOST_BUFFER_BYTES = 8 + 4 + SEGMENT_ALIGNMENT  # apart from its contents


class Segments(NamedTuple):
    """Segments that lie end to end, as spans that are each padded to SEGMENT_ALIGNMENT."""

    sizes: Ints  # of the segments, without the padding after them
    buffer_counts: Ints
    span_sizes: Ints
    span_jobs: Ints  # which of the forest's jobs writes each span; or HOST
    host_bytes: Bytes  # the bytes of the HOST spans, end to end


def segments_of(forest: Forest, roots: Ints) -> Segments:
    """Lays out a segment for the tree under each root. No node may be in two of the trees."""
    found, host_bytes = (
        np.empty((2, len(roots)), np.int64),
        np.empty(_room(forest, roots), np.uint8),
    )
    spans = np.empty((2, forest.buffers.count + len(roots)), np.int64)
    queue, items = np.empty((forest.nodes.count, 2), np.int64), np.empty_like(spans[0])
    scratch = np.empty_like(host_bytes), queue, items
    size, count = _write_segments(
        *_tables(forest), forest.buffers.all, roots, *scratch, found, spans, host_bytes
    )
    return Segments(found[0], found[1], spans[0, :count], spans[1, :count], host_bytes[:size])


def layout_bytes(forest: Forest, root: int) -> bytes:
    tree = np.empty(_room(forest, np.array([root])), np.uint8)
    queue = np.empty((forest.nodes.count, 2), np.int64)
    return tree[: _write_layout(*_tables(forest), root, tree, queue)].tobytes()


def _tables(forest: Forest) -> tuple[Ints, Ints, Bytes]:
    return forest.nodes.all, forest.children.all, forest.host_bytes.all


def _room(forest: Forest, roots: Ints) -> int:
    fixed = _MOST_NODE_BYTES * forest.nodes.count + _MOST_BUFFER_BYTES * forest.buffers.count
    return fixed + 4 * forest.children.count + forest.host_bytes.count + 2 * _NODES_AT * len(roots)


@shared_subroutine
def _put(out: Bytes, at: int, size: int, value: int) -> int:
    for k in range(size):
        out[at + k] = value >> 8 * k & 255
    return at + size


@shared_subroutine
def _copy(out: Bytes, at: int, source: Bytes, start: int, size: int) -> int:
    for k in range(size):
        out[at + k] = source[start + k]
    return at + size


@shared_subroutine
def _pad(out: Bytes, at: int, multiple: int) -> int:
    return _put(out, at, -at % multiple, 0)


@shared_subroutine
def _begin_vector(out: Bytes, at: int, field: int, count: int) -> int:
    at = _pad(out, at, 4)
    _put(out, field, 4, at - field)
    return _put(out, at, 4, count)


@shared_subroutine
def _write_nodes(
    nodes: Ints, children: Ints, host: Bytes, out: Bytes, queue: Ints, items: Ints, is_layout: bool
) -> tuple[int, int]:
    """Writes a tree breadth first.

    `queue` starts with the root, and the field that points to it.

    It returns the end of the bytes, and how many buffers an array has. `items` gets those buffers'
    rows.
    """
    at, done, count, item_count = _NODES_AT, 0, 1, 0
    while done < count:
        node, field = queue[done, 0], queue[done, 1]
        table = _pad(out, at, 8 if is_layout else 4)
        _put(out, field, 4, table - field)
        _put(out, table, 4, table - _VTABLE_AT)
        at = _put(out, table + 16, 8 if is_layout else 4, nodes[node, ID])
        at = _put(out, at, 8 if is_layout else 0, nodes[node, DETAIL])
        at = _begin_vector(out, at, table + 4, nodes[node, METADATA_SIZE])
        at = _copy(out, at, host, nodes[node, METADATA_AT], nodes[node, METADATA_SIZE])
        at = first = _begin_vector(out, at, table + 8, 0)
        for k in range(nodes[node, CHILDREN]):
            if children[nodes[node, CHILDREN_AT] + k] != NONE:
                queue[count, 0], queue[count, 1] = children[nodes[node, CHILDREN_AT] + k], at
                count, at = count + 1, at + 4
        _put(out, first - 4, 4, (at - first) // 4)
        at = _begin_vector(out, at, table + 12, nodes[node, ITEMS])
        for item in range(nodes[node, ITEMS_AT], nodes[node, ITEMS_AT] + nodes[node, ITEMS]):
            at = _put(out, at, 4 if is_layout else 2, item if is_layout else item_count)
            if not is_layout:
                items[item_count], item_count = item, item_count + 1
        done += 1
    return at, item_count


@compiled()
def _write_layout(
    nodes: Ints, children: Ints, host: Bytes, root: int, out: Bytes, queue: Ints
) -> int:
    for k in range(_NODES_AT):
        out[k] = _LAYOUT_VTABLE[k - _VTABLE_AT] if 0 <= k - _VTABLE_AT < len(_LAYOUT_VTABLE) else 0
    queue[0, 0], queue[0, 1] = root, 0
    return _write_nodes(nodes, children, host, out, queue, children, True)[0]


@compiled()
def _write_segments(
    nodes: Ints,
    children: Ints,
    host: Bytes,
    buffers: Ints,
    roots: Ints,
    tree: Bytes,
    queue: Ints,
    items: Ints,
    found: Ints,
    spans: Ints,
    out: Bytes,
) -> tuple[int, int]:
    """Fills `found`, `spans` and `out` for `Segments`. Returns the lengths of `out` and `spans`."""
    for k in range(_NODES_AT):
        tree[k] = _ARRAY_VTABLE[k - _VTABLE_AT] if 0 <= k - _VTABLE_AT < len(_ARRAY_VTABLE) else 0
    for k in range(len(_ROOT_VTABLE)):
        tree[_ROOT_VTABLE_AT + k] = _ROOT_VTABLE[k]
    tree[0], tree[_ROOT_AT] = _ROOT_AT, _ROOT_AT - _ROOT_VTABLE_AT
    at = span = 0
    for segment in range(len(roots)):
        queue[0, 0], queue[0, 1] = roots[segment], _ROOT_AT + 4
        size, count = _write_nodes(nodes, children, host, tree, queue, items, False)
        size, total, padding = _begin_vector(tree, size, _ROOT_AT + 8, count), 0, 0
        for k in range(count):
            item, alignment_bits = items[k], 0
            length, place = buffers[item, SIZE], buffers[item, PLACE]
            while 1 << alignment_bits < buffers[item, ALIGNMENT]:
                alignment_bits += 1
            size = _put(tree, size, 8, padding | alignment_bits << 16 | length << 32)
            padding = -length % SEGMENT_ALIGNMENT
            if buffers[item, IS_ON_HOST]:
                at, place = _pad(out, _copy(out, at, host, place, length), SEGMENT_ALIGNMENT), HOST
            spans[0, span], spans[1, span] = length + padding, place
            span, total = span + 1, total + length + padding
        end = _pad(out, _put(out, _copy(out, at, tree, 0, size), 4, size), SEGMENT_ALIGNMENT)
        spans[0, span], spans[1, span] = end - at, HOST
        found[0, segment], found[1, segment] = total + size + 4, count
        at, span = end, span + 1
    return at, span
