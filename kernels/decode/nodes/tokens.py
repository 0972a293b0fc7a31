"""Strings whose bytes are tokens of a dictionary, to be joined."""

from __future__ import annotations

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.integers import Resize
from tailrace.kernels.decode.nodes.selecting import masked

MAX_TOKEN_BYTES = 16


class Tokens(Node):
    """The codes and their dictionary, as a format stores them.

    Its `length` counts codes, not rows.
    """

    def within(self, shared_bytes: int) -> tuple[Node, int]:
        """The node for a block with that much shared memory to spare, and the bytes it takes."""
        raise NotImplementedError


class TokenText(Node):
    """Strings that are joined from tokens. Until then no other node can select from them."""

    row_aligned = ("lengths",)
    stands_alone = True

    @classmethod
    def of(cls, tokens: Tokens, lengths: Node, validity: Node | None) -> Node:
        lengths = masked(Resize.to(dtypes.U32, lengths), validity)
        return cls(dtypes.BINARY, lengths.length, lengths=lengths, tokens=tokens)

    @property
    def tokens(self) -> Tokens:
        tokens = self.children["tokens"]
        assert isinstance(tokens, Tokens)
        return tokens
