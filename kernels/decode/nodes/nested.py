"""Structs and lists. They have no device functions: `decode/nested.py` takes them apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node, each
from tailrace.kernels.decode.nodes.literals import Literal
from tailrace.kernels.decode.nodes.plain import Nulls
from tailrace.kernels.decode.nodes.strings import VarBin
from tailrace.kernels.runtime.device import Ints


class Nested(Node):
    """A struct or a list. It has one of `parts` for each child of its type.

    A list also has `ranges`, which say which elements of its one part each row has.
    """

    def __init__(
        self,
        dtype: DType,
        length: Ints,
        parts: Sequence[Node],
        validity: Node | None,
        ranges: Node | None = None,
    ) -> None:
        super().__init__(dtype, length)
        self.parts = parts
        self.validity = validity
        self.ranges = ranges


class Struct(Nested):
    """Structs, with a part for each field."""


class FixedList(Nested):
    """Lists that all have the same number of elements."""


class List(Nested):
    """Lists whose ranges lie end to end."""


class ListView(Nested):
    """Lists whose ranges may overlap, and be in any order."""


def from_host(dtype: DType, chunks: Sequence[pa.Array]) -> Node:
    """A node over PyArrow arrays, one per chunk, whose buffers are laid out as `dtype`'s are."""
    arrays = [getattr(chunk, "storage", chunk) for chunk in chunks]
    length = np.array([len(array) for array in arrays])
    if dtype.kind is Kind.NULL:
        return Nulls(dtype, length)
    if not dtype.is_nested:
        return Literal(dtype, arrays)
    validity = None
    if any(array.null_count for array in arrays):
        validity = Literal(dtypes.BOOL, [array.is_valid() for array in arrays])
    if dtype.kind is Kind.STRUCT:
        fields = enumerate(dtype.children)
        parts = [from_host(kind, [array.field(k) for array in arrays]) for k, kind in fields]
        return Struct(dtype, length, parts, validity)
    if dtype.kind is Kind.FIXED_LIST:
        size = dtype.list_size
        items = [
            _fixed_items(array).slice(array.offset * size, len(array) * size) for array in arrays
        ]
        return FixedList(dtype, length, [from_host(dtype.children[0], items)], validity)
    bounds = [array.offsets.to_numpy().astype(np.int64) for array in arrays]
    items = [a.values.slice(b[0], b[-1] - b[0]) for a, b in zip(arrays, bounds, strict=True)]
    elements = from_host(dtype.children[0], items)
    ranges = VarBin.of(
        each(0, length), elements.length, Literal.of_words([b - b[0] for b in bounds])
    )
    return List(dtype, length, [elements], validity, ranges)


def _fixed_items(array: pa.Array) -> pa.Array:
    if pa.types.is_fixed_size_binary(array.type):  # a UUID
        return pa.array(np.frombuffer(array.buffers()[1] or b"", np.uint8))
    return array.values
