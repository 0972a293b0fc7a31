"""A node: one step of decoding, for all chunks of a shape at once.

Each subclass has a C++ struct template of the same name in the `.cuh` file beside it. The template
takes the value type, `flags`, a slot if it `prepares`, then the children's types. The struct's
members are `length`, `fields` and the children, in that order. A field is an array with one 64-bit
entry per chunk; whatever is not a field is compiled into the kernel.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.lazy import lazy
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.storage.refusals import require

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

STRETCH = 4096  # the rows of a chunk that one block decodes
# A node's class, the C++ type of its values, its flags, and then its children's names.
Form: TypeAlias = tuple[Any, ...]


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
    _pattern: Node  # these two are set by `with_words`
    _table: Ints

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
        self.children = children

    @classmethod
    def header(cls) -> str:
        """The file that has its C++ struct, as a path under `kernels/`."""
        return "/".join(cls.__module__.split(".")[2:]) + ".cuh"

    @lazy
    def outline(self) -> Outline:
        """A node must not change once this or `words` has been asked for."""
        below = [child.outline for child in self.children.values()]
        form = type(self), self.dtype.value_type, self.flags, *self.children
        return _outline(form, 1 + len(self.fields), self.makes_nulls, self.shared_bytes, *below)

    @lazy
    def words(self) -> list[Ints]:
        """Its struct's members in order, with their values for all chunks, end to end."""
        found = [self.length, *self.fields]
        for child in self.children.values():
            found += child.words
        return found

    @property
    def may_be_null(self) -> bool:
        return self.outline.may_be_null

    @property
    def shared_bytes(self) -> int:
        return 0

    def walk(self) -> list[Node]:
        """Each node, and then those below it."""
        return [self, *(node for child in self.children.values() for node in child.walk())]

    def replacing(self, children: Mapping[str, Node]) -> Self:
        """A copy, which may be changed."""
        node = object.__new__(type(self))
        own = vars(node)
        own.update(vars(self), fields=self.fields, children={**self.children, **children})
        own.pop("outline", None)
        own.pop("words", None)
        return node

    def with_words(self, table: Ints) -> Self:
        """The same tree with other `words`, one in each row. Its outline must have only those.

        Most trees go to a kernel whole, so their fields and children are made only on demand.
        """
        node = object.__new__(type(self))
        node.dtype, node.flags, node.encoding = self.dtype, self.flags, self.encoding
        node.outline, node.makes_nulls = self.outline, self.makes_nulls
        node.length, node.words, node._pattern, node._table = table[0], [table.ravel()], self, table
        return node

    @lazy
    def fields(self) -> tuple[Ints, ...]:
        return tuple(self._table[1 : 1 + len(self._pattern.fields)])

    @lazy
    def children(self) -> Mapping[str, Node]:
        found, at = {}, 1 + len(self._pattern.fields)
        for name, child in self._pattern.children.items():
            found[name] = child.with_words(self._table[at : (at := at + child.outline.words)])
        return found

    def repeated(self, chunks: int) -> Self:
        """A tree of one chunk, as so many."""
        node = self.replacing({key: child.repeated(chunks) for key, child in self.children.items()})
        node.length = self.length.repeat(chunks)
        node.fields = tuple(field.repeat(chunks) for field in self.fields)
        return node


class Deferred(Node):
    """A node with no device function. It does its own work first and is replaced by the result."""

    def resolve(self, decoder: Decoder) -> Node:
        raise NotImplementedError

    def as_buffer(self, decoder: Decoder) -> DeviceArray | None:
        """Instead of `resolve`: all its values end to end, if its own work leaves them so."""
        return None


class Outline:
    """What a tree is, apart from its numbers. Equal ones are mostly one object."""

    def __init__(
        self, form: Form, words: int, makes_nulls: bool, shared_bytes: int, *children: Outline
    ) -> None:
        """The arguments before `children` are of its root alone."""
        self._form, self._children = form, children
        self.nodes: int = 1 + sum(child.nodes for child in children)
        self.words: int = words + sum(child.words for child in children)
        self.shared_bytes: int = shared_bytes + sum(child.shared_bytes for child in children)
        self.may_be_null: bool = makes_nulls or any(child.may_be_null for child in children)
        self.kinds: frozenset[type[Node]] = frozenset(form[:1]).union(*(c.kinds for c in children))

    @property
    def has_only_words(self) -> bool:
        """No node holds anything of its chunks but its length and its fields."""
        return all(kind.__init__ is Node.__init__ for kind in self.kinds)

    def forms(self) -> tuple[Form, ...]:
        """Each node's, and then those below it."""
        return self._form, *(form for child in self._children for form in child.forms())


_outline = functools.lru_cache(maxsize=1 << 14)(Outline)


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
    return length * 0 + value


def total(numbers: Ints) -> int:
    """Their sum. Python adds a few of them sooner than NumPy starts."""
    return sum(numbers.tolist()) if len(numbers) < 64 else int(numbers.sum())


def starts_of(lengths: Ints) -> Ints:
    starts: Ints = lengths.cumsum() - lengths
    return starts


def in_row_order(batches: Sequence[ChunkBatch], sizes: Sequence[Ints]) -> tuple[list[Ints], int]:
    """Lay something of each chunk of each batch end to end. Returns the starts, and the total."""
    if not batches:
        return [], 0
    if len(batches) == len(sizes[0]) == 1:
        return [np.zeros(1, np.int64)], sizes[0].item()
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
