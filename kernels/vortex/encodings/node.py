"""A node: one step of decoding, for all chunks of a shape at once.

Each subclass has a C++ struct template of the same name in the `.cuh` file beside it. The template
takes the value type, `flags`, a slot if `uses_tile`, then the children's types. The struct's
members are `length`, `fields` and the children, in that order. A field is an array with one 64-bit
entry per chunk; whatever is not a field is compiled into the kernel.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from tailrace.kernels.vortex.container.dtypes import DType
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.limits import MAX_CHUNK_VALUES, require

if TYPE_CHECKING:
    from tailrace.kernels.vortex.decode.decoder import Decoder
    from tailrace.kernels.vortex.encodings.encoded import Encoded


class Node:
    # Children that are read at the node's own row (plus the field `row_shift`), not at random.
    row_aligned: ClassVar[tuple[str, ...]] = ()
    row_shift: ClassVar[str | None] = None
    # Children whose values pass through unchanged; such a node works for every type.
    selects_from: ClassVar[tuple[str, ...]] = ()
    # It has `enter_tile` to prepare shared memory; with `needs_tile` it cannot be read otherwise.
    uses_tile: ClassVar[bool] = False
    needs_tile: ClassVar[bool] = False
    # It has `check` to validate the whole chunk.
    checks: ClassVar[bool] = False

    def __init__(
        self,
        dtype: DType,
        length: Ints,
        fields: Sequence[Ints | int] = (),
        flags: Sequence[bool] = (),
        **children: Node,
    ) -> None:
        self.dtype = dtype
        self.length = length
        self.fields = tuple(fields)
        self.flags = tuple(flags)
        self.children = children
        self.encoding: str | None = None  # set on the topmost node of each of the file's arrays
        self.makes_nulls = False
        self.memory: object = None  # what the fields point into, if not the file's bytes

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        """Check one of the file's arrays, so that no kernel can read outside it, and build it."""
        raise NotImplementedError

    @property
    def may_be_null(self) -> bool:
        return self.makes_nulls or any(child.may_be_null for child in self.children.values())

    @property
    def shared_bytes(self) -> int:
        return 0

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def replacing(self, children: Mapping[str, Node]) -> Self:
        node = copy.copy(self)
        node.children = {**self.children, **children}
        return node


class Deferred(Node):
    """A node with no device function. It does its own work first and is replaced by the result."""

    def resolve(self, decoder: Decoder) -> Node:
        raise NotImplementedError


class Job(NamedTuple):
    """Of each chunk, `take` rows after the first `skip` go to `out_row` of a column."""

    node: Node
    skip: Ints
    take: Ints
    out_row: Ints

    @classmethod
    def whole(cls, node: Node, first_row: int = 0) -> Job:
        """Every row of every chunk, end to end."""
        return cls(node, node.length * 0, node.length, first_row + starts_of(node.length))


@dataclass(eq=False)
class Plan:
    """How to make one column: from jobs or, for a struct, from its fields and then its validity."""

    dtype: DType
    length: int
    jobs: list[Job]
    parts: Sequence[Plan] = ()


def starts_of(lengths: Ints) -> Ints:
    return np.cumsum(lengths) - lengths


def one_chunk(length: int) -> Ints:
    problem = f"it needs over {MAX_CHUNK_VALUES:,} values in one piece; read fewer rows at a time"
    require(length <= MAX_CHUNK_VALUES, problem)
    return np.array([length])
