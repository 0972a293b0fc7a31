"""One array node as the file has it, across all chunks of a shape."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.flatbuffer import (
    CHILD_COUNT,
    FIRST_CHILD,
    ID,
    ITEM_COUNT,
    ITEMS_AT,
    METADATA_AT,
    METADATA_SIZE,
)
from tailrace.kernels.vortex.container.protobuf import Messages
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.container.trailers import Trailers
from tailrace.kernels.vortex.encodings.node import Node
from tailrace.kernels.vortex.limits import (
    MAX_CHUNK_VALUES,
    MAX_DEPTH,
    MAX_UNUSED_VALUES,
    Refused,
    Unsupported,
    require,
)


class Split(Exception):
    """The chunks differ in something that is compiled in. Group them by `keys` and start again."""

    def __init__(self, keys: NDArray[Any]) -> None:
        self.keys = keys


@dataclass
class Group:
    """Some chunks of one structure."""

    encodings: Mapping[str, type[Node] | str]  # a class, or why the encoding has none
    trailers: Trailers
    roots: Ints
    file_offsets: Ints
    addresses: Ints  # of their segments on the device


class Encoded:
    def __init__(self, group: Group, number: int = 0, depth: int = 0) -> None:
        require(depth < MAX_DEPTH, f"its encodings are nested more than {MAX_DEPTH} deep")
        self._group = group
        self._depth = depth
        self._rows = group.roots + number
        first: list[int] = group.trailers.nodes[self._rows[0]].tolist()
        ids = group.trailers.file.array_ids
        require(first[ID] < len(ids), "an array has an id that the footer does not list")
        self.name = ids[first[ID]]
        self.child_count = first[CHILD_COUNT]
        self.buffer_count = first[ITEM_COUNT]
        self._first_child = first[FIRST_CHILD]

    def __str__(self) -> str:
        children = ", ".join(str(self.raw_child(k)) for k in range(self.child_count))
        return self.name.partition(".")[2] + (f"({children})" if children else "")

    def parse(self, dtype: DType, length: Ints) -> Node:
        self.require(length <= MAX_CHUNK_VALUES, f"has more than {MAX_CHUNK_VALUES:,} values")
        encoding = self._group.encodings.get(self.name, "Tailrace has no kernel for this encoding")
        if isinstance(encoding, str):
            raise Unsupported(self.name, encoding)
        node = encoding.parse(self, dtype, length)
        node.encoding = node.encoding or self.name
        return node

    def require(self, condition: bool | np.bool_ | NDArray[np.bool_], problem: str) -> None:
        if not (condition.all() if isinstance(condition, np.ndarray) else condition):
            raise Refused(f"a {self.name} array {problem}")

    def expect(self, dtype: DType, *kinds: Kind) -> None:
        if dtype.kind not in kinds:
            raise Refused(f"a {self.name} array cannot hold {dtype.arrow}")

    @functools.cached_property
    def metadata(self) -> Messages:
        trailers = self._group.trailers
        starts, sizes = (trailers.nodes[self._rows, key] for key in (METADATA_AT, METADATA_SIZE))
        return Messages(trailers.data, starts, sizes)

    def same(self, values: NDArray[Any]) -> int:
        """A value that shapes the kernel, and so must be one for the whole group."""
        if len(values) > 1 and (values != values[0]).any():
            raise Split(values)
        return int(values[0])

    def integer_type(self, ptypes: Ints) -> DType:
        ptype = self.same(ptypes)
        self.require(0 <= ptype < 8, "has a child that should be integers and is not")
        return dtypes.PTYPES[ptype]

    def side_count(self, tag: int, length: Ints) -> Ints:
        """The size of a child that the rows select from, such as a dictionary."""
        count = self.metadata.count(tag)
        self.require(count <= length + MAX_UNUSED_VALUES, "claims far more values than it has rows")
        return count

    def raw_child(self, index: int) -> Encoded:
        self.require(index < self.child_count, "lacks a child")
        return Encoded(self._group, self._first_child + index, self._depth + 1)

    def child(self, index: int, dtype: DType, length: Ints) -> Node:
        return self.raw_child(index).parse(dtype, length)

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
        return self._buffer(index)[1]

    def buffer(self, index: int, needed: Ints | int = 0, alignment: int = 1) -> Ints:
        """A buffer's address on the device, once it is known to hold `needed` aligned bytes."""
        offset, size = self._buffer(index)
        self.require(size >= needed, "has a buffer that is too short for its values")
        address = self._group.addresses + offset
        if alignment > 1:
            misalignment = address & (alignment - 1)
            self.require(misalignment * size == 0, "has a misaligned buffer")
            address -= misalignment
        return address

    def buffer_messages(self, index: int) -> tuple[Messages, Ints]:
        """A buffer's protobuf message, and what turns a position in it into a device address."""
        offset, size = self._buffer(index)
        source = self._group.trailers.file.source
        data, starts = source.gather(self._group.file_offsets + offset, size)
        return Messages(data, starts, size), self._group.addresses + offset - starts

    def _buffer(self, index: int) -> tuple[Ints, Ints]:
        self.require(0 <= index < self.buffer_count, "lacks a buffer")
        trailers = self._group.trailers
        rows = trailers.nodes[self._rows, ITEMS_AT] + index
        return trailers.buffers[rows, 0], trailers.buffers[rows, 1]
