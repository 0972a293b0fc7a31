"""One value for every row, or for all but a few."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.encodings import scalars
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.nested import from_host
from tailrace.kernels.vortex.encodings.node import Node, each, starts_of
from tailrace.kernels.vortex.encodings.plain import Nulls
from tailrace.kernels.vortex.encodings.selecting import Dict, Patched


class Constant(Node):
    is_total = True

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        if dtype.kind is Kind.NULL:
            return Nulls(dtype, length)
        values = encoded.buffer_messages(0)
        if dtype.is_nested:
            return cls.repeating(values.encoded(), dtype, length)
        if dtype.kind is Kind.BYTES:
            starts, sizes = scalars.byte_ranges(values)
            words = [encoded.buffer(0) + starts - starts_of(encoded.buffer_size(0)), sizes]
        else:
            words = scalars.words(values, dtype)
        node = cls(dtype, length, [(~values.has(scalars.NULL)).astype(np.int64), *words])
        node.makes_nulls = values.any_has(scalars.NULL)
        return node

    @classmethod
    def of(cls, dtype: DType, length: Ints, value: int) -> Node:
        return cls(dtype, length, [each(1, length), each(value, length)])

    @classmethod
    def repeating(cls, encoded_scalars: list[bytes], dtype: DType, length: Ints) -> Node:
        rows = scalars.to_arrow(encoded_scalars, dtype)
        values = from_host(dtype, [rows.slice(k, 1) for k in range(len(rows))])
        return Dict.of(cls.of(dtypes.U32, length, 0), values)


class Sparse(Node):
    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.require(encoded.metadata.each_has(1), "has no patches")
        fill = Constant.parse(encoded, dtype, length)
        return Patched.over(fill, encoded, encoded.metadata.message(1), 0, own_validity=True)
