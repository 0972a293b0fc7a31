"""What can be wrong with a fit's data, in words that name the cause."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.linalg import solve_triangular

from tailrace.kernels.errors import DataError
from tailrace.kernels.fit.columns import Level
from tailrace.kernels.fit.formula import Covariate, Formula
from tailrace.kernels.fit.limits import MAX_TOTAL_WEIGHT, MIN_TOTAL_WEIGHT, Kind, Total
from tailrace.kernels.fit.parameters import Parameters
from tailrace.kernels.fit.point import Floats
from tailrace.kernels.fit.survey import Moments, Survey
from tailrace.kernels.moments.model.limits import MAX_B, MAX_Q

# A term is collinear if the others leave less than this share of its variance.
_COLLINEAR = 1e-11
# Weights that are this many times 1, or each other, can make a fit fail.
_ODD_WEIGHT = 1e4
_NAMED_TERMS = 6


def require_sound(
    formula: Formula, covariates: Sequence[Covariate], found: Survey | None
) -> Survey:
    if not found:
        raise DataError("there are no rows to fit")
    if not found.complete:
        name, count = max(sorted(found.missing.items()), key=lambda item: item[1])
        raise DataError(
            f"every row has a missing value; column {name!r} lacks {count:,} of {found.rows:,}"
        )
    if not found.used:
        raise DataError(f"the weights {formula.weights!r} are 0 in every complete row")
    for name, ends in found.ranges.items():
        if not np.isfinite(ends).all():
            raise DataError(f"column {name!r} has an infinite value")
    if math.isfinite(found.odd_outcome):
        raise DataError(
            f"the outcome {formula.outcome!r} must be 0 or 1; it has {found.odd_outcome!r}"
        )
    if formula.weights is not None and (least := found.ranges[formula.weights][0]) < 0:
        raise DataError(
            f"the weights {formula.weights!r} must not be negative; they have {least!r}"
        )
    varying = [("the outcome", formula.outcome), ("the score", formula.score)]
    varying += [
        ("the covariate", c.name) for c in covariates if c.kind in (Kind.LINEAR, Kind.SMOOTH)
    ]
    values = [(role, name, set(found.ranges[name])) for role, name in varying]
    for role, name, own in [*values, *(("the covariate", *pair) for pair in found.levels.items())]:
        if len(own) == 1:
            raise DataError(
                f"{role} {name!r} is constant: it is {next(iter(own))!r} in every row used"
            )
    return found


def checked_weights(name: str, found: Survey, total: float) -> list[str]:
    """Refuses a total weight out of range. Returns what a failed fit should say of the weights."""
    lightest, heaviest = found.ranges[name]
    if not MIN_TOTAL_WEIGHT <= total <= MAX_TOTAL_WEIGHT:
        raise DataError(
            f"the weights {name!r} add up to {total:.3g}, and the limits are {MIN_TOTAL_WEIGHT:g} "
            f"and {MAX_TOTAL_WEIGHT:g}; the largest is {heaviest:.3g}, and each counts as that "
            "many rows"
        )
    if total / found.used > 1 / _ODD_WEIGHT and heaviest < _ODD_WEIGHT * min(lightest, 1):
        return []
    return [
        f"The cause may be the weights {name!r}, which range from {lightest:.3g} to "
        f"{heaviest:.3g}, and each count as that many rows"
    ]


def require_both_outcomes(
    marginal: Sequence[Covariate], levels: Mapping[str, Sequence[Level]], moments: Moments
) -> None:
    for name in (covariate.name for covariate in marginal if covariate.kind is Kind.CATEGORY):
        for outcome, others in enumerate(("cases", "controls")):
            for level, count in zip(levels[name], moments.of(others, name), strict=True):
                if not count:
                    raise DataError(
                        f"separation: the outcome is {outcome} in every row where {name!r} is "
                        f"{level!r}, so its effect has no finite estimate; merge that level with "
                        "another, or leave its rows out"
                    )


def failure(totals: Floats) -> str:
    """Says why some rows are missing from a pass's sums, or returns "" if none is."""
    advice = "look for outliers in the covariates, the offsets and the score"
    causes = {
        Total.FAR_ROWS: f"the marginal index is past ±{MAX_Q:.0f} or the slope past ±{MAX_B:,.0f}",
        Total.UNSOLVED_ROWS: "no intercept gives the marginal risk",
        Total.HUGE_ROWS: "the loss or its derivatives are too large to add up",
    }
    found = (
        f"{cause} in {totals[k]:,.0f} of the rows; {advice}"
        for k, cause in causes.items()
        if totals[k]
    )
    return next(found, "")


def require_independent(parameters: Parameters, information: Floats) -> None:
    """Raises for the first term that earlier ones determine, found by a Cholesky factorisation."""
    sizes = np.sqrt(np.diag(information).clip(1e-300))
    correlation, factor = information / np.outer(sizes, sizes), np.zeros(information.shape)
    for k in range(parameters.size):
        if k:
            factor[k, :k] = solve_triangular(factor[:k, :k], correlation[k, :k], lower=True)
        left = correlation[k, k] - factor[k, :k] @ factor[k, :k]
        if left < _COLLINEAR:
            shares = solve_triangular(factor[:k, :k], factor[k, :k], lower=True, trans="T")
            (own,) = _named(parameters, np.arange(k + 1) == k)
            others = [word for word in _named(parameters, abs(shares) > 1e-4) if word != own]
            cause = f"can be made from {listed(others)}" if others else "adds nothing to the others"
            raise DataError(f"collinear covariates: {own} {cause}; leave a term out")
        factor[k, k] = math.sqrt(left)


class SeparationWatch:
    """Watches the minimiser's steps, and raises if the covariates separate the outcomes.

    Under separation, steps stay long while the information in their direction vanishes.

    Lengths are measured by the `first` information, which has every row in it. A loss below that
    of the `lightest` row at even odds shows that every row is on its right side.
    """

    def __init__(self, parameters: Parameters, first: Floats, unit: float, lightest: float) -> None:
        self._parameters, self._first, self._unit = parameters, first, unit
        self._least_loss = lightest * math.log(2)

    def __call__(self, loss: float, move: Floats, curvature: Floats, is_last: bool) -> None:
        length = move @ self._first @ move
        is_flat = is_last or move @ curvature @ move < 1e-7 * length
        if not (loss < self._least_loss or (is_flat and length > 1e-3 * self._unit)):
            return
        shares = abs(move) * np.sqrt(np.diag(self._first))
        is_named = shares > 0.1 * shares.max()
        # A marginal intercept moves with any term that is not centred.
        is_named[0] &= not is_named[1:].any()
        terms = listed(_named(self._parameters, is_named))
        raise DataError(
            f"separation: the estimates of {terms} grow without bound, because the outcome can "
            "be predicted perfectly in some or all rows, or a covariate has an extreme outlier"
        )


def _named(parameters: Parameters, chosen: Floats) -> list[str]:
    """Names the chosen parameters. A smooth term is named once, not for each coefficient."""
    words = []
    for group in parameters.groups:
        for k, label in enumerate(group.labels, group.places.start):
            if k < len(chosen) and chosen[k]:
                term = group.name if group.basis else label
                is_score = (group.block, term) == ("slope", "(intercept)")
                words.append("the score's slope" if is_score else f"{term!r} ({group.block})")
    return list(dict.fromkeys(words))


def listed(words: Sequence[str]) -> str:
    return ", ".join(words[:_NAMED_TERMS]) + ", ..." * (len(words) > _NAMED_TERMS)
