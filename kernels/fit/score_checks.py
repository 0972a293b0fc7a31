"""Checks of calibration's assumptions about the score. Each returns a warning's text, or ""."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import chdtri, ndtr

from tailrace.kernels.errors import DataError
from tailrace.kernels.fit.diagnosis import listed
from tailrace.kernels.fit.grid import Histogram
from tailrace.kernels.fit.parameters import Parameters
from tailrace.kernels.fit.point import Floats
from tailrace.kernels.fit.survey import SCORE_EDGES, Moments

REMEDY = 'standardise it, or use score_distribution="empirical"'
# Below this standard deviation the slope is so steep that a fit crawls, to no useful end.
_LEAST_DEVIATION = 0.05
# The score is far from normal if its distribution function differs by more than this, and by more
# than it would in one sample of a thousand (Kolmogorov's bound).
_LEAST_DISTANCE, _CHANCE_DISTANCE = 0.02, 1.95
# A covariate matters from this correlation on, and a level from this many standard deviations.
_LEAST_CORRELATION, _LEAST_SHIFT = 0.05, 0.1
_FALSE_ALARMS = 1e-4  # the share of sound fits that may get a warning
_GRID_ERROR = 0.005  # as a share of the risk, or of its complement


def doubt_of_normality(name: str, moments: Moments, mean: float, deviation: float) -> str:
    if deviation < _LEAST_DEVIATION:
        raise DataError(
            f"the score {name!r} is taken to be N(0, 1), but its standard deviation is only "
            f"{deviation:.3g}; {REMEDY}"
        )
    below = np.cumsum(moments.of("histogram", name))[:-1] / moments.of("weight")[0]
    distance = abs(below - ndtr(SCORE_EDGES)).max()
    if distance <= max(_LEAST_DISTANCE, _CHANCE_DISTANCE / math.sqrt(moments.effective_rows)):
        return ""
    return (
        f"the score {name!r} is far from N(0, 1): its mean is {mean:.3g}, its standard deviation "
        f"{deviation:.3g}, and its distribution function differs by up to {distance:.3f}. The "
        f"marginal risks will be off; {REMEDY}"
    )


def doubt_of_independence(parameters: Parameters, products: Floats, rows: float) -> str:
    """Tests the score against each covariate.

    `products` has the weighted sums of products of 1, the covariates' columns and the score.
    """
    tests = list(_dependences(parameters, products / products[0, 0]))
    found = [
        words
        for words, matters, explained, freedom in tests
        if matters and rows * explained > chdtri(freedom, _FALSE_ALARMS / len(tests))
    ]
    if not found:
        return ""
    return (
        f"the mean of the score {parameters.structure.score!r} depends on {listed(found)}. The "
        "model gives it one distribution for all rows, so the marginal block and the marginal "
        "risks will be off; regress the score on the covariates, and fit its standardised residual"
    )


def doubt_of_grid(name: str, fine: Histogram, grid: Histogram, a: float, b: float) -> str:
    """Compares the grid's mean risks with the fine histogram's, around a typical row's a and b."""
    sides, intercepts = np.array([1, -1])[:, None, None], a + np.array([[-1], [0], [1]])
    exact, rough = (ndtr(sides * (intercepts + b * h.scores)) @ h.shares for h in (fine, grid))
    error = (abs(rough - exact) / exact.clip(1e-300)).max()
    if error <= _GRID_ERROR:
        return ""
    return (
        f"the grid of the score {name!r} is too coarse for its slope, so marginal risks will be "
        f"off by about {error:.1%}; transform the score, or leave out its outliers"
    )


def _dependences(parameters: Parameters, means: Floats) -> Iterator[tuple[str, bool, float, int]]:
    """Yields a test for each covariate or level.

    Each has its wording, whether it is large enough to matter, its share of the score's variance,
    and its degrees of freedom.
    """
    covariance = means - np.outer(means[0], means[0])
    if not covariance[-1, -1] > 0:
        return
    with_score = covariance[-1] / math.sqrt(covariance[-1, -1])
    for group in parameters.groups[1:-1]:
        assert group.term
        name, places, own = group.term.column, group.places, with_score[group.places]
        if group.term.kind == "category":
            shares, sums = (
                np.append(1 - means[0, places].sum(), means[0, places]),
                [-own.sum(), *own],
            )
            for level, share, total in zip(group.term.levels, shares, sums, strict=True):
                if 0 < share < 1:
                    shift = total / (share * (1 - share))  # from the other levels' mean
                    words = f"{name!r} ({shift:+.2f} standard deviations at {level!r})"
                    yield words, abs(shift) > _LEAST_SHIFT, shift * total, 1
        else:
            explained = own @ np.linalg.lstsq(covariance[places, places], own, rcond=1e-10)[0]
            correlation = math.sqrt(max(explained, 0))
            words = f"{name!r} (correlation {correlation:.2f})"
            yield words, correlation > _LEAST_CORRELATION, explained, group.size
