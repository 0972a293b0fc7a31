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
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, cast

import numpy as np

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.lazy import lazy
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.storage.refusals import require

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

STRETCH = 4096  # the rows of a chunk that one block decodes
# A form is what the code generator needs of one node: its class, the C++ type of its values, its
# flags, and then its children's names.
Form: TypeAlias = tuple[Any, ...]


class Node:
    """One step of decoding. `length` has the number of its values in each chunk.

    Whoever builds one has checked that its buffers hold that many. The class variables tell the
    code generator what the struct offers.
    """

    # These children are read at the node's own row, not at random.
    row_aligned: ClassVar[tuple[str, ...]] = ()
    # These children's values pass through unchanged, so such a node works for every type.
    selects_from: ClassVar[tuple[str, ...]] = ()
    # This method of the struct prepares shared memory. A node with `enter_tile` cannot be read at
    # random.
    prepares: ClassVar[Literal["enter_stretch", "enter_tile"] | None] = None
    # Rows look their values up in this child.
    looks_up: ClassVar[str | None] = None
    is_slow_at_random: ClassVar[bool] = False
    # The struct's `get` reports no fault of its own, whatever the data are.
    is_total: ClassVar[bool] = False
    # No other node can read this one, so it always gets a launch of its own.
    stands_alone: ClassVar[bool] = False
    # The struct has a method `check`, which validates the whole chunk.
    checks: ClassVar[bool] = False
    # The struct has a method `prefetch`, which asks for a block's bytes ahead of their use.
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
        """The tree without its numbers. A node must not change once this or `words` is read."""
        below = [child.outline for child in self.children.values()]
        form = type(self), self.dtype.value_type, self.flags, *self.children
        return _outline(form, 1 + len(self.fields), self.makes_nulls, self.shared_bytes, *below)

    @lazy
    def words(self) -> list[Ints]:
        """The values of its struct's members, in order. Each member has a word for every chunk."""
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
        """This node and all those below it, parents first."""
        return [self, *(node for child in self.children.values() for node in child.walk())]

    def replacing(self, children: Mapping[str, Node]) -> Self:
        """A copy with those children replaced. Unlike the original, it may still be changed."""
        node = object.__new__(type(self))
        own = vars(node)
        own.update(vars(self), fields=self.fields, children={**self.children, **children})
        own.pop("outline", None)
        own.pop("words", None)
        return node

    def with_words(self, table: Ints) -> Self:
        """A tree like this one, whose `words` are the rows of `table`.

        `outline.has_only_words` must be true. Most trees go to a kernel whole, so the copy's fields
        and children are made only on demand.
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
        """Repeats a tree that describes one chunk, so that it describes that many equal ones."""
        if chunks == 1:
            return self
        node = self.replacing({key: child.repeated(chunks) for key, child in self.children.items()})
        node.length = self.length.repeat(chunks)
        node.fields = tuple(field.repeat(chunks) for field in self.fields)
        return node


class Deferred(Node):
    """A node that has no C++ struct.

    It queues work of its own, and `resolve` gives its stand-in.
    """

    def resolve(self, decoder: Decoder) -> Node:
        raise NotImplementedError

    def as_buffer(self, decoder: Decoder) -> DeviceArray | None:
        """An alternative to `resolve`: all its values end to end, if its work leaves them so."""
        return None


class Outline:
    """What the decoder asks about a tree, none of which depends on the tree's numbers.

    Equal outlines are normally the same object, so answers can be cached by outline.
    """

    def __init__(
        self, form: Form, words: int, makes_nulls: bool, shared_bytes: int, *children: Outline
    ) -> None:
        """The arguments before `children` describe the root node alone."""
        self._form, self._children = form, children
        self.nodes: int = 1 + sum(child.nodes for child in children)
        self.words: int = words + sum(child.words for child in children)
        self.shared_bytes: int = shared_bytes + sum(child.shared_bytes for child in children)
        self.may_be_null: bool = makes_nulls or any(child.may_be_null for child in children)
        self.kinds: frozenset[type[Node]] = frozenset(form[:1]).union(*(c.kinds for c in children))

    @property
    def has_only_words(self) -> bool:
        """Whether the tree's lengths and fields are all that it knows of its chunks."""
        return all(kind.__init__ is Node.__init__ for kind in self.kinds)

    @property
    def kind(self) -> type[Node]:
        return cast(type[Node], self._form[0])

    @property
    def children(self) -> dict[str, Outline]:
        return dict(zip(self._form[3:], self._children, strict=True))

    def forms(self) -> tuple[Form, ...]:
        """The forms of the tree's nodes, parents first."""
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
        """A batch that takes every row of every chunk, and places them end to end."""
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
    """A field that has the same value for all chunks."""
    return length * 0 + value


def total(numbers: Ints) -> int:
    """Their sum. Python adds a few of them sooner than NumPy starts."""
    return sum(numbers.tolist()) if len(numbers) < 64 else int(numbers.sum())


def starts_of(lengths: Ints) -> Ints:
    starts: Ints = lengths.cumsum() - lengths
    return starts


def in_row_order(batches: Sequence[ChunkBatch], sizes: Sequence[Ints]) -> tuple[list[Ints], int]:
    """Gives each chunk of each batch `sizes` items of one array, in the order of their rows.

    Returns where each chunk's items start, batch by batch, and the total.
    """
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
    """The `length` of a node that has a single chunk, if kernels can number that many values."""
    problem = f"it needs over {MAX_CHUNK_VALUES:,} values in one piece; read fewer rows at a time"
    require(length <= MAX_CHUNK_VALUES, problem)
    return np.array([length])
