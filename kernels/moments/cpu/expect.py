"""The expectation of a polynomial over each cell, from the cell's moments."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.moments.rule import OVER_TWO_PI

_BATCH = 1 << 12


def expect(moments: NDArray[np.float64], coefficients: NDArray[Any]) -> NDArray[np.float64]:
    """Adds the terms in the kernel's order, so that the same moments give the same bits."""
    polynomials = np.broadcast_to(coefficients, (len(moments), coefficients.shape[-1]))
    result = np.zeros(len(moments))
    with np.errstate(all="ignore"):
        for start in range(0, len(moments), _BATCH):
            rows = slice(start, start + _BATCH)
            for degree, terms in enumerate(polynomials[rows].T):
                result[rows] += moments[rows, degree] * terms
    return result * OVER_TWO_PI
