"""Encodings that choose among other arrays' values, whatever their type."""

from __future__ import annotations

from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.protobuf import Messages
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.node import STRETCH, Node


class Masked(Node):
    row_aligned = ("values", "validity")
    makes_nulls = True
    selects_from = ("values",)

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        return masked(encoded.child(0, dtype, length), encoded.validity(1, length))


def masked(values: Node, validity: Node | None) -> Node:
    if validity is None:
        return values
    return Masked(values.dtype, values.length, values=values, validity=validity)


class Sliced(Node):
    """Rows of its child, from an offset on."""

    is_total = True


def sliced(values: Node, offset: Ints, length: Ints) -> Node:
    """Writers leave no offsets, and kernels are faster for knowing it."""
    if not any(offset.tolist()):
        return values
    return Sliced(values.dtype, length, [offset], values=values)


def _has_values(node: Node) -> bool:
    return 0 not in node.length.tolist()


class Dict(Node):
    row_aligned = ("codes",)
    looks_up = "values"
    selects_from = ("values",)

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect_children(2)
        values = encoded.child(1, dtype, encoded.side_count(1, length))
        return cls.of(encoded.integers(0, 2, length), values)

    @classmethod
    def of(cls, codes: Node, values: Node) -> Node:
        return cls(
            values.dtype, codes.length, (), [_has_values(values)], codes=codes, values=values
        )


class Positions(Node):
    prepares = "enter_stretch"
    checks = True
    is_total = True
    is_slow_at_random = True

    @classmethod
    def of(cls, values: Node, offset: Ints, rows: Ints, are_ends: bool) -> Node:
        return cls(values.dtype, values.length, [offset, rows], [are_ends], values=values)

    @property
    def shared_bytes(self) -> int:
        return STRETCH // 4


class RunEnd(Node):
    row_aligned = ("ends",)
    looks_up = "values"
    selects_from = ("values",)

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect_children(2)
        runs, offset = encoded.side_count(2, length), encoded.metadata.count(3)
        ends = Positions.of(encoded.integers(0, 1, runs), offset, length, are_ends=True)
        values = encoded.child(1, dtype, runs)
        return cls(dtype, length, (), [_has_values(values)], ends=ends, values=values)


class StagedRuns(Node):
    """Runs of narrow values, which a block decodes into shared memory before its rows."""

    row_aligned = ("ends",)
    prepares = "enter_stretch"

    @classmethod
    def instead_of(cls, node: Node) -> Node | None:
        if not (isinstance(node, RunEnd) and 0 < node.dtype.width <= 2 and all(node.flags)):
            return None
        values = node.children["values"].walk()
        if not all(part.is_total and not part.makes_nulls for part in values):
            return None
        staged = cls(node.dtype, node.length, (), (), **node.children)
        staged.encoding = node.encoding
        return staged

    @property
    def shared_bytes(self) -> int:
        return STRETCH * self.dtype.width


class Patched(Node):
    is_total = True
    row_aligned = ("base", "rows")
    selects_from = ("base", "values")

    @classmethod
    def over(
        cls, base: Node, encoded: Encoded, patches: Messages, first_child: int, own_validity: bool
    ) -> Node:
        count, offset = patches.count(1), patches.count(2, most=2**62)
        encoded.require(count <= base.length, "has more patches than values")
        indices = encoded.child(first_child, encoded.integer_type(patches, 3), count)
        rows = Positions.of(indices, offset, base.length, are_ends=False)
        values = encoded.child(first_child + 1, base.dtype, count)
        return cls(base.dtype, base.length, (), [own_validity], base=base, rows=rows, values=values)


def patched(base: Node, encoded: Encoded, tag: int, first_child: int) -> tuple[Node, int]:
    """`base` with the patches that metadata field `tag` may describe, and the next child."""
    if not encoded.has_field(encoded.metadata, tag):
        return base, first_child
    patches = encoded.metadata.message(tag)
    # The third child indexes the patches by block. We search instead, and so need not trust it.
    children = 2 + encoded.has_field(patches, 5)
    return Patched.over(base, encoded, patches, first_child, False), first_child + children


class Rle(Node):
    row_aligned = ("indices",)

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT)
        encoded.expect_children(3)
        value_count, index_count, blocks = (encoded.side_count(tag, length) for tag in (1, 2, 4))
        offset = encoded.metadata.count(6)
        covered = (offset + length <= index_count) & (offset + length <= 1024 * blocks)
        encoded.require(covered, "has fewer indices or blocks than values")
        return cls(
            dtype,
            length,
            [offset],
            values=encoded.child(0, dtype, value_count),
            indices=sliced(encoded.integers(1, 3, index_count), offset, length),
            starts=encoded.integers(2, 5, blocks),
        )


class ValidRank(Node):
    """Which of the valid rows a row is."""

    makes_nulls = True


class Spread(Node):
    """The positions of the elements of some fixed-size lists."""
