"""One array node as the file has it, across all chunks of a shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.protobuf import Messages
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.container.trailers import Trailers
from tailrace.kernels.vortex.container.trees import METADATA_AT, METADATA_SIZE
from tailrace.kernels.vortex.encodings.node import Node
from tailrace.kernels.vortex.limits import (
    MAX_CHUNK_VALUES,
    MAX_DEPTH,
    MAX_UNUSED_VALUES,
    Refused,
    Unsupported,
    holds,
)

_TOO_LONG = f"has more than {MAX_CHUNK_VALUES:,} values"


class Split(Exception):
    """The chunks differ in something that is compiled in. Group them by `keys` and start again."""

    def __init__(self, keys: NDArray[Any]) -> None:
        self.keys = keys


class Group:
    """Some chunks of one structure."""

    def __init__(
        self,
        encoding: Callable[[str], type[Node] | str],
        trailers: Trailers,
        members: Ints,
        addresses: Ints,
    ) -> None:
        """`encoding` gives a class, or why there is none. `addresses` are of their segments."""
        self.encoding, self.trailers, self.members = encoding, trailers, members
        self.ids = trailers.file.array_ids
        self.nodes, self.buffers = trailers.tables(members)
        self.first_tree: list[list[int]] = self.nodes[:, :, 0].tolist()
        self.addresses = self.buffers[:, 0] + addresses  # by buffer by chunk
        self.address_bits: list[int] = np.bitwise_or.reduce(self.addresses, 1).tolist()


class Encoded:
    """A small file has hundreds of nodes, and a NumPy call costs a microsecond; so they are few."""

    _metadata: Messages | None = None
    _length: Ints | None = None

    def __init__(self, group: Group, number: int = 0, depth: int = 0) -> None:
        if depth >= MAX_DEPTH:
            raise Refused(f"its encodings are nested more than {MAX_DEPTH} deep")
        self._group, self._number, self._depth = group, number, depth
        identity, _, _, _, self._first_child, self.child_count, *buffers = group.first_tree[number]
        self._first_buffer, self.buffer_count = buffers
        if identity >= len(group.ids):
            raise Refused("an array has an id that the footer does not list")
        self.name = group.ids[identity]

    def __str__(self) -> str:
        children = ", ".join(str(self.raw_child(k)) for k in range(self.child_count))
        return self.name.partition(".")[2] + (f"({children})" if children else "")

    def parse(self, dtype: DType, length: Ints, is_checked: bool = False) -> Node:
        if not is_checked:
            self.require(length <= MAX_CHUNK_VALUES, _TOO_LONG)
        self._length = length
        encoding = self._group.encoding(self.name)
        if isinstance(encoding, str):
            raise Unsupported(self.name, encoding)
        node = encoding.parse(self, dtype, length)
        node.encoding = node.encoding or self.name
        return node

    def require(self, condition: bool | np.bool_ | NDArray[np.bool_], problem: str) -> None:
        if condition is not True and not holds(condition):
            raise Refused(f"a {self.name} array {problem}")

    def expect(self, dtype: DType, *kinds: Kind) -> None:
        if dtype.kind not in kinds:
            raise Refused(f"a {self.name} array cannot hold {dtype.arrow}")

    @property
    def metadata(self) -> Messages:
        if self._metadata is None:
            nodes, number = self._group.nodes, self._number
            starts, sizes = nodes[number, METADATA_AT].copy(), nodes[number, METADATA_SIZE].copy()
            self._metadata = Messages(self._group.trailers.data, starts, sizes)
        return self._metadata

    def same(self, values: NDArray[Any]) -> int:
        """A value that shapes the kernel, and so must be one for the whole group."""
        if len(values) > 1 and values.tobytes() != values[:1].tobytes() * len(values):
            raise Split(values)
        return int(values[0])

    def integer_type(self, ptypes: Ints) -> DType:
        ptype = self.same(ptypes)
        self.require(0 <= ptype < 8, "has a child that should be integers and is not")
        return dtypes.PTYPES[ptype]

    def side_count(self, tag: int, length: Ints) -> Ints:
        """The size of a child that the rows select from, such as a dictionary."""
        count = self.metadata.count(tag)
        if self.metadata.largest(tag) > MAX_UNUSED_VALUES:
            problem = "claims far more values than it has rows"
            self.require(count <= length + MAX_UNUSED_VALUES, problem)
        return count

    def raw_child(self, index: int) -> Encoded:
        self.require(index < self.child_count, "lacks a child")
        return Encoded(self._group, self._first_child + index, self._depth + 1)

    def child(self, index: int, dtype: DType, length: Ints) -> Node:
        return self.raw_child(index).parse(dtype, length, length is self._length)

    def integers(self, index: int, tag: int, length: Ints) -> Node:
        """A child whose type is in the metadata's field `tag`."""
        return self.child(index, self.integer_type(self.metadata.value(tag)), length)

    def expect_children(self, count: int) -> None:
        self.require(self.child_count == count, "has the wrong number of children")

    def validity(self, other_children: int, length: Ints, first: bool = False) -> Node | None:
        """The optional child that says which rows are valid."""
        if self.child_count == other_children:
            return None
        self.expect_children(other_children + 1)
        return self.child(0 if first else other_children, dtypes.BOOL, length)

    def buffer_size(self, index: int) -> Ints:
        sizes: Ints = self._group.buffers[self._buffer_row(index), 1]
        return sizes

    def buffer(self, index: int, needed: Ints | None = None, alignment: int = 1) -> Ints:
        """A buffer's address on the device, once it is known to hold `needed` aligned bytes."""
        group, row = self._group, self._buffer_row(index)
        address: Ints = group.addresses[row]
        if needed is not None:
            is_enough = group.buffers[row, 1] >= needed
            self.require(is_enough, "has a buffer that is too short for its values")
        if group.address_bits[row] % alignment:
            misalignment = address % alignment
            self.require(misalignment * group.buffers[row, 1] == 0, "has a misaligned buffer")
            return address - misalignment
        return address

    def buffer_messages(self, index: int) -> tuple[Messages, Ints]:
        """A buffer's protobuf message, and what turns a position in it into a device address."""
        group, row = self._group, self._buffer_row(index)
        offsets = group.trailers.offsets[group.members] + group.buffers[row, 0]
        sizes = group.buffers[row, 1].copy()
        data, ends = group.trailers.file.source.gather(offsets, sizes)
        starts = ends - sizes
        return Messages(data, starts, sizes), group.addresses[row] - starts

    def _buffer_row(self, index: int) -> int:
        self.require(0 <= index < self.buffer_count, "lacks a buffer")
        return self._first_buffer + index
