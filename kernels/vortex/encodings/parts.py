"""Decimals and timestamps, stored as one or several integers."""

from __future__ import annotations

import dataclasses

import pyarrow as pa

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import TICKS_PER_SECOND, DType, Kind
from tailrace.kernels.decode.node import Node, each
from tailrace.kernels.decode.nodes.integers import Resize
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.plain import stored_values
from tailrace.kernels.vortex.recipes.instructions import MISSING

_U64_PTYPE = 3


class Decimal(Node):
    """Decimals stored as plain integers, which may be narrower than their type."""

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.DECIMAL)
        stored = dataclasses.replace(dtype, width=1 << encoded.same(encoded.metadata.count(1, 5)))
        return Resize.to(dtype, stored_values(encoded, stored, length))


class DecimalParts(Node):
    """Decimals stored as a signed `high` part and 64-bit `low` parts."""

    row_aligned = ("high", "low")

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.expect(dtype, Kind.DECIMAL)
        encoded.require(encoded.child_count <= 4, "has more than 256 bits")
        for index in range(max(encoded.child_count, 1)):
            expected = _U64_PTYPE if index < encoded.child_count - 1 else MISSING
            is_wide = encoded.metadata.item(2, index) == expected
            encoded.require(is_wide, "has parts other than 64-bit ones")
        node = Resize.to(dtype, encoded.integers(0, 1, length))
        for index in range(1, encoded.child_count):
            node = cls(
                dtype, length, high=node, low=encoded.child(index, dtypes.integer(8), length)
            )
        return node


class DateTimeParts(Node):
    """Timestamps stored as days, seconds of the day, and ticks within the second."""

    row_aligned = ("days", "seconds", "ticks")

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        encoded.require_type(dtype, pa.types.is_timestamp(dtype.arrow))
        encoded.expect_children(3)
        days, seconds, ticks = (
            Resize.to(dtype, encoded.integers(k, k + 1, length)) for k in range(3)
        )
        per_second = TICKS_PER_SECOND[dtype.arrow.unit]
        return cls(
            dtype, length, [each(per_second, length)], days=days, seconds=seconds, ticks=ticks
        )
