"""Arrays that store their values as they are."""

from __future__ import annotations

from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.plain import Bits, ByteBool, Nulls, Plain
from tailrace.kernels.decode.nodes.selecting import (
    masked,
)
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded


def parse_primitive(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT)
    return stored_values(encoded, dtype, length)


def stored_values(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    values = encoded.buffer(0, length * dtype.width, min(dtype.width, 8))
    return masked(Plain(dtype, length, [values]), encoded.validity(0, length))


def parse_bool(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.BOOL)
    offset = encoded.metadata.count(1, most=7)
    bits = encoded.buffer(0, (offset + length + 7) // 8)
    return masked(Bits.at(bits, offset, length), encoded.validity(0, length))


def parse_byte_bool(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.BOOL)
    return masked(ByteBool(dtype, length, [encoded.buffer(0, length)]), encoded.validity(0, length))


def parse_wrapper(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    """An extension or a map is parsed as its one child, since our types describe the storage."""
    encoded.expect_children(1)
    return encoded.child(0, dtype, length)


def parse_null(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.NULL)
    return Nulls(dtype, length)
