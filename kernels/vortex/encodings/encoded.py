"""One array node as the file has it, across all chunks of a shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES, MAX_UNUSED_VALUES
from tailrace.kernels.decode.node import Node
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, Unsupported, holds
from tailrace.kernels.vortex.container.protobuf import Messages
from tailrace.kernels.vortex.container.trailers import Structure, Trailers
from tailrace.kernels.vortex.container.trees import (
    ADDRESS,
    CHILD_COUNT,
    FILE_OFFSET,
    FIRST_CHILD,
    ID,
    ITEM_COUNT,
    ITEMS_AT,
    SIZE,
)
from tailrace.kernels.vortex.limits import MAX_DEPTH

# Checks one of the file's arrays, so that no kernel can read outside it, and builds its node.
Parser: TypeAlias = Callable[["Encoded", DType, Ints], Node]

TOO_SHORT = "has a buffer that is too short for its values"


class Split(Exception):
    """The chunks differ in something that is compiled in. Group them by `keys` and start again."""

    def __init__(self, keys: NDArray[Any]) -> None:
        self.keys = keys


class Group(NamedTuple):
    """Some chunks of one structure."""

    encoding: Callable[[int], tuple[str, Parser | str]]  # its name; its parser, or why none
    trailers: Trailers
    structure: Structure


class Encoded:
    """What a parser is given: an array's metadata, buffers and children, with an entry per chunk.

    A small file has hundreds of these, and a NumPy call costs a microsecond, so it makes few.
    """

    _metadata: Messages | None = None
    _length: Ints | None = None

    def __init__(self, group: Group, number: int = 0, depth: int = 0) -> None:
        if depth >= MAX_DEPTH:
            raise Refused(f"its encodings are nested more than {MAX_DEPTH} deep")
        self._group, self._number, self._depth = group, number, depth
        node = group.structure.nodes[number]
        self._first_child, self.child_count = node[FIRST_CHILD], node[CHILD_COUNT]
        self._first_buffer, self._buffer_count = node[ITEMS_AT], node[ITEM_COUNT]
        self.name, self._parser = group.encoding(node[ID])

    def __str__(self) -> str:
        children = ", ".join(str(self.raw_child(k)) for k in range(self.child_count))
        return self.name.partition(".")[2] + (f"({children})" if children else "")

    def parse(self, dtype: DType, length: Ints, is_checked: bool = False) -> Node:
        if not (is_checked or max(length.tolist()) <= MAX_CHUNK_VALUES):
            self._refuse(f"has more than {MAX_CHUNK_VALUES:,} values")
        self._length = length
        if isinstance(self._parser, str):
            raise Unsupported(self.name, self._parser)
        node = self._parser(self, dtype, length)
        node.encoding = node.encoding or self.name
        return node

    def require(self, condition: bool | np.bool_ | NDArray[np.bool_], problem: str) -> None:
        if condition is not True and not holds(condition):
            self._refuse(problem)

    def expect(self, dtype: DType, *kinds: Kind) -> None:
        self.require_type(dtype, dtype.kind in kinds)

    def require_type(self, dtype: DType, fits: bool) -> None:
        if not fits:
            self._refuse(f"cannot hold {dtype.arrow}")

    @property
    def metadata(self) -> Messages:
        if self._metadata is None:
            _, trailers, structure = self._group
            self._metadata = Messages(trailers.data, structure.metadata[self._number])
        return self._metadata

    def same(self, values: NDArray[Any]) -> int:
        """A value that shapes the kernel, and so must be one for the whole group."""
        if len(values) > 1 and values.tobytes() != values[:1].tobytes() * len(values):
            raise Split(values)
        return int(values[0])

    def has_field(self, messages: Messages, tag: int) -> bool:
        """Whether the chunks have that field. They must agree, since it shapes the kernel."""
        if not messages.any_has(tag):
            return False
        if not messages.each_has(tag):
            raise Split(messages.has(tag))
        return True

    def integer_type(self, messages: Messages, tag: int) -> DType:
        if messages.differs(tag):
            raise Split(messages.value(tag))
        if (ptype := messages.largest(tag)) >= 8:
            self._refuse("has a child that should be integers and is not")
        return dtypes.PTYPES[ptype]

    def side_count(self, tag: int, length: Ints) -> Ints:
        """The size of a child that the rows select from, such as a dictionary."""
        metadata = self.metadata
        count = metadata.count(tag)
        if metadata.largest(tag) > MAX_UNUSED_VALUES:
            problem = "claims far more values than it has rows"
            self.require(count <= length + MAX_UNUSED_VALUES, problem)
        return count

    def raw_child(self, index: int) -> Encoded:
        if index >= self.child_count:
            self._refuse("lacks a child")
        return Encoded(self._group, self._first_child + index, self._depth + 1)

    def child(self, index: int, dtype: DType, length: Ints) -> Node:
        """`dtype` must be the format's own, sign included, since Pco's bits depend on it."""
        return self.raw_child(index).parse(dtype, length, length is self._length)

    def integers(self, index: int, tag: int, length: Ints) -> Node:
        """A child whose type is in the metadata's field `tag`."""
        return self.child(index, self.integer_type(self.metadata, tag), length)

    def expect_children(self, count: int) -> None:
        if self.child_count != count:
            self._refuse("has the wrong number of children")

    def validity(self, other_children: int, length: Ints, first: bool = False) -> Node | None:
        """The optional child that says which rows are valid."""
        if self.child_count == other_children:
            return None
        self.expect_children(other_children + 1)
        return self.child(0 if first else other_children, dtypes.BOOL, length)

    @property
    def buffer_count(self) -> int:
        _, trailers, structure = self._group
        if structure.is_uneven:
            return self.same(trailers.buffer_counts(structure, self._number))
        return self._buffer_count

    def buffer_size(self, index: int) -> Ints:
        sizes: Ints = self._group.structure.buffers[self._buffer_row(index), SIZE]
        return sizes

    def buffer(self, index: int, needed: Ints | None = None, alignment: int = 1) -> Ints:
        """A buffer's address on the device, once it is known to hold `needed` aligned bytes."""
        row, structure = self._buffer_row(index), self._group.structure
        buffers, address_bits = structure.buffers, structure.address_bits
        address: Ints = buffers[row, ADDRESS]
        if needed is not None and not holds(buffers[row, SIZE] >= needed):
            self._refuse(TOO_SHORT)
        if address_bits[row] % alignment:
            misalignment = address % alignment
            self.require(misalignment * buffers[row, SIZE] == 0, "has a misaligned buffer")
            return address - misalignment
        return address

    def all_buffers(self) -> tuple[Ints, Ints]:
        """An address and a size for each, chunk after chunk; and how many each chunk has.

        A parser that takes its buffers only so keeps chunks with unlike counts in one shape.
        """
        return self._group.trailers.all_buffers(self._group.structure, self._number)

    def buffer_messages(self, index: int) -> Messages:
        """A buffer's protobuf message, from the file."""
        _, trailers, structure = self._group
        buffer = structure.buffers[self._buffer_row(index)]
        data, starts = trailers.contents(structure, buffer[FILE_OFFSET], buffer[SIZE])
        return Messages(data, np.array((starts, buffer[SIZE])))

    def _buffer_row(self, index: int) -> int:
        if not 0 <= index < self.buffer_count:
            self._refuse("lacks a buffer")
        return self._first_buffer + index

    def _refuse(self, problem: str) -> NoReturn:
        raise Refused(f"a {self.name} array {problem}")
