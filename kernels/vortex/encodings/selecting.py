"""Encodings that choose among other arrays' values, whatever their type."""

from __future__ import annotations

from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.selecting import (
    Dict,
    Patched,
    Positions,
    RunEnd,
    has_values,
    masked,
    sliced,
)
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.recipes.messages import Messages


def parse_masked(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    return masked(encoded.child(0, dtype, length), encoded.validity(1, length))


def parse_dict(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect_children(2)
    values = encoded.child(1, dtype, encoded.side_count(1, length))
    return Dict.of(encoded.integers(0, 2, length), values)


def parse_run_end(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect_children(2)
    runs, offset = encoded.side_count(2, length), encoded.metadata.count(3)
    ends = Positions.of(encoded.integers(0, 1, runs), offset, length, are_ends=True)
    values = encoded.child(1, dtype, runs)
    return RunEnd(dtype, length, (), [has_values(values)], ends=ends, values=values)


def with_patches(
    base: Node, encoded: Encoded, patches: Messages, first_child: int, own_validity: bool
) -> Node:
    count, offset = patches.count(1), patches.count(2, most=2**62)
    encoded.require(count <= base.length, "has more patches than values")
    indices = encoded.child(first_child, encoded.integer_type(patches, 3), count)
    rows = Positions.of(indices, offset, base.length, are_ends=False)
    values = encoded.child(first_child + 1, base.dtype, count)
    return Patched(base.dtype, base.length, (), [own_validity], base=base, rows=rows, values=values)


def patched(base: Node, encoded: Encoded, tag: int, first_child: int) -> tuple[Node, int]:
    """`base` with the patches that metadata field `tag` may describe, and the next child."""
    if not encoded.has_field(encoded.metadata, tag):
        return base, first_child
    patches = encoded.metadata.message(tag)
    # The third child indexes the patches by block. We search instead, and so need not trust it.
    children = 2 + encoded.has_field(patches, 5)
    return with_patches(base, encoded, patches, first_child, False), first_child + children


class Rle(Node):
    """FastLanes' run-length encoding.

    A row's index counts from its block's start among `values`.
    """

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
