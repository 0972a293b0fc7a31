"""The grid of scores that calibration averages over, when they are not taken to be normal.

1. Workers count the scores in fine bins, whose width goes by their distance from the median. So
   no outlier or heavy tail makes the bins of the other scores any wider.
2. The driver merges neighbouring bins, first those whose merging loses the least.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tailrace.kernels.columns.table import Table
from tailrace.kernels.fit.columns import arrays_of
from tailrace.kernels.fit.limits import GRID_NODES, Place
from tailrace.kernels.fit.point import Floats
from tailrace.kernels.fit.sums import summed
from tailrace.kernels.fit.survey import Moments, scaled_weights

# A distance's bin is its float's exponent and the first bits of its fraction.
_OCTAVES, _KEPT_BITS = 32, 7
_CUT_BITS, _NEAREST = 52 - _KEPT_BITS, 2.0**-_OCTAVES
_FIRST_BIN = int(np.float64(_NEAREST).view(np.int64)) >> _CUT_BITS
_SIDE = (_OCTAVES << _KEPT_BITS) + 1  # bins on each side of the centre
_MOST_VISITS, _HEAVY_SHARE = 3, 0.02


class Histogram(NamedTuple):
    """Bins in ascending order, each at the mean of its scores."""

    scores: Floats
    shares: Floats

    @property
    def median(self) -> float:
        return _median(self.scores, self.shares)

    @property
    def spread(self) -> float:
        """The median distance from the median, of the scores that are not at it."""
        distances = abs(self.scores - self.median)
        is_away = distances > 0
        return _median(distances[is_away], self.shares[is_away]) if is_away.any() else 1.0

    def merged(self) -> Histogram:
        """Returns the histogram merged into at most GRID_NODES bins."""
        (scores, shares), median, scale = self, self.median, 3 * self.spread
        while (excess := len(scores) - GRID_NODES) > 0:
            # Far out the risk levels off, so gaps count less there. The root favours the thin
            # bins of the tails, on which rare outcomes depend.
            gaps = np.diff(np.arcsinh((scores - median) / scale))
            losses = gaps**2 * np.sqrt(shares[1:] * shares[:-1] / (shares[1:] + shares[:-1]))
            ranks = np.pad(losses.argsort(kind="stable").argsort(), 1, constant_values=len(scores))
            # No bin is merged with both its neighbours at once.
            merges = ranks[1:-1] < np.minimum(ranks[:-2], ranks[2:]).clip(max=1 + excess // 4)
            starts = np.flatnonzero(np.append(True, ~merges))
            sums, shares = (np.add.reduceat(own, starts) for own in (scores * shares, shares))
            scores = sums / shares
        return Histogram(scores, shares)


def fine_histogram(
    visit: Callable[[Any], Moments], ends: tuple[float, float], mean: float, weight_scale: float
) -> Histogram:
    """Counts the scores in fine bins around a centre. `ends` are the least and the greatest.

    The first centre is their mean. If that is too far from the median, it counts again from there.
    """
    centre, bins = mean, np.arange(2 * _SIDE)
    steps = _FIRST_BIN + np.where(bins < _SIDE, _SIDE - 1 - bins, bins - _SIDE)
    inner, outer = ((own << _CUT_BITS).view(np.float64) for own in (steps, steps + 1))
    for _ in range(_MOST_VISITS):
        reach = max(abs(end - centre) for end in ends)
        sums = visit(functools.partial(_count, centre, reach, weight_scale))
        weights = sums.of("weight")
        used = weights > 0
        within = sums.of("within")[used] / weights[used]
        distances = inner[used] - _NEAREST + within * (outer - inner)[used]
        scores = centre + np.where(bins[used] < _SIDE, -reach, reach) * distances
        found = Histogram(scores, weights[used] / math.fsum(weights))
        # A heavy bin may be many scores that only a nearer centre tells apart.
        if abs(found.median - centre) <= found.spread and found.shares.max() < _HEAVY_SHARE:
            break
        centre = found.median
    return found


def _count(
    centre: float, reach: float, weight_scale: float, table: Table
) -> tuple[Table, Moments | None]:
    if not len(table):
        return table, None
    xp, weight = arrays_of(table), scaled_weights(table, weight_scale)
    away = (table[str(Place.SCORE.value)].tensor() - centre) / reach
    bits = (abs(away) + _NEAREST).view(np.int64)
    steps = (bits >> _CUT_BITS) - _FIRST_BIN
    bins = xp.where(away < 0, _SIDE - 1 - steps, _SIDE + steps)
    within = (bits & ((1 << _CUT_BITS) - 1)) * 2.0**-_CUT_BITS
    terms = {("weight",): weight, ("within",): weight * within}
    return table, Moments({key: summed(xp, own, bins, 2 * _SIDE) for key, own in terms.items()})


def _median(values: Floats, shares: Floats) -> float:
    order = values.argsort(kind="stable")
    below = shares[order].cumsum()
    return float(values[order[below.searchsorted(below[-1] / 2)]])
