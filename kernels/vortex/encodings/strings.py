"""Strings and binary: spans of bytes that the file holds as they are, or tokens to join."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.integers import Resize
from tailrace.kernels.vortex.encodings.literals import Literal
from tailrace.kernels.vortex.encodings.node import Node
from tailrace.kernels.vortex.encodings.selecting import Dict, masked
from tailrace.kernels.vortex.limits import MAX_CHUNK_VALUES, Unsupported

MAX_TOKEN_BYTES = 16


class VarBin(Node):
    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BYTES)
        spans = cls.of(
            encoded.buffer(0), encoded.buffer_size(0), encoded.integers(0, 1, length + 1)
        )
        return masked(spans, encoded.validity(1, length))

    @classmethod
    def of(cls, data: Ints | int, size: Ints | int, offsets: Node) -> Node:
        return cls(dtypes.BINARY, offsets.length - 1, [data, size], offsets=offsets)


class Slices(Node):
    row_aligned = ("offsets", "sizes")


class SpanLength(Node):
    row_aligned = ("spans",)


class VarBinView(Node):
    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BYTES)
        last = encoded.buffer_count - 1
        views = encoded.buffer(last, 16 * length, alignment=4)
        table = [get(k) for k in range(last) for get in (encoded.buffer, encoded.buffer_size)]
        buffers = Literal.of_words(list(np.array(table, np.int64).reshape(-1, len(length)).T))
        return masked(cls(dtype, length, [views], buffers=buffers), encoded.validity(0, length))


class TokenText(Node):
    """Strings whose bytes exist nowhere yet, so no other node can select from them."""

    row_aligned = ("lengths",)

    @classmethod
    def of(cls, tokens: Node, lengths: Node, validity: Node | None) -> Node:
        lengths = masked(Resize.to(dtypes.U32, lengths), validity)
        return cls(dtypes.BINARY, lengths.length, lengths=lengths, tokens=tokens)


def lengths_of(strings_or_ranges: Node) -> Node:
    if isinstance(strings_or_ranges, TokenText):
        return strings_or_ranges.children["lengths"]
    return SpanLength(dtypes.U32, strings_or_ranges.length, spans=strings_or_ranges)


class Fsst(Node):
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


class OnPair(Node):
    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BYTES)
        token_count, code_count = encoded.side_count(3, length), encoded.metadata.count(4)
        bounds = encoded.integers(0, 5, token_count + 1)
        dictionary = VarBin.of(encoded.buffer(0), encoded.buffer_size(0), bounds)
        tokens = Dict.of(encoded.integers(1, 6, code_count), dictionary)
        node = cls(dtype, code_count, offsets=encoded.integers(2, 7, length + 1), tokens=tokens)
        return TokenText.of(node, encoded.integers(3, 1, length), encoded.validity(4, length))
