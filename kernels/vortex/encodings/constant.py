"""One value for every row, or for all but a few."""

from __future__ import annotations

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.constant import Constant
from tailrace.kernels.decode.nodes.nested import from_host
from tailrace.kernels.decode.nodes.plain import Nulls
from tailrace.kernels.decode.nodes.selecting import Dict
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.encodings import scalars
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.selecting import with_patches


def parse_constant(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    if dtype.kind is Kind.NULL:
        return Nulls(dtype, length)
    values = encoded.buffer_messages(0)
    if dtype.is_nested:
        return _repeating(values.as_bytes(), dtype, length)
    if dtype.kind is Kind.BYTES:
        starts, sizes = scalars.byte_ranges(values)
        words = [encoded.buffer(0) + (starts - values.place) * (sizes > 0), sizes]
    else:
        words = scalars.words(values, dtype)
    node = Constant(dtype, length, [1 - values.has(scalars.NULL), *words])
    node.makes_nulls = values.any_has(scalars.NULL)
    return node


def parse_sparse(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.require(encoded.metadata.has(1), "has no patches")
    fill = parse_constant(encoded, dtype, length)
    return with_patches(fill, encoded, encoded.metadata.message(1), 0, own_validity=True)


def _repeating(encoded_scalars: list[bytes], dtype: DType, length: Ints) -> Node:
    rows = scalars.to_arrow(encoded_scalars, dtype)
    values = from_host(dtype, [rows.slice(k, 1) for k in range(len(rows))])
    return Dict.of(Constant.of(dtypes.U32, length, 0), values)
