"""Values that are stored as they are, in the file or in a column that is already decoded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.node import ColumnPlan, Deferred, Node
from tailrace.kernels.decode.nodes.selecting import sliced
from tailrace.kernels.runtime.device import Ints

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder


class Plain(Node):
    """Values of a fixed width, one after another. Its field is their address."""

    is_total = True
    prefetches = True


class Bits(Node):
    """Truth values of a bit each."""

    prefetches = True

    @classmethod
    def at(cls, address: Ints, offset: Ints, length: Ints) -> Node:
        return sliced(cls(dtypes.BOOL, length, [address]), offset, length)


class ByteBool(Node):
    """Truth values of a byte each."""


class Nulls(Node):
    """A column of the null type. It has no buffers, and so needs no kernel."""


class Pooled(Deferred):
    """The values of a dictionary that chunks share. Each chunk has a range of the plan `pool`."""

    def __init__(self, pool: ColumnPlan, start: Ints, length: Ints) -> None:
        super().__init__(pool.dtype, length)
        self.pool = pool
        self.start = start

    def resolve(self, decoder: Decoder) -> Node:
        return decoder.pooled(self.pool, self.start, self.length)
