"""Strings and binary whose bytes the file holds as they are."""

from __future__ import annotations

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node, each
from tailrace.kernels.decode.nodes.literals import FieldValues
from tailrace.kernels.decode.nodes.selecting import masked
from tailrace.kernels.decode.nodes.strings import VarBin
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded


def parse_varbin(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.BYTES)
    spans = VarBin.of(encoded.buffer(0), encoded.buffer_size(0), encoded.integers(0, 1, length + 1))
    return masked(spans, encoded.validity(1, length))


class VarBinView(Node):
    """Strings as Arrow's 16-byte views, which hold a short string or point into a buffer."""

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BYTES)
        last = encoded.buffer_count - 1
        views = encoded.buffer(last, 16 * length, alignment=4)
        table = [get(k) for k in range(last) for get in (encoded.buffer, encoded.buffer_size)]
        buffers = FieldValues(dtypes.integer(8), each(len(table), length), table)
        return masked(cls(dtype, length, [views], buffers=buffers), encoded.validity(0, length))
