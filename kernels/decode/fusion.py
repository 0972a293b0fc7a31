"""Decides where a tree of nodes is cut into separate kernels.

Normally a whole tree is fused into one kernel. A subtree is decoded first, by a launch of its own,
if it cannot run inside its parent or if many rows would repeat its work.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from tailrace.kernels.decode.node import Deferred, Node, Outline, total
from tailrace.kernels.decode.nodes.selecting import RunEnd, StagedRuns

DISPATCH_MODES = ("auto", "fused", "standalone")

# Past these a fused kernel would spill its registers or crowd out its neighbours.
MAX_FUSED_NODES = 48
MAX_FUSED_SHARED_BYTES = 24 << 10
# From this many rows on, a launch that spares each row some work repays its cost.
MANY_ROWS = 1 << 22
_ROWS_PER_VALUE = 6


def is_too_large(outline: Outline) -> bool:
    return outline.nodes > MAX_FUSED_NODES or outline.shared_bytes > MAX_FUSED_SHARED_BYTES


def stays_whole(root: Node) -> bool:
    """Whether one kernel takes the tree as it is, which is so for most."""
    with_few_rows, with_many = _is_whole(root.outline)
    return with_many or (with_few_rows and not _has_many_rows(root))


def cut(root: Node, per_encoding: bool, decode_first: Callable[[Node], Node]) -> Node:
    """The tree that one kernel will decode.

    Each subtree that must be decoded beforehand is replaced by what `decode_first` returns for it.
    """
    has_many_rows = _has_many_rows(root)
    if not (per_encoding or _may_be_cut(root.outline, has_many_rows)):
        return root
    room = MAX_FUSED_SHARED_BYTES - root.outline.shared_bytes if has_many_rows else 0
    return _Cutter(per_encoding, has_many_rows, decode_first, room).below(root, True)


def _has_many_rows(root: Node) -> bool:
    return total(root.length) >= MANY_ROWS


@functools.lru_cache(maxsize=4096)
def _is_whole(outline: Outline) -> tuple[bool, bool]:
    """Whether one kernel takes such a tree if it has few rows, and whether if it has many."""
    fits = not is_too_large(outline)
    return fits and not _may_be_cut(outline, False), fits and not _may_be_cut(outline, True)


@functools.lru_cache(maxsize=4096)
def _may_be_cut(outline: Outline, has_many_rows: bool) -> bool:
    kind, children = outline.kind, outline.children
    if issubclass(kind, Deferred):
        return True
    if any(c.kind.stands_alone or c.kind.prepares == "enter_tile" for c in children.values()):
        return True
    if has_many_rows and kind.looks_up and (kind is RunEnd or _is_slow(children[kind.looks_up])):
        return True
    return any(_may_be_cut(child, has_many_rows) for child in children.values())


def _is_slow(outline: Outline) -> bool:
    return any(kind.is_slow_at_random for kind in outline.kinds)


@dataclass
class _Cutter:
    # This is not a closure, because a recursive closure is a reference cycle. That would hold
    # device memory until the garbage collector ran.
    per_encoding: bool
    has_many_rows: bool
    decode_first: Callable[[Node], Node]
    room: int  # the bytes of shared memory that are still free

    def below(self, node: Node, is_aligned: bool) -> Node:
        if isinstance(node, Deferred):
            return self.decode_first(node)
        if not (self.per_encoding or _may_be_cut(node.outline, self.has_many_rows)):
            return node
        staged = StagedRuns.instead_of(node) if is_aligned and self.room > 0 else None
        if staged and staged.shared_bytes <= self.room:
            node, self.room = staged, self.room - staged.shared_bytes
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
    is_slow = values.dtype.width > 0 and _is_slow(values.outline)
    return is_slow and _ROWS_PER_VALUE * total(values.length) <= total(parent.length)
