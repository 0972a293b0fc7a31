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

    def visit(node: Node, at_tile: bool) -> Node:
        is_apart = (
            isinstance(node, TokenText)
            or (node.needs_tile and not at_tile)
            or (per_encoding and node.encoding is not None)
        )
        if isinstance(node, Deferred) or (is_apart and node is not root):
            return decode_first(node)
        children = {
            name: visit(child, at_tile and name in node.row_aligned)
            for name, child in node.children.items()
        }
        return node.replacing(children) if children else node

    return visit(root, True)
