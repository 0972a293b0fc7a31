"""The table with which kernels print and read floats. It travels as an instruction's detail."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

_EXPONENTS = range(-343, 325)  # the first is `PowersOfTen::LEAST`


@functools.cache
def powers_of_ten() -> bytes:
    """Returns the leading 128 bits of each power, rounded up."""
    leading = (
        math.ceil(Fraction(10) ** k * Fraction(2) ** (127 - math.floor(k * math.log2(10))))
        for k in _EXPONENTS
    )
    return b"".join(bits.to_bytes(16, "little") for bits in leading)
