"""One value for every row."""

from __future__ import annotations

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import Node, each
from tailrace.kernels.runtime.device import Ints


class Constant(Node):
    """One value for every row of a chunk. Its fields are a validity flag and the value's words."""

    is_total = True

    @classmethod
    def of(cls, dtype: DType, length: Ints, value: int) -> Node:
        return cls(dtype, length, [each(1, length), each(value, length)])
