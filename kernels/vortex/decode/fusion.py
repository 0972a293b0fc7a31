"""Where a tree is cut into kernels."""

from __future__ import annotations

from collections.abc import Callable

from tailrace.kernels.vortex.encodings.node import Deferred, Node
from tailrace.kernels.vortex.encodings.strings import TokenText

DISPATCH_MODES = ("auto", "fused", "standalone")

# Past these a fused kernel would spill its registers or crowd out its neighbours.
MAX_FUSED_NODES = 48
MAX_FUSED_SHARED_BYTES = 24 << 10


def is_too_large(root: Node) -> bool:
    nodes = list(root.walk())
    shared = sum(node.shared_bytes for node in nodes)
    return len(nodes) > MAX_FUSED_NODES or shared > MAX_FUSED_SHARED_BYTES


def cut(root: Node, per_encoding: bool, decode_first: Callable[[Node], Node]) -> Node:
    """The tree for one kernel. Subtrees that must be decoded before it are replaced."""
    return _cut_below(root, True, per_encoding, decode_first)


def _cut_below(
    node: Node, at_tile: bool, per_encoding: bool, decode_first: Callable[[Node], Node]
) -> Node:
    # Not a closure: a recursive one is a cycle, which would hold device memory until collected.
    if isinstance(node, Deferred):
        return decode_first(node)
    children = {}
    for name, child in node.children.items():
        aligned = at_tile and name in node.row_aligned
        is_apart = (
            isinstance(child, TokenText)
            or (child.needs_tile and not aligned)
            or (per_encoding and child.encoding is not None)
        )
        children[name] = (
            decode_first(child)
            if is_apart
            else _cut_below(child, aligned, per_encoding, decode_first)
        )
    return node.replacing(children) if children else node
