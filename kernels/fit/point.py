"""A model at some values of its coefficients, as the plain tables that workers evaluate.

Workers know only *raw* parameters: a column of the design for each B-spline of a smooth term, and
then each spline's own B-splines. The driver applies the constraints to their sums.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.fit.limits import Total
from tailrace.kernels.moments.model.splines import Spline

Floats: TypeAlias = NDArray[np.float64]

# The columns of `Point.terms`, as in `Term` of `point.cuh`.
KIND, IS_SLOPE, COLUMN, WIDTH, CENTRE, SCALE, FIRST_PIECE = range(7)
# The columns of `Point.bases`, as in `BasisPiece`. Four B-splines, from number FIRST on, can be
# other than 0 up to UPPER. Each is a cubic in x - ORIGIN, with its lowest power first.
UPPER, ORIGIN, FIRST, CUBICS = range(4)
PIECE_COLUMNS = CUBICS + 16


class Point(NamedTuple):
    """The model at one point of its parameter space. `point.cuh` has the same for the kernel."""

    terms: Floats  # a row for each term, with the marginal block's first
    coefficients: Floats  # one for each column of the design
    marginal_width: int  # how many of those make q; the rest make b
    warp: Spline
    link: Spline
    warp_width: int  # the warp's number of B-splines: 0, or at least 4
    link_width: int
    bases: Floats  # a row for each piece of `warp`, of `link`, and then of each smooth term
    grid: Floats  # ascending scores with their probabilities; no rows for normal scores
    score_centre: float
    score_scale: float

    @property
    def variables(self) -> int:
        """How many values a row's loss depends on: q, b and the splines' coefficients."""
        return 2 + self.warp_width + self.link_width

    @property
    def parameters(self) -> int:
        return len(self.coefficients) + self.warp_width + self.link_width

    @property
    def sum_count(self) -> int:
        return Total.FIRST_DERIVATIVE + self.parameters * (self.parameters + 3) // 2
