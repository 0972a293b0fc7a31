"""Nodes that choose among other arrays' values, whatever their type."""

from __future__ import annotations

from tailrace.kernels.decode.node import STRETCH, Node
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import holds


class Masked(Node):
    """The rows of its child `values`, with nulls where `validity` is false."""

    row_aligned = ("values", "validity")
    makes_nulls = True
    selects_from = ("values",)


def masked(values: Node, validity: Node | None) -> Node:
    if validity is None:
        return values
    return Masked(values.dtype, values.length, values=values, validity=validity)


class Sliced(Node):
    """Rows of its child, from an offset on."""

    is_total = True


def sliced(values: Node, offset: Ints, length: Ints) -> Node:
    """Adds a `Sliced` node only if an offset is not 0. That is rare, and it slows a kernel down."""
    if holds(offset == 0):
        return values
    return Sliced(values.dtype, length, [offset], values=values)


def has_values(node: Node) -> bool:
    return bool(holds(node.length != 0))


class Dict(Node):
    """A dictionary lookup: each row gets the entry of `values` that its code names."""

    row_aligned = ("codes",)
    looks_up = "values"
    selects_from = ("values",)

    @classmethod
    def of(cls, codes: Node, values: Node) -> Node:
        return cls(values.dtype, codes.length, (), [has_values(values)], codes=codes, values=values)


class Positions(Node):
    """Ascending rows: where patches go, or where runs end."""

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
    """Runs of equal values, each given by the row at which it ends."""

    row_aligned = ("ends",)
    looks_up = "values"
    selects_from = ("values",)


class StagedRuns(Node):
    """Runs of narrow values, which a block decodes into shared memory before its rows."""

    row_aligned = ("ends",)
    prepares = "enter_stretch"

    @classmethod
    def instead_of(cls, node: Node) -> Node | None:
        if not (isinstance(node, RunEnd) and 0 < node.dtype.width <= 2 and all(node.flags)):
            return None
        values = node.children["values"].outline
        if values.may_be_null or not all(kind.is_total for kind in values.kinds):
            return None
        staged = cls(node.dtype, node.length, (), (), **node.children)
        staged.encoding = node.encoding
        return staged

    @property
    def shared_bytes(self) -> int:
        return STRETCH * self.dtype.width


class Patched(Node):
    """The rows of its child `base`, except that those listed in `rows` take `values` instead."""

    is_total = True
    row_aligned = ("base", "rows")
    selects_from = ("base", "values")


class ValidRank(Node):
    """Gives each valid row the number of valid rows before it, and each other row a null."""

    makes_nulls = True


class Spread(Node):
    """The positions of the elements of some fixed-size lists."""
