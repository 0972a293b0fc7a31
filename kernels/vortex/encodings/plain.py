"""Values that are stored as they are, in the file or in a column that is already decoded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tailrace.kernels.vortex.container import dtypes
from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.node import Deferred, Node, Plan
from tailrace.kernels.vortex.encodings.selecting import masked, sliced

if TYPE_CHECKING:
    from tailrace.kernels.vortex.decode.decoder import Decoder


class Plain(Node):
    is_total = True
    prefetches = True

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER, Kind.FLOAT)
        return cls.stored(encoded, dtype, length)

    @classmethod
    def stored(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        values = encoded.buffer(0, length * dtype.width, min(dtype.width, 8))
        return masked(cls(dtype, length, [values]), encoded.validity(0, length))


class Bits(Node):
    prefetches = True

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BOOL)
        offset = encoded.metadata.count(1, most=7)
        bits = encoded.buffer(0, (offset + length + 7) // 8)
        return masked(cls.at(bits, offset, length), encoded.validity(0, length))

    @classmethod
    def at(cls, address: Ints, offset: Ints, length: Ints) -> Node:
        return sliced(cls(dtypes.BOOL, length, [address]), offset, length)


class ByteBool(Node):
    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.BOOL)
        return masked(cls(dtype, length, [encoded.buffer(0, length)]), encoded.validity(0, length))


class Wrapper(Node):
    """An extension or a map: our types already stand for their storage."""

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect_children(1)
        return encoded.child(0, dtype, length)


class Nulls(Node):
    """Needs no kernel: a column of the null type has no buffers."""

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.NULL)
        return cls(dtype, length)


class Pooled(Deferred):
    """For each chunk, a stretch of another column: the values of a dictionary layout."""

    def __init__(self, pool: Plan, start: Ints, length: Ints) -> None:
        super().__init__(pool.dtype, length)
        self.pool = pool
        self.start = start

    def resolve(self, decoder: Decoder) -> Node:
        return decoder.pooled(self.pool, self.start, self.length)
