"""Structs and lists."""

from __future__ import annotations

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node, each
from tailrace.kernels.decode.nodes.nested import FixedList, List, ListView, Struct
from tailrace.kernels.decode.nodes.strings import Slices, VarBin
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded


def parse_struct(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.STRUCT)
    validity = encoded.validity(len(dtype.children), length, first=True)
    fields = enumerate(dtype.children, validity is not None)
    return Struct(dtype, length, [encoded.child(k, kind, length) for k, kind in fields], validity)


def parse_fixed_list(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.FIXED_LIST)
    elements = encoded.child(0, dtype.children[0], length * dtype.list_size)
    return FixedList(dtype, length, [elements], encoded.validity(1, length))


def parse_list(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.LIST)
    elements = encoded.child(0, dtype.children[0], encoded.metadata.count(1))
    ranges = VarBin.of(each(0, length), elements.length, encoded.integers(1, 2, length + 1))
    return List(dtype, length, [elements], encoded.validity(2, length), ranges)


def parse_list_view(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.LIST)
    elements = encoded.child(0, dtype.children[0], encoded.metadata.count(1))
    offsets, sizes = encoded.integers(1, 2, length), encoded.integers(2, 3, length)
    ranges = Slices(
        dtypes.BINARY, length, [each(0, length), elements.length], offsets=offsets, sizes=sizes
    )
    return ListView(dtype, length, [elements], encoded.validity(3, length), ranges)
