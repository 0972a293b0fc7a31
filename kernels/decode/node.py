"""A node: one step of decoding, for all chunks of a shape at once.

Each subclass has a C++ struct template of the same name in the `.cuh` file beside it. The template
takes the value type, `flags`, a slot if it `prepares`, then the children's types. The struct's
members are `length`, `fields` and the children, in that order. A field is an array with one 64-bit
entry per chunk; whatever is not a field is compiled into the kernel.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

import numpy as np

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.storage.refusals import require

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

STRETCH = 4096  # the rows of a chunk that one block decodes


class Node:
    """One step of decoding. `length` has the number of its values in each chunk.

    Whoever builds one has checked that its buffers hold that many. The class variables tell the
    code generator what the struct offers.
    """

    # Children that are read at the node's own row, not at random.
    row_aligned: ClassVar[tuple[str, ...]] = ()
    # Children whose values pass through unchanged; such a node works for every type.
    selects_from: ClassVar[tuple[str, ...]] = ()
    # Its method that prepares shared memory. One with `enter_tile` cannot be read at random.
    prepares: ClassVar[Literal["enter_stretch", "enter_tile"] | None] = None
    # The child in which rows look their values up.
    looks_up: ClassVar[str | None] = None
    is_slow_at_random: ClassVar[bool] = False
    # Whatever the data are, its `get` reports no fault of its own.
    is_total: ClassVar[bool] = False
    # No other node can read it.
    stands_alone: ClassVar[bool] = False
    # It has `check` to validate the whole chunk.
    checks: ClassVar[bool] = False
    # It has `prefetch` to ask for a block's share of its bytes ahead of their use.
    prefetches: ClassVar[bool] = False

    encoding: str | None = None  # set on the topmost node of each of the file's arrays
    makes_nulls = False
    memory: object = None  # what the fields point into, if not the file's bytes

    def __init__(
        self,
        dtype: DType,
        length: Ints,
        fields: Sequence[Ints] = (),
        flags: Sequence[bool] = (),
        **children: Node,
    ) -> None:
        self.dtype = dtype
        self.length = length
        self.fields = tuple(fields)
        self.flags = tuple(flags)
        self._adopt(children)

    @classmethod
    def header(cls) -> str:
        """The file that has its C++ struct, as a path under `kernels/`."""
        return "/".join(cls.__module__.split(".")[2:]) + ".cuh"

    @property
    def may_be_null(self) -> bool:
        return any([node.makes_nulls for node in self.walk()])  # noqa: C419 - a list is faster

    @property
    def shared_bytes(self) -> int:
        return 0

    def walk(self) -> list[Node]:
        """Each node, and then those below it."""
        return [self, *self._descendants]

    def replacing(self, children: Mapping[str, Node]) -> Self:
        node = object.__new__(type(self))
        vars(node).update(vars(self))
        node._adopt({**self.children, **children})
        return node

    def repeated(self, chunks: int) -> Self:
        """A tree of one chunk, as so many."""
        node = self.replacing({key: child.repeated(chunks) for key, child in self.children.items()})
        node.length = self.length.repeat(chunks)
        node.fields = tuple(field.repeat(chunks) for field in self.fields)
        return node

    def _adopt(self, children: dict[str, Node]) -> None:
        self.children: Mapping[str, Node] = children
        below: list[Node] = []
        for child in children.values():
            below.append(child)
            below += child._descendants
        self._descendants: list[Node] = below


class Deferred(Node):
    """A node with no device function. It does its own work first and is replaced by the result."""

    def resolve(self, decoder: Decoder) -> Node:
        raise NotImplementedError

    def as_buffer(self, decoder: Decoder) -> DeviceArray | None:
        """Instead of `resolve`: all its values end to end, if its own work leaves them so."""
        return None


class ChunkBatch(NamedTuple):
    """Chunks of one shape, and where their rows go. Each array has an entry per chunk.

    Of each chunk, `take` rows after the first `skip` go to `out_row` of a column.
    """

    node: Node
    skip: Ints
    take: Ints
    out_row: Ints

    @classmethod
    def whole(cls, node: Node, first_row: int = 0) -> ChunkBatch:
        """Every row of every chunk, end to end."""
        return cls(node, node.length * 0, node.length, first_row + starts_of(node.length))


@dataclass(eq=False)
class ColumnPlan:
    """How to make a column: from batches or, for a struct, from its fields and its validity."""

    dtype: DType
    length: int
    batches: list[ChunkBatch]
    parts: Sequence[ColumnPlan] = ()
    dictionary: ColumnPlan | None = None  # the values that some of its batches look up


def each(value: int, length: Ints) -> Ints:
    """A field that is the same for all chunks."""
    return np.array([value]).repeat(len(length))


def starts_of(lengths: Ints) -> Ints:
    starts: Ints = lengths.cumsum() - lengths
    return starts


def in_row_order(batches: Sequence[ChunkBatch], sizes: Sequence[Ints]) -> tuple[list[Ints], int]:
    """Lay something of each chunk of each batch end to end. Returns the starts, and the total."""
    if not batches:
        return [], 0
    order = np.concatenate([batch.out_row for batch in batches]).argsort()
    starts = np.concatenate(sizes)
    ordered = starts[order]
    ends = ordered.cumsum()
    starts[order] = ends - ordered
    bounds = itertools.pairwise(itertools.accumulate(map(len, sizes), initial=0))
    return [starts[a:b] for a, b in bounds], int(ends[-1])


def one_chunk(length: int) -> Ints:
    problem = f"it needs over {MAX_CHUNK_VALUES:,} values in one piece; read fewer rows at a time"
    require(length <= MAX_CHUNK_VALUES, problem)
    return np.array([length])
