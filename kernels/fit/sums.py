"""Sums over rows as integers, so that no order or grouping of the rows changes a bit of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.fit.limits import COARSE_BITS, FINE_BITS
from tailrace.kernels.fit.point import Floats

# With two digits of this size, float64 adds 2^33 rows exactly.
_DIGIT_BITS = 20


class ExactSums(NamedTuple):
    """Several sums in fixed point, which can be merged in any order."""

    units: NDArray[np.object_]  # Python's integers, which count 2^-FINE_BITS

    @classmethod
    def none(cls, count: int) -> ExactSums:
        return cls(np.zeros(count, object))

    @classmethod
    def of(cls, coarse: NDArray[np.int64], fine: NDArray[np.int64]) -> ExactSums:
        return cls((coarse.astype(object) << FINE_BITS - COARSE_BITS) + fine.astype(object))

    def merged(self, other: ExactSums) -> ExactSums:
        return ExactSums(self.units + other.units)

    @property
    def values(self) -> Floats:
        return self.units.astype(np.float64) * 2.0**-FINE_BITS


def summed(xp: Any, terms: Any, bins: Any = None, size: int = 1) -> ExactSums:
    """Sums terms within [-1, 1], each rounded to 2^-40, into one sum or one for each bin.

    `xp` is CuPy or NumPy, whichever holds the arrays.
    """
    scaled = terms * 2.0**_DIGIT_BITS
    first = xp.rint(scaled)
    digits = first, xp.rint((scaled - first) * 2.0**_DIGIT_BITS)
    totals = xp.stack(
        [d.sum(keepdims=True) if bins is None else xp.bincount(bins, d, size) for d in digits]
    )
    high, low = np.array(totals.tolist()).astype(np.int64).astype(object)
    return ExactSums(((high << _DIGIT_BITS) + low) << FINE_BITS - 2 * _DIGIT_BITS)
