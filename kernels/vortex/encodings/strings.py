"""Strings and binary: spans of bytes that the file holds as they are."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.literals import Literal
from tailrace.kernels.vortex.encodings.node import Node
from tailrace.kernels.vortex.encodings.selecting import masked
from tailrace.kernels.vortex.encodings.tokens import TokenText


class VarBin(Node):
    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BYTES)
        spans = cls.of(
            encoded.buffer(0), encoded.buffer_size(0), encoded.integers(0, 1, length + 1)
        )
        return masked(spans, encoded.validity(1, length))

    @classmethod
    def of(cls, data: Ints, size: Ints, offsets: Node) -> Node:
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


def lengths_of(strings_or_ranges: Node) -> Node:
    if isinstance(strings_or_ranges, TokenText):
        return strings_or_ranges.children["lengths"]
    return SpanLength(dtypes.U32, strings_or_ranges.length, spans=strings_or_ranges)
