"""Trees of encodings, or of layouts, that are grown from their leaves for many chunks at once.

A node is a number. Nodes are never removed: those of an encoding that loses are just not reached.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.write.arrays import Arrays
from tailrace.kernels.vortex.write.messages import ABSENT, Messages

# A node names its encoding by its place in one of these, which a file's footer lists.
ARRAY_IDS = (
    *(f"vortex.{name}" for name in ("null", "bool", "primitive", "decimal", "varbin", "ext")),
    *(f"vortex.{name}" for name in ("struct", "list", "listview", "fixed_size_list", "map")),
    *(f"vortex.{name}" for name in ("constant", "sequence", "runend", "sparse", "dict", "fsst")),
    *(f"vortex.{name}" for name in ("alp", "alprd", "decimal_byte_parts", "datetimeparts")),
    *("fastlanes.for", "fastlanes.bitpacked"),
)
LAYOUT_IDS = tuple(f"vortex.{name}" for name in ("flat", "chunked", "struct", "dict", "zoned"))

NONE = 0  # as a child, it is left out
# The columns of the table of nodes. BYTES is about what its whole tree takes in the file. DETAIL is
# a layout's rows, or the number that Vortex has for the type of an array of numbers.
ID, BYTES, DETAIL, METADATA_AT, METADATA_SIZE, CHILDREN_AT, CHILDREN, ITEMS_AT, ITEMS = range(9)
# The columns of the table of buffers. PLACE is a job's number, or a place in the host's bytes.
IS_ON_HOST, PLACE, SIZE, ALIGNMENT = range(4)
_NODE_BYTES = 48


class Buffers(NamedTuple):
    """One for each node: what a job will write, or bytes from the host that lie end to end."""

    source: Arrays | NDArray[np.uint8]
    sizes: ArrayLike
    alignment: ArrayLike = 1

    @classmethod
    def of_messages(cls, messages: Messages) -> Buffers:
        is_present = messages != ABSENT
        return cls(messages[is_present].astype(np.uint8), is_present.sum(axis=1))


class _Growing:
    """An array that is appended to."""

    def __init__(self, dtype: type, *shape: int) -> None:
        self._room: NDArray[Any] = np.zeros((4096, *shape), dtype)
        self.count = 0

    @property
    def all(self) -> NDArray[Any]:
        return self._room[: self.count]

    def more(self, count: int) -> NDArray[Any]:
        """That many new entries, which are zeros."""
        start, self.count = self.count, self.count + count
        if self.count > len(self._room):
            room = np.zeros((2 * self.count, *self._room.shape[1:]), self._room.dtype)
            room[:start], self._room = self._room[:start], room
        return self._room[start : self.count]


class Forest:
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
        """That many nodes. `children` has a row for each one's first child, and so on."""
        numbers = np.arange(self.nodes.count, self.nodes.count + count)
        nodes, steps = self.nodes.more(count), numbers - self.nodes.count + count
        nodes[:, ID], nodes[:, DETAIL], nodes[:, BYTES] = self._ids[encoding], detail, _NODE_BYTES
        if len(children):
            listed = np.asarray(children)
            nodes[:, CHILDREN_AT] = self.children.count + steps * len(listed)
            nodes[:, CHILDREN] = len(listed)
            nodes[:, BYTES] += self.sizes(listed).sum(axis=0)
            self.children.more(listed.size)[:] = listed.T.ravel()
        if metadata is not None:
            data, sizes, _ = Buffers.of_messages(metadata)
            nodes[:, METADATA_AT], nodes[:, METADATA_SIZE] = self._keep(data, sizes), sizes
        if buffers:
            nodes[:, ITEMS_AT] = self.buffers.count + steps * len(buffers)
            nodes[:, ITEMS] = len(buffers)
            table = self.buffers.more(count * len(buffers)).reshape(count, len(buffers), 4)
            for rows, buffer in zip(table.swapaxes(0, 1), buffers, strict=True):
                self._describe(rows, buffer, steps)
                nodes[:, BYTES] += rows[:, SIZE]
        return numbers

    def add_flat(self, segments: Ints, rows: ArrayLike) -> Ints:
        """Layouts that each stand for a segment."""
        numbers = self.add("flat", len(segments), detail=rows)
        self.nodes.all[numbers, ITEMS_AT], self.nodes.all[numbers, ITEMS] = segments, 1
        return numbers

    def add_parents(self, encoding: str, children: Ints, counts: Ints, rows: ArrayLike) -> Ints:
        """Layouts that each take the next `counts` of the children."""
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

    def _describe(self, rows: Ints, buffer: Buffers, steps: Ints) -> None:
        rows[:, SIZE], rows[:, ALIGNMENT] = buffer.sizes, buffer.alignment
        if isinstance(buffer.source, Arrays):
            rows[:, PLACE] = self._job_count + steps
            self.jobs.append(buffer.source)
            self._job_count += len(rows)
        else:
            rows[:, IS_ON_HOST], rows[:, PLACE] = 1, self._keep(buffer.source, rows[:, SIZE])

    def _keep(self, data: Any, sizes: Any) -> Ints:
        places: Ints = self.host_bytes.count + sizes.cumsum() - sizes
        self.host_bytes.more(len(data))[:] = data
        return places
