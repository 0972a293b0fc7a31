"""Integers that are counted out, or brought to another width."""

from __future__ import annotations

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import Node


class Sequence(Node):
    """An arithmetic sequence. Its fields are the first value and the step."""

    is_total = True


class Resize(Node):
    """The integers of its child `values`, cut or extended to this node's width."""

    row_aligned = ("values",)

    @classmethod
    def to(cls, dtype: DType, values: Node) -> Node:
        if values.dtype.width == dtype.width:
            return values
        return cls(dtype, values.length, (), [values.dtype.signed], values=values)
