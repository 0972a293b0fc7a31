"""Integer encodings."""

from __future__ import annotations

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.integers import Sequence
from tailrace.kernels.decode.nodes.selecting import masked, sliced
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import holds
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.scalars import integer_bits
from tailrace.kernels.vortex.encodings.selecting import patched

_BLOCK_VALUES = 1024


class BitPacked(Node):
    """Integers of `width` bits each, in FastLanes' interleaved blocks of 1,024 values."""

    is_slow_at_random = True
    is_total = True
    prefetches = True

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER)
        metadata = encoded.metadata
        width, offset = metadata.count(1, 8 * dtype.width), metadata.count(2, _BLOCK_VALUES - 1)
        blocks = (offset + length + (_BLOCK_VALUES - 1)) // _BLOCK_VALUES
        words = encoded.buffer(0, blocks * width * (_BLOCK_VALUES // 8), dtype.width)
        is_narrow = dtype.width == 8 and bool(holds(width <= 32))
        unpacked = sliced(cls(dtype, length, [words, width], [is_narrow]), offset, length)
        node, children = patched(unpacked, encoded, 3, 0)
        return masked(node, encoded.validity(children, length))

    @property
    def width(self) -> Ints:
        return self.fields[1]


class FrameOfReference(Node):
    """Integers stored as `offsets` from one reference value for each chunk."""

    row_aligned = ("offsets",)
    is_total = True

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER)
        encoded.expect_children(1)
        offsets = encoded.child(0, dtype, length)
        return cls(dtype, length, [integer_bits(encoded.metadata)], offsets=offsets)


class ZigZag(Node):
    """Signed integers folded into unsigned ones, with the sign in the lowest bit."""

    row_aligned = ("folded",)
    is_total = True

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER)
        encoded.expect_children(1)
        return cls(dtype, length, folded=encoded.child(0, dtypes.integer(dtype.width), length))


class Delta(Node):
    """Integers stored as differences, which FastLanes sums along the lanes of each block."""

    prepares = "enter_tile"

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.INTEGER)
        count = encoded.side_count(1, length)
        offset = encoded.metadata.count(2, most=_BLOCK_VALUES - 1)
        whole_blocks = (count % _BLOCK_VALUES == 0) & (offset + length <= count)
        encoded.require(whole_blocks, "has fewer deltas than values")
        encoded.expect_children(2 + encoded.same(encoded.metadata.count(3, most=1)))
        bases = encoded.child(0, dtype, count // (8 * dtype.width))
        deltas = encoded.child(1, dtype, count)
        encoded.require(not deltas.may_be_null, "has null deltas, a form that no release reads")
        node = cls(dtype, length, [offset], bases=bases, deltas=deltas)
        return masked(node, encoded.validity(2, length))

    @property
    def shared_bytes(self) -> int:
        return 2080 * self.dtype.width


def parse_sequence(encoded: Encoded, dtype: DType, length: Ints) -> Node:
    encoded.expect(dtype, Kind.INTEGER)
    return Sequence(dtype, length, [integer_bits(encoded.metadata.message(tag)) for tag in (1, 2)])
