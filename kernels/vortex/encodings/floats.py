"""ALP, for floats that were decimals, and ALP-RD, for those that were not."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import Node
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import holds
from tailrace.kernels.vortex.encodings.encoded import Encoded
from tailrace.kernels.vortex.encodings.integers import BitPacked
from tailrace.kernels.vortex.encodings.selecting import patched

_MAX_EXPONENT = {4: 10, 8: 18}
_TINY_DICT_SIZE = 8
# For each size of dictionary, this has the widest codes that cannot lie outside it.
_CODE_BITS = [size.bit_length() - 1 for size in range(_TINY_DICT_SIZE + 1)]


def _power_bits(width: int, sign: str) -> list[int]:
    """The bits of the floats nearest to the powers of ten."""
    powers = [float(f"1e{sign}{k}") for k in range(_MAX_EXPONENT[width] + 1)]
    return list(map(int, np.array(powers, f"f{width}").view(f"i{width}")))


_UP = {width: _power_bits(width, "+") for width in _MAX_EXPONENT}
_DOWN = {width: _power_bits(width, "-") for width in _MAX_EXPONENT}


def _expect_wide_float(encoded: Encoded, dtype: DType) -> None:
    encoded.require_type(dtype, dtype.kind is Kind.FLOAT and dtype.width > 2)


class Alp(Node):
    """Floats stored as integer `digits`. Its fields are two powers of ten that scale them back."""

    row_aligned = ("digits",)

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        _expect_wide_float(encoded, dtype)
        down, up = (encoded.metadata.count(tag, _MAX_EXPONENT[dtype.width]) for tag in (1, 2))
        digits = encoded.child(0, dtypes.integer(dtype.width, signed=True), length)
        factors = [encoded.look_up(_UP[dtype.width], up), encoded.look_up(_DOWN[dtype.width], down)]
        node, children = patched(cls(dtype, length, factors, digits=digits), encoded, 3, 1)
        encoded.expect_children(children)
        return node


class TinyDict(Node):
    """ALP-RD's dictionary of up to eight 16-bit entries, which travels in the node's fields."""

    row_aligned = ("codes",)


class AlpRd(Node):
    """Floats split in two: `left` has the high bits, from a dictionary, and `right` the rest."""

    row_aligned = ("left", "right")

    @classmethod
    def parse(cls, encoded: Encoded, dtype: DType, length: Ints) -> Node:
        _expect_wide_float(encoded, dtype)
        right_width = encoded.metadata.count(1, most=8 * dtype.width - 1)
        size = encoded.metadata.count(2, most=_TINY_DICT_SIZE)
        low, high = _tiny_dictionaries(encoded, size)
        codes = encoded.integers(0, 4, length)
        code_bits = encoded.look_up(_CODE_BITS, size)
        is_full = isinstance(codes, BitPacked) and bool(holds(codes.width <= code_bits))
        lookup = TinyDict(codes.dtype, length, [size, low, high], [is_full], codes=codes)
        left, children = patched(lookup, encoded, 5, 2)
        encoded.expect_children(children)
        right = encoded.child(1, dtypes.integer(dtype.width), length)
        return cls(dtype, length, [right_width], left=left, right=right)


def _tiny_dictionaries(encoded: Encoded, size: Ints) -> tuple[Ints, Ints]:
    """A word with the low bytes of each chunk's entries, and one with their high bytes."""
    low = high = size * 0
    for index in range(_TINY_DICT_SIZE):
        entry = encoded.metadata.item(3, index) * (size > index)
        encoded.require(entry >> 16 == 0, "has a bad dictionary")
        low, high = low | (entry & 255) * (1 << 8 * index), high | (entry >> 8) * (1 << 8 * index)
    return low, high
