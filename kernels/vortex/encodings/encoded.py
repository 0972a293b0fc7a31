"""One array node as the file has it, across all chunks of a shape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES, MAX_UNUSED_VALUES
from tailrace.kernels.decode.node import Node
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, Unsupported, holds
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.trailers import Structure
from tailrace.kernels.vortex.container.trees import ADDRESS, FILE_OFFSET, PLACE, SIZE
from tailrace.kernels.vortex.encodings.stored import call_with_stored
from tailrace.kernels.vortex.limits import MAX_DEPTH, TOO_DEEP
from tailrace.kernels.vortex.recipes.instructions import BUFFER, FETCH, FIRST, NODE
from tailrace.kernels.vortex.recipes.messages import Messages
from tailrace.kernels.vortex.recipes.recipe import Split
from tailrace.kernels.vortex.recipes.tape import Tape, Traced

# Checks one of the file's arrays, so that no kernel can read outside it, and builds its node.
Parser: TypeAlias = Callable[["Encoded", DType, Ints], Node]
Found = TypeVar("Found")

_TOO_SHORT = "has a buffer that is too short for its values"
_NO_KERNEL = "Tailrace has no kernel for this encoding"


class Group(NamedTuple):
    """What all the arrays of one tree share while it is parsed for some chunks."""

    parsers: Mapping[str, Parser | str]  # by an encoding's name; or why it has none
    structure: Structure
    first_children: Sequence[int]
    tape: Tape


class Encoded:
    """What a parser is given: an array's metadata, buffers and children, with an entry per chunk.

    The arrays that it gives are `Traced`, as are a parser's lengths; see `recipes/recipe.py`.
    """

    def __init__(self, group: Group, number: int = 0, depth: int = 0) -> None:
        if depth >= MAX_DEPTH:
            raise Refused(TOO_DEEP)
        self._group, self._tape, self._number, self._depth = group, group.tape, number, depth
        self.name, self.child_count = group.structure.name(number), group.structure.children[number]

    def parse(self, dtype: DType, length: Ints) -> Node:
        self.require(length <= MAX_CHUNK_VALUES, f"has more than {MAX_CHUNK_VALUES:,} values")
        parser = self._group.parsers.get(self.name, _NO_KERNEL)
        if isinstance(parser, str):
            raise Unsupported(self.name, parser)
        node = parser(self, dtype, length)
        node.encoding = node.encoding or self.name
        return node

    def require(self, condition: bool | np.bool_ | NDArray[Any], problem: str) -> None:
        if isinstance(condition, Traced):
            self._tape.require(condition.register, self._described(problem))
        elif not holds(condition):
            self._refuse(problem)

    def expect(self, dtype: DType, *kinds: Kind) -> None:
        self.require_type(dtype, dtype.kind in kinds)

    def require_type(self, dtype: DType, fits: bool) -> None:
        if not fits:
            self._refuse(f"cannot hold {dtype.arrow}")

    @property
    def metadata(self) -> Messages:
        return Messages(self._tape, self._own(trees.METADATA_AT), self._own(trees.METADATA_SIZE))

    def same(self, values: NDArray[Any]) -> int:
        """The value that all chunks have, for one that is compiled in. Raises `Split` otherwise."""
        tape = self._tape
        register = tape.register_of(values)
        traced, first = Traced(tape, register), int(tape.values(register)[0])
        if not traced == tape.record(FIRST, register):  # `!=` would ask whether all differ
            raise Split(values)
        # This cannot fail now. It keeps the recipe from chunks that have another value.
        self.require(traced == first, "")
        return first

    def has_field(self, messages: Messages, tag: int) -> bool:
        """Whether the chunks have that field. They must agree, since it shapes the kernel."""
        return bool(self.same(messages.has(tag)))

    def integer_type(self, messages: Messages, tag: int) -> DType:
        if not 0 <= (ptype := self.same(messages.value(tag))) < 8:
            self._refuse("has a child that should be integers and is not")
        return dtypes.PTYPES[ptype]

    def side_count(self, tag: int, length: Ints) -> Ints:
        """The length of a child that rows select from, such as a dictionary, from field `tag`."""
        count = self.metadata.count(tag)
        self.require(count <= length + MAX_UNUSED_VALUES, "claims far more values than it has rows")
        return count

    def look_up(self, table: Sequence[int], index: Ints) -> Ints:
        self.require((index >= 0) & (index < len(table)), "has a number that is out of range")
        return self._tape.look_up(table, index)

    def raw_child(self, index: int) -> Encoded:
        if index >= self.child_count:
            self._refuse("lacks a child")
        number = self._group.first_children[self._number] + index
        return Encoded(self._group, number, self._depth + 1)

    def child(self, index: int, dtype: DType, length: Ints) -> Node:
        """Parses a child. `dtype` must be the format's own, since Pco's bits depend on the sign."""
        return self.raw_child(index).parse(dtype, length)

    def integers(self, index: int, tag: int, length: Ints) -> Node:
        """Parses a child of integers, whose type is in the metadata's field `tag`."""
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
        return self.same(self._own(trees.ITEM_COUNT))

    def buffer_size(self, index: int) -> Ints:
        return self._of_buffer(index, SIZE)

    def buffer(self, index: int, needed: Ints | None = None, alignment: int = 1) -> Ints:
        """A buffer's address on the device, once it is known to hold `needed` aligned bytes."""
        address = self._of_buffer(index, ADDRESS)
        if needed is not None:
            self.require(self.buffer_size(index) >= needed, _TOO_SHORT)
        if alignment > 1:
            misalignment = address % alignment
            self.require(misalignment * self.buffer_size(index) == 0, "has a misaligned buffer")
            return address - misalignment
        return address

    def listed(self, function: Callable[..., Found], *values: Ints) -> Found:
        """Records a listing: a call of `function` with the `StoredArrays` and those values.

        The function sees plain arrays, runs for every read, and may raise. The parser gets only a
        stand-in for its result, to put in a node. Chunks may differ in their number of buffers.
        """
        columns = trees.METADATA_AT, trees.METADATA_SIZE, trees.ITEMS_AT, trees.ITEM_COUNT
        call = functools.partial(call_with_stored, function, self.name)
        return cast(Found, self._tape.list_by(call, [*map(self._own, columns), *values]))

    def buffer_messages(self, index: int) -> Messages:
        """A buffer's protobuf message. As a rule it was read along with the chunk's tree."""
        tape, place, size = self._tape, self._of_buffer(index, PLACE), self.buffer_size(index)
        if not holds(place >= 0):
            offset = self._of_buffer(index, FILE_OFFSET)
            place = tape.record(FETCH, tape.register_of(offset), tape.register_of(size))
        return Messages(tape, place, size)

    def _own(self, column: int) -> Ints:
        return self._tape.record(NODE, self._number, column)

    def _of_buffer(self, index: int, column: int) -> Ints:
        self.require((self._own(trees.ITEM_COUNT) > index) & (index >= 0), "lacks a buffer")
        number = self._own(trees.ITEMS_AT) + index
        return self._tape.record(BUFFER, self._tape.register_of(number), column)

    def _described(self, problem: str) -> str:
        return f"a {self.name} array {problem}"

    def _refuse(self, problem: str) -> NoReturn:
        raise Refused(self._described(problem))
