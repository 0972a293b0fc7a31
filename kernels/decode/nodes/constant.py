"""One value for every row."""

from __future__ import annotations

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import Node, each
from tailrace.kernels.runtime.device import Ints


class Constant(Node):
    """Its fields say whether the value is valid, and then hold its words."""

    is_total = True

    @classmethod
    def of(cls, dtype: DType, length: Ints, value: int) -> Node:
        return cls(dtype, length, [each(1, length), each(value, length)])
