"""FSST and OnPair: strings whose bytes are tokens of a dictionary, to be joined."""

from __future__ import annotations

from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.tokens import Tokens, TokenText
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Unsupported
from tailrace.kernels.vortex.encodings.encoded import Encoded

# A token's place has 24 bits. The format's 65,536 tokens need a sixteenth of this.
_MAX_DICTIONARY_BYTES = (1 << 24) - 4


class Fsst(Tokens):
    """FSST's codes: each byte names a symbol of up to 8 bytes, or escapes the byte after it."""

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BYTES)
        symbol_count = encoded.buffer_size(1)
        table = [encoded.buffer(0, 8 * symbol_count), encoded.buffer(1), symbol_count]
        if encoded.buffer_count == 2:  # early writers kept the codes in a child
            encoded.expect_children(2)
            holder = encoded.raw_child(0)
            if holder.name != "vortex.varbin":
                raise Unsupported(encoded.name, f"its codes are stored as {holder.name}")
            buffer, lengths = 0, encoded.integers(1, 1, length)
            offsets, validity = holder.integers(0, 1, length + 1), holder.validity(1, length)
        else:
            holder, buffer, lengths = encoded, 2, encoded.integers(0, 1, length)
            offsets, validity = encoded.integers(1, 2, length + 1), encoded.validity(2, length)
        code_count = holder.buffer_size(buffer)
        encoded.require(code_count <= MAX_CHUNK_VALUES, f"has over {MAX_CHUNK_VALUES:,} codes")
        tokens = cls(dtype, code_count, [holder.buffer(buffer), *table], offsets=offsets)
        return TokenText.of(tokens, lengths, validity)

    def within(self, shared_bytes: int) -> tuple[Node, int]:
        # For each byte, two tokens, a symbol and the byte itself; and a word to be ignored.
        return self, 256 * (2 * 4 + 8 + 1) + 4


class OnPair(Tokens):
    """OnPair's codes: each names one of up to 65,536 tokens, which have up to 16 bytes."""

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BYTES)
        token_count, code_count = encoded.side_count(3, length), encoded.metadata.count(4)
        size = encoded.buffer_size(0)
        if encoded.same(size > _MAX_DICTIONARY_BYTES):
            raise Unsupported(encoded.name, "its dictionary has more than 16 MiB")
        tokens = cls(
            dtype,
            code_count,
            [encoded.buffer(0), size],
            [False],
            offsets=encoded.integers(2, 7, length + 1),
            codes=encoded.integers(1, 6, code_count),
            bounds=encoded.integers(0, 5, token_count + 1),
        )
        return TokenText.of(tokens, encoded.integers(3, 1, length), encoded.validity(4, length))

    def within(self, shared_bytes: int) -> tuple[Node, int]:
        _, size = self.fields
        needed = int((4 * self.children["bounds"].length + size).max()) + 16
        if needed > shared_bytes:
            return self, 0
        node = self.replacing({})
        node.flags = (True,)
        return node, needed
