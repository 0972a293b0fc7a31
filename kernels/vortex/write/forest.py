"""Trees of encodings, or of layouts, that are grown from their leaves for many chunks at once.

A node is a number. Nodes are never removed: those of an encoding that loses are just not reached.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.write.arrays import Arrays
from tailrace.kernels.vortex.write.messages import ABSENT, Messages

# A node names its encoding by its place in one of these, which a file's footer lists.
ARRAY_IDS = (
    *(f"vortex.{name}" for name in ("null", "bool", "primitive", "decimal", "varbin", "ext")),
    *(f"vortex.{name}" for name in ("struct", "list", "listview", "fixed_size_list", "map")),
    *(f"vortex.{name}" for name in ("constant", "sequence", "runend", "sparse", "dict", "fsst")),
    *(f"vortex.{name}" for name in ("alp", "alprd", "decimal_byte_parts", "datetimeparts")),
    *("vortex.zigzag", "fastlanes.for", "fastlanes.bitpacked"),
)
LAYOUT_IDS = tuple(f"vortex.{name}" for name in ("flat", "chunked", "struct", "dict", "zoned"))

NONE = 0  # a child that is NONE is left out
# These are the columns of the table of nodes. BYTES is about what a node's whole tree takes in the
# file. DETAIL is a layout's rows, or Vortex's number for the type of an array of numbers.
ID, BYTES, DETAIL, METADATA_AT, METADATA_SIZE, CHILDREN_AT, CHILDREN, ITEMS_AT, ITEMS = range(9)
# These are the columns of the table of buffers. PLACE is a job's number, or a position in the
# host's bytes.
IS_ON_HOST, PLACE, SIZE, ALIGNMENT = range(4)
_NODE_BYTES = 48
_NO_CHILDREN, _NO_METADATA = np.empty((0, 0), np.int64), np.empty((0, 0), np.int16)


class Buffers(NamedTuple):
    """A buffer for each node: what a job will write, or bytes from the host that lie end to end."""

    source: Arrays | Bytes
    sizes: ArrayLike
    alignment: ArrayLike = 1

    @classmethod
    def of_messages(cls, messages: Messages) -> Buffers:
        is_present = messages != ABSENT
        return cls(messages[is_present].astype(np.uint8), is_present.sum(axis=1))


class _Growing:
    """An array that is appended to."""

    def __init__(self, dtype: type, *shape: int) -> None:
        self._room: NDArray[Any] = np.zeros((1024, *shape), dtype)
        self.count = 0

    @property
    def all(self) -> NDArray[Any]:
        return self._room[: self.count]

    def more(self, count: int) -> NDArray[Any]:
        """Appends that many entries, and returns them to be filled."""
        start, self.count = self.count, self.count + count
        if self.count > len(self._room):
            room = np.zeros((2 * self.count, *self._room.shape[1:]), self._room.dtype)
            room[:start], self._room = self._room[:start], room
        return self._room[start : self.count]


class Forest:
    """Tables of nodes, their children and their buffers, and the jobs that write those buffers."""

    def __init__(self, ids: Sequence[str] = ARRAY_IDS) -> None:
        self.nodes, self.buffers = _Growing(np.int64, 9), _Growing(np.int64, 4)
        self.children, self.host_bytes = _Growing(np.int64), _Growing(np.uint8)
        self.jobs: list[Arrays] = []
        self._job_count = 0
        self._ids = {name.partition(".")[2]: index for index, name in enumerate(ids)}
        self.nodes.more(1)  # NONE

    def add(
        self,
        encoding: str,
        count: int,
        children: Sequence[Ints] | Ints = (),
        metadata: Messages | None = None,
        buffers: Sequence[Buffers] = (),
        detail: ArrayLike = 0,
    ) -> Ints:
        """Adds `count` nodes of one encoding, and returns their numbers.

        The first row of `children` has each node's first child, and so on.
        """
        numbers = np.arange(self.nodes.count, self.nodes.count + count)
        listed = np.array(children, np.int64) if len(children) else _NO_CHILDREN
        described = _NO_METADATA if metadata is None else metadata
        places = self.children.count, self.host_bytes.count, self.buffers.count
        self.nodes.more(count)[:, DETAIL] = detail
        room = self.children.more(listed.size), self.host_bytes.more(described.size)
        table = self.buffers.more(count * len(buffers)).reshape(count, len(buffers), 4)
        for index, buffer in enumerate(buffers):
            table[:, index, SIZE], table[:, index, ALIGNMENT] = buffer.sizes, buffer.alignment
        self.host_bytes.count = _fill(
            self.nodes.all, self._ids[encoding], listed, described, table, *room, *places
        )
        for index, buffer in enumerate(buffers):
            self._keep(buffer.source, table[:, index])
        return numbers

    def add_flat(self, segments: Ints, rows: ArrayLike) -> Ints:
        """Adds a flat layout for each segment."""
        numbers = self.add("flat", len(segments), detail=rows)
        self.nodes.all[numbers, ITEMS_AT], self.nodes.all[numbers, ITEMS] = segments, 1
        return numbers

    def add_parents(self, encoding: str, children: Ints, counts: Ints, rows: ArrayLike) -> Ints:
        """Adds layouts that each take the next `counts` of the children."""
        numbers = self.add(encoding, len(counts), detail=rows)
        self.nodes.all[numbers, CHILDREN_AT] = self.children.count + counts.cumsum() - counts
        self.nodes.all[numbers, CHILDREN] = counts
        self.children.more(len(children))[:] = children
        return numbers

    def sizes(self, nodes: Ints) -> Ints:
        sizes: Ints = self.nodes.all[nodes, BYTES]
        return sizes

    def details(self, nodes: Ints) -> Ints:
        details: Ints = self.nodes.all[nodes, DETAIL]
        return details

    def _keep(self, source: Arrays | Bytes, rows: Ints) -> None:
        if isinstance(source, Arrays):
            rows[:, PLACE] = np.arange(self._job_count, self._job_count + len(rows))
            self.jobs.append(source)
            self._job_count += len(rows)
        else:
            rows[:, IS_ON_HOST] = 1
            rows[:, PLACE] = self.host_bytes.count + rows[:, SIZE].cumsum() - rows[:, SIZE]
            self.host_bytes.more(len(source))[:] = source


@compiled()
def _fill(
    nodes: Ints,
    identity: int,
    children: Ints,
    metadata: Messages,
    buffers: Ints,
    children_out: Ints,
    bytes_out: Bytes,
    children_at: int,
    bytes_at: int,
    buffers_at: int,
) -> int:
    """Describes the last nodes, one for each row of `buffers`. Gives the end of their metadata."""
    used = 0
    for k in range(len(buffers)):
        node, start, size = len(nodes) - len(buffers) + k, used, _NODE_BYTES
        for j in range(len(children)):
            children_out[k * len(children) + j] = children[j, k]
            size += nodes[children[j, k], BYTES]
        for j in range(buffers.shape[1]):
            size += buffers[k, j, SIZE]
        for j in range(metadata.shape[1]):
            if metadata[k, j] != ABSENT:
                bytes_out[used], used = metadata[k, j], used + 1
        nodes[node, ID], nodes[node, BYTES] = identity, size
        nodes[node, METADATA_AT], nodes[node, METADATA_SIZE] = bytes_at + start, used - start
        nodes[node, CHILDREN_AT] = children_at + k * len(children)
        nodes[node, ITEMS_AT] = buffers_at + k * buffers.shape[1]
        nodes[node, CHILDREN], nodes[node, ITEMS] = len(children), buffers.shape[1]
    return bytes_at + used
