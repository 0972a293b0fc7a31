"""Where a tree is cut into kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tailrace.kernels.vortex.encodings.node import Deferred, Node

DISPATCH_MODES = ("auto", "fused", "standalone")

# Past these a fused kernel would spill its registers or crowd out its neighbours.
MAX_FUSED_NODES = 48
MAX_FUSED_SHARED_BYTES = 24 << 10
# From this many rows on, a launch that spares each row some work repays its cost.
MANY_ROWS = 1 << 22
_ROWS_PER_VALUE = 6


def is_too_large(nodes: Sequence[Node]) -> bool:
    """`nodes` are a tree's `walk`."""
    shared = sum([node.shared_bytes for node in nodes if node.prepares])
    return len(nodes) > MAX_FUSED_NODES or shared > MAX_FUSED_SHARED_BYTES


def cut(nodes: Sequence[Node], per_encoding: bool, decode_first: Callable[[Node], Node]) -> Node:
    """The tree for one kernel. Subtrees that must be decoded before it are replaced."""
    root = nodes[0]
    has_many_rows = sum(root.length.tolist()) >= MANY_ROWS
    if per_encoding or has_many_rows or any(map(_may_be_apart, set(map(type, nodes)))):
        return _Cutter(per_encoding, has_many_rows, decode_first).below(root, True)
    return root


@functools.cache
def _may_be_apart(kind: type[Node]) -> bool:
    return issubclass(kind, Deferred) or kind.stands_alone or kind.prepares == "enter_tile"


class _Cutter(NamedTuple):
    # Not a closure: a recursive one is a cycle, which would hold device memory until collected.
    per_encoding: bool
    has_many_rows: bool
    decode_first: Callable[[Node], Node]

    def below(self, node: Node, is_aligned: bool) -> Node:
        if isinstance(node, Deferred):
            return self.decode_first(node)
        changed = {}
        for name, child in node.children.items():
            aligned = is_aligned and name in node.row_aligned
            is_apart = (
                child.stands_alone
                or (child.prepares == "enter_tile" and not aligned)
                or (self.per_encoding and child.encoding is not None)
                or (self.has_many_rows and name == node.looks_up and _is_reused(child, node))
            )
            found = self.decode_first(child) if is_apart else self.below(child, aligned)
            if found is not child:
                changed[name] = found
        return node.replacing(changed) if changed else node


def _is_reused(values: Node, parent: Node) -> bool:
    """Whether many rows would each repeat the work for one of these values."""
    is_slow = values.dtype.width > 0 and any(node.is_slow_at_random for node in values.walk())
    return is_slow and bool(_ROWS_PER_VALUE * values.length.sum() <= parent.length.sum())
