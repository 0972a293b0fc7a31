"""Strings and binary: spans of bytes that the file holds as they are."""

from __future__ import annotations

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.records import WithRecords
from tailrace.kernels.decode.nodes.tokens import TokenText
from tailrace.kernels.runtime.device import Ints


class VarBin(Node):
    """Spans that lie end to end, given by their offsets as in Arrow."""

    @classmethod
    def of(cls, data: Ints, size: Ints, offsets: Node) -> Node:
        return cls(dtypes.BINARY, offsets.length - 1, [data, size], offsets=offsets)


class Slices(Node):
    """Spans in any order, each given by an offset and a size."""

    row_aligned = ("offsets", "sizes")


class SpanLength(Node):
    """The lengths of the strings or list ranges that its child `spans` gives."""

    row_aligned = ("spans",)


def lengths_of(strings_or_ranges: Node) -> Node:
    """The node that the first pass reads to count these strings or lists."""
    if isinstance(strings_or_ranges, TokenText):
        return strings_or_ranges.children["lengths"]
    if isinstance(strings_or_ranges, WithRecords):  # its writer finds them in the records
        return strings_or_ranges
    return SpanLength(dtypes.U32, strings_or_ranges.length, spans=strings_or_ranges)
